"""Target networks: none, a copy at intervals, or a moving average."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, PositiveInt
from torch import nn

from rlkit.core.clock import Unit
from rlkit.core.context import Context
from rlkit.core.weights import flat_weights
from rlkit.specs.slots import LearnerParts, SyncSpec


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class _Target:
    network: nn.Module
    after_update: Callable[[], None] = _nothing
    after_step: Callable[[], None] = _nothing


def _follower(context: Context, parts: LearnerParts, tau: float) -> tuple[nn.Module, Callable[[], None]]:
    """A second network, and the traced step that moves it `tau` of the way to the online one."""
    online, target = parts.network, parts.copy_network(context)
    ours, theirs = flat_weights(target), flat_weights(online)
    saved = online.state_dict()
    statistics = [
        (target.get_buffer(name), buffer) for name, buffer in online.named_buffers() if name in saved
    ]

    def follow() -> None:
        if tau == 1:
            ours.copy_(theirs)
        else:
            ours.lerp_(theirs, tau)
        # Running statistics are averages already, so they are copied.
        for destination, source in statistics:
            destination.copy_(source)

    return target, follow


class NoSync(SyncSpec):
    """No target network: targets come from the online one."""

    kind: Literal["none"] = "none"

    def build(self, context: Context, parts: LearnerParts) -> _Target:
        return _Target(parts.network)


class Periodic(SyncSpec):
    """A copy at intervals (Mnih et al., 2015)."""

    kind: Literal["periodic"] = "periodic"
    every: PositiveInt = 250
    """The time between two copies."""
    unit: Unit = "steps"
    """What `every` counts."""
    tau: float = Field(default=1.0, gt=0, le=1)
    """The share of the way that each copy goes."""

    def advise(self, agent: Any, steps: int) -> Iterable[str]:
        if self.every > steps:
            yield f"the target network is first copied after {self.every:,} {self.unit}"

    def build(self, context: Context, parts: LearnerParts) -> _Target:
        network, follow = _follower(context, parts, self.tau)
        due, copy = context.ticker("copies", self.every, self.unit).due, context.compile("copy", follow)

        def after_step() -> None:
            if count := due():
                for _ in range(count):
                    copy.run()

        return _Target(network, after_step=after_step)


class Polyak(SyncSpec):
    """`target += tau * (online - target)` after every update."""

    kind: Literal["polyak"] = "polyak"
    tau: float = Field(default=0.01, gt=0, le=1)
    """The share of the way that each update goes."""

    def build(self, context: Context, parts: LearnerParts) -> _Target:
        network, follow = _follower(context, parts, self.tau)
        return _Target(network, after_update=follow)
