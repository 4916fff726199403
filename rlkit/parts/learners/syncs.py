"""Target networks: none, a copy at intervals, or a moving average."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pydantic import Field, PositiveInt
from torch import nn

from rlkit.core.clock import Unit
from rlkit.core.context import Context
from rlkit.core.follower import Follower
from rlkit.specs.slots import LearnerParts, SyncSpec

_LONGEST_LAG = 1000


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class _Target:
    network: nn.Module
    after_update: Callable[[], None] = _nothing
    after_step: Callable[[], None] = _nothing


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
        follower = Follower(network := parts.copy_network(context), parts.network)
        due = context.ticker("copies", self.every, self.unit).due
        copy = context.compile("copy", partial(follower.move, self.tau))

        def after_step() -> None:
            if count := due():
                for _ in range(count):
                    copy.run()
                follower.copy_rest()

        return _Target(network, after_step=after_step)


class Polyak(SyncSpec):
    """`target += tau * (online - target)` after every update."""

    kind: Literal["polyak"] = "polyak"
    tau: float = Field(default=0.01, gt=0, le=1)
    """The share of the way that each update goes."""

    def build(self, context: Context, parts: LearnerParts) -> _Target:
        follower = Follower(network := parts.copy_network(context), parts.network)
        clock, n_envs, lag = context.clock, context.n_envs, min(round(1 / self.tau), _LONGEST_LAG)

        def after_step() -> None:
            if clock.steps % lag < n_envs:
                follower.copy_rest()

        return _Target(
            network, partial(follower.move, self.tau), after_step if follower.has_rest else _nothing
        )
