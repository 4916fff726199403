"""Q-tables over any finite space, and over bounded boxes through bins."""

import math
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from rlkit.core.context import Context
from rlkit.core.data import Observation, leaves_of
from rlkit.core.errors import SpecError
from rlkit.core.precision import widened
from rlkit.parts.networks.heads import Plain
from rlkit.specs.slot_field import Slot
from rlkit.specs.slots import HeadSpec, NetworkSpec, ValueSpec

# Gymnasium writes an unbounded side as infinity or as the largest float32.
_UNBOUNDED = 1e30
_MAX_ELEMENTS = 1024


class StateIndex(nn.Module):
    """Numbers the states: each element of an observation is one digit of a mixed-radix number."""

    low: Tensor
    density: Tensor
    last: Tensor
    place: Tensor

    def __init__(self, names: list[str], digits: list[tuple[float, float, int]]) -> None:
        """`digits` has each element's lowest value, its digits for a unit of value, and their count."""
        super().__init__()
        self._names = names
        low, density, counts = zip(*digits, strict=True)
        places = [math.prod(counts[index + 1 :]) for index in range(len(counts))]
        self.register_buffer("low", torch.tensor(low, dtype=torch.float64), persistent=False)
        self.register_buffer("density", torch.tensor(density, dtype=torch.float64), persistent=False)
        self.register_buffer("last", torch.tensor(counts, dtype=torch.float64) - 1, persistent=False)
        self.register_buffer("place", torch.tensor(places), persistent=False)

    def forward(self, obs: Observation) -> Tensor:
        leaves = [leaves_of(obs)[name] for name in self._names]
        values = torch.cat([widened(leaf.reshape(leaf.shape[0], -1)) for leaf in leaves], dim=1)
        digits = ((values - self.low) * self.density).clamp(min=0).minimum(self.last)
        return (digits.long() * self.place).sum(1)


class QTable(nn.Module):
    """`entries[table, state]` holds the rows that the head turns into `[A, N]`."""

    def __init__(self, index: StateIndex, head: HeadSpec, entries: Tensor) -> None:
        super().__init__()
        self.index, self.head, self.entries = index, head, nn.Parameter(entries)

    def forward(self, obs: Observation) -> Tensor:
        return self.head.combine(self.entries[:, self.index(obs)].mean(0))


class Table(NetworkSpec):
    """One entry for each state and action."""

    kind: Literal["table"] = "table"
    needs_true_bounds = True
    initial: float = 0.0
    """The value that every entry starts from."""
    tables: int = Field(default=1, ge=1, le=2)
    """With 2, each update trains one table towards the other, and the agent acts on their mean."""
    bins: PositiveInt | tuple[PositiveInt, ...] = 10
    """The equal bins of each continuous element: one count, or one for each."""
    bounds: tuple[tuple[float, float], ...] | None = None
    """`[low, high]` for each continuous element, in place of the space's. End bins take the rest."""
    head: Slot[HeadSpec] = Plain()
    """How a state's entries become one row for each action."""

    def check(self, agent: Any) -> None:
        if agent.value.reads_features:
            raise ValueError(
                f"value {agent.value.kind!r} works on a network's features, and a table has none"
            )
        if self.tables == 2 and agent.learner.kind != "tabular":
            raise ValueError(f"only the 'tabular' learner trains two tables, not {agent.learner.kind!r}")

    def build(self, context: Context, value: ValueSpec) -> nn.Module:
        if context.encoder is not None:
            raise SpecError("a table has no use for an encoder. Use the network 'mlp'")
        digits = self._digits(context)
        streams = self.head.streams(context.layout.n_actions)
        shape = (self.tables, math.prod(count for *_, count in digits), sum(streams), value.outputs)
        context.reserve(4 * math.prod(shape), "the table", "Use fewer bins, or the network 'mlp'.")
        index = StateIndex(list(context.layout.leaves), digits)
        return QTable(index, self.head, torch.full(shape, self.initial))

    def _digits(self, context: Context) -> list[tuple[float, float, int]]:
        leaves = context.layout.leaves.values()
        if (size := sum(leaf.size for leaf in leaves)) > _MAX_ELEMENTS:
            raise SpecError(
                f"an observation of {size} numbers has too many states for a table. Use a network"
            )
        elements = [
            (float(low), float(high), leaf.integral or leaf.categorical)
            for leaf in leaves
            for low, high in zip(
                *(np.broadcast_to(side, leaf.shape).flat for side in (leaf.low, leaf.high)), strict=True
            )
        ]
        spans = [(low, high) for low, high, whole in elements if not whole]
        bins = (self.bins,) * len(spans) if isinstance(self.bins, int) else self.bins
        for name, given in (("bins", bins), ("bounds", self.bounds or spans)):
            if len(given) != len(spans):
                raise SpecError(
                    f"network.{name} has {len(given)} entries, but the observation has {len(spans)} "
                    "continuous elements"
                )
        continuous = zip(self.bounds or spans, bins, strict=True)
        digits = []
        for position, (low, high, whole) in enumerate(elements):
            (low, high), count = ((low, high), 0) if whole else next(continuous)
            if not -_UNBOUNDED < low <= high < _UNBOUNDED:
                raise SpecError(
                    f"a table needs a bounded observation, but element {position} spans {low:g} to {high:g}. "
                    "Give network.bounds, or use a network, as the preset 'default' does"
                )
            if whole or low == high:
                digits.append((low, 1.0, int(high - low) + 1))
            else:
                digits.append((low, count / (high - low), count))
        return digits
