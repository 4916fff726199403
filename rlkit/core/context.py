"""What a spec is handed when it builds its part."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rlkit.core.attributes import Attributes, tensors_of
from rlkit.core.clock import Clock, Ticker, Unit
from rlkit.core.layout import Layout
from rlkit.core.memory import MemoryBudget
from rlkit.core.meter import LossMeter
from rlkit.core.metrics import Metric, Metrics
from rlkit.core.precision import LACK_FLOAT64
from rlkit.core.protocols import Compiled, ExplorationSchedule, Stateful
from rlkit.core.random import Stream, derive_seed, seeding_torch
from rlkit.core.state import KeptTensor, collect, read_all, restore, zeros

T = TypeVar("T")
# The weight, its gradient, a target network's and two moments, in float32.
_BYTES_PER_WEIGHT = 5 * 4
ATTRIBUTES = "attributes"


def is_within(path: str, outer: str) -> bool:
    return f"{path}.".startswith(f"{outer}.")


@dataclass
class _Uncompiled:
    run: Callable[[], None]


@dataclass
class Ledger:
    """Everything that parts have taken from one context and its children."""

    state: dict[str, Stateful] = field(default_factory=dict)
    parts: dict[str, Any] = field(default_factory=dict)
    streams: list[Stream] = field(default_factory=list)
    refreshers: dict[tuple[str, int], Callable[[], None]] = field(default_factory=dict)
    """Each writes a schedule's level. Its key starts with the path of its part."""
    memory: MemoryBudget = field(default_factory=MemoryBudget)
    meter: LossMeter | None = None
    metrics: Metrics = field(default_factory=Metrics)
    parent: "Ledger | None" = None
    """Its parts may be held by these, but are not saved with them."""
    as_built: dict[str, str] = field(default_factory=dict)
    """The marks of the parts' plain values. A checkpoint holds only those that have changed."""

    def sharing(self, **fields: Any) -> "Ledger":
        """A new one for more of the same agent."""
        return Ledger(streams=self.streams, metrics=self.metrics, **fields)

    def attributes(self, parts: Mapping[str, Any] | None = None) -> Attributes:
        """Of the parts that have no `state_dict` of their own making."""
        ledgers = [self] if self.parent is None else [self, self.parent]
        objects = [one for ledger in ledgers for one in (*ledger.parts.values(), *ledger.state.values())]
        tensors = [kept.tensor for kept in objects if isinstance(kept, KeptTensor)]
        for module in objects:
            tensors += tensors_of(module.state_dict()) if isinstance(module, nn.Module) else []
        silent = {
            path: part
            for path, part in (self.parts if parts is None else parts).items()
            if isinstance(part, nn.Module) or not isinstance(part, Stateful)
        }
        return Attributes(silent, [*objects, *tensors])

    def state_dict(self) -> dict[str, Any]:
        plain = self.attributes().state_dict(unless=self.as_built)
        return collect(self.state) | ({ATTRIBUTES: plain} if plain else {})

    def load_state_dict(
        self, state: Mapping[str, Any], device: torch.device, sparing: Container[str] = ()
    ) -> None:
        own, saved = (
            {path: part for path, part in side.items() if path != ATTRIBUTES and path not in sparing}
            for side in (self.state, state)
        )
        restore(own, saved)
        if state.get(ATTRIBUTES):
            self.attributes().load_state_dict(read_all(state[ATTRIBUTES]), device)

    def drop(self, path: str, sparing: tuple[str, ...] = ()) -> None:
        """Forget the part at `path`, and all within it but the parts at the paths in `sparing`."""

        def goes(name: str) -> bool:
            return is_within(name, path) and not any(is_within(name, spared) for spared in sparing)

        gone = [self.state.pop(name) for name in list(filter(goes, self.state))]
        self.streams[:] = [stream for stream in self.streams if not any(stream is one for one in gone)]
        self.parts = {name: part for name, part in self.parts.items() if not goes(name)}
        self.refreshers = {key: refresh for key, refresh in self.refreshers.items() if not goes(key[0])}

    @contextmanager
    def drawing_from(self, source: Stream, deterministic: bool) -> Iterator[None]:
        """Lend every stream the state of `source`, so that predicting leaves training's streams alone."""
        states = [stream.state for stream in self.streams]
        try:
            for stream in self.streams:
                stream.state, stream.deterministic = source.state, deterministic
            with self.metrics.muted():
                yield
        finally:
            for stream, state in zip(self.streams, states, strict=True):
                stream.state, stream.deterministic = state, False


