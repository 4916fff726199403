"""Drawing slots in proportion to their weights, in logarithmic time."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from rlkit.parts import Context

_BITS = 4
_FAN_OUT = 2**_BITS


def _parents(count: int, height: int = 1) -> int:
    return -(-count // _FAN_OUT**height)


class SumTree:
    """A weight for each slot, at first zero, under levels of float64 sums. Its methods are traced.

    The tree is wide, so that a million slots take five levels of a few operations each.
    """

    def __init__(self, context: Context, n_slots: int, used_slots: Callable[[], int]) -> None:
        """`used_slots` gives how many leading slots may have a weight; only those are saved."""
        sizes = [_parents(n_slots) * _FAN_OUT]
        while sizes[-1] > _FAN_OUT:
            sizes.append(_parents(sizes[-1], 2) * _FAN_OUT)
        context.reserve(8 * sum(sizes), f"the priorities of {n_slots:,} steps", "Lower buffer.capacity.")

        def used(height: int) -> int:
            return _parents(used_slots(), height)

        self._levels = [
            context.zeros(f"level{height}", size, dtype=torch.float64, used_rows=partial(used, height))
            for height, size in enumerate(sizes)
        ]
        self.leaves = self._levels[0]

    def total(self) -> Tensor:
        return self._levels[-1].sum()

    def set(self, slots: Tensor, weights: Tensor) -> None:
        """Give `slots` `[B]` their `weights` `[B]`. A slot that is named twice gets the larger one."""
        self.leaves.scatter_reduce_(0, slots, weights.to(self.leaves.dtype), "amax", include_self=False)
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            slots = slots >> _BITS
            # Summed afresh, because adding the differences would let rounding errors build up.
            parents[slots] = children.view(-1, _FAN_OUT)[slots].sum(1)

    def find(self, fractions: Tensor) -> Tensor:
        """The slots `[B]` that lie these `fractions` `[B]` of the way through the total. None is empty."""
        mass = (fractions * self.total())[:, None]
        node = torch.zeros_like(fractions, dtype=torch.int64)
        order = torch.arange(_FAN_OUT, device=fractions.device)
        for level in reversed(self._levels):
            children = level.view(-1, _FAN_OUT)[node]
            starts = children.cumsum(1) - children
            # Choosing among the children that have weight makes rounding harmless.
            child = torch.where((children > 0) & (starts <= mass), order, 0).amax(1)
            mass = mass - starts.gather(1, child[:, None])
            node = node * _FAN_OUT + child
        return node