@dataclass(frozen=True)
class Context:
    """Facts about the agent, and the source of a part's tensors, streams and compiled steps.

    Whatever a part takes from its context is named by the part's path, is on the right device, and is
    saved and restored with the agent.
    """

    layout: Layout
    seed: int = 0
    gamma: float = 0.99
    n_steps: int = 1
    n_envs: int = 1
    needs_next_action: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    clock: Clock = field(default_factory=Clock)
    encoder: nn.Module | None = None
    """The user's own encoder, if the agent was given one."""
    compiler: Callable[[str, Callable[[], None], Stream], Compiled] | None = None
    path: str = ""
    ledger: Ledger = field(default_factory=Ledger)

    def child(self, name: str) -> "Context":
        """The context of a part within this one."""
        return replace(self, path=f"{self.path}.{name}" if self.path else name)

    def keep(self, name: str, part: T) -> T:
        """Save `part` with the agent if it has a `state_dict`."""
        if isinstance(part, Stateful):
            path = self.child(name).path
            if self.ledger.state.setdefault(path, part) is not part:
                raise ValueError(f"two parts are named {path!r}; give each its own name or child context")
        return part

    def build(self, name: str, spec: Any, *arguments: Any, seeded_as: str | None = None) -> Any:
        """Build the part of a spec under `name`, and keep its state.

        Torch's initialisers draw from the seed of the path `seeded_as`, by default the part's own.
        """
        with replace(self, path=seeded_as or self.child(name).path).seeded():
            part = self.ledger.parts[self.child(name).path] = spec.build(self.child(name), *arguments)
        if isinstance(part, nn.Module):
            (part.float() if self.device.type in LACK_FLOAT64 else part).to(self.device)
        self.keep(name, part)
        self.ledger.as_built |= self.ledger.attributes({self.child(name).path: part}).marks()
        return part

    def seeded(self) -> AbstractContextManager[None]:
        """Let torch's initialisers draw from this path's seed, and put the global generator back after."""
        return seeding_torch(derive_seed(self.seed, self.path))

    def stream(self, name: str = "random") -> Stream:
        """A random stream of this part's own."""
        stream = Stream(derive_seed(self.seed, self.child(name).path), self.device)
        self.ledger.streams.append(stream)
        return self.keep(name, stream)

    def zeros(
        self,
        name: str,
        *shape: int,
        dtype: torch.dtype = torch.float32,
        used_rows: Callable[[], int] | None = None,
    ) -> Tensor:
        """A tensor of state. With `used_rows`, only that many leading rows are saved."""
        return self.keep(name, KeptTensor(zeros(shape, dtype, self.device), used_rows)).tensor

    def reserve(self, size: int, what: str, advice: str) -> None:
        """Claim `size` bytes before allocating them; raises `TooLargeError` if they cannot fit."""
        self.ledger.memory.reserve(size, self.device, what, advice)

    def reserve_weights(self, count: int, advice: str) -> None:
        """`reserve` all that training `count` weights takes."""
        self.reserve(count * _BYTES_PER_WEIGHT, "training the network", advice)

    def ticker(self, name: str, every: int, unit: Unit = "steps") -> Ticker:
        """Counts the multiples of `every` that the agent's clock passes."""
        return self.keep(name, Ticker(self.clock, every, unit))

    def scheduled(self, schedule: ExplorationSchedule) -> Tensor:
        """A scalar tensor that follows `schedule` as the agent learns."""
        tensor = torch.zeros((), device=self.device)
        # Writing to the memory itself is much faster, but a network's moves when it is shared.
        stays = self.device.type == "cpu" and "network" not in self.path.split(".")
        write = partial(tensor.numpy().reshape(1).data.__setitem__, 0) if stays else tensor.fill_
        clock, level, time = self.clock, schedule.level, attrgetter(schedule.unit)

        def refresh() -> None:
            write(level(time(clock)))

        refresh()
        if not (stays and getattr(level, "never_changes", False)):
            self.ledger.refreshers[self.path, id(tensor)] = refresh
        return tensor

    @property
    def losses(self) -> LossMeter:
        """Where a learner reports each update's loss. One that is not finite stops the run."""
        if self.ledger.meter is None:
            self.ledger.meter = self.ledger.state["losses"] = LossMeter(self.device)
        return self.ledger.meter

    def metric(self, name: str) -> Metric:
        """A number for `agent.stats` and the loggers. Parts that give the same name share it."""
        return self.ledger.metrics.named(name, self.device)

    def compile(self, name: str, step: Callable[[], None]) -> Compiled:
        """Hand `step` to the agent's backend. It takes no arguments and changes tensors in place."""
        stream = self.stream(f"{name}-random")
        return (
            _Uncompiled(step) if self.compiler is None else self.compiler(self.child(name).path, step, stream)
        )
