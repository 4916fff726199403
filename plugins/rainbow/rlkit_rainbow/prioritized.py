"""Proportional prioritised replay (Schaul et al., 2016)."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from rlkit.parts import Batch, Context, Linear, Ring, RingSpec, ScheduleSpec, Slot, Transition
from rlkit_rainbow.sum_tree import SumTree

_TINY = 1e-30


class Prioritized(RingSpec):
    """Draws a step with probability P in proportion to `(error + epsilon) ** alpha`.

    Its loss is weighted by `P ** -beta`, over the largest such weight in the batch.
    """

    kind: Literal["rainbow.prioritized"] = "rainbow.prioritized"
    alpha: float = Field(default=0.5, ge=0, le=1)
    """How much priorities count: 0 draws uniformly."""
    beta: Slot[ScheduleSpec] = Linear(start=0.4, end=1.0, duration=100_000)
    """How much of the bias the weights undo, from 0 to 1: a number or a schedule."""
    epsilon: float = Field(default=1e-6, ge=_TINY, le=1e6)
    """Added to each error, so that every step can be drawn again."""

    def check(self, agent: Any) -> None:
        super().check(agent)
        if (highest := self.beta.highest()) > 1:
            raise ValueError(f"buffer.beta reaches {highest}, but 1 undoes all the bias: keep it at most 1")

    def build(self, context: Context) -> "PrioritizedBuffer":
        return PrioritizedBuffer(context, self)


class PrioritizedBuffer:
    def __init__(self, context: Context, spec: Prioritized) -> None:
        self.ring = Ring(context, spec.capacity)
        self.tree = SumTree(context.child("tree"), self.ring.n_slots, self.ring.used_slots)
        self._spec, self._stream, self._beta = spec, context.stream(), context.scheduled(spec.beta)
        self._largest = context.zeros("largest").fill_(1)

    def add(self, transition: Transition) -> None:
        """A new step gets the largest priority seen so far, and the one that it pushes out gets none."""
        written = self.ring.head()
        self.ring.add(transition)
        new = torch.where(transition.live, self._largest, 0.0)
        self.tree.set(torch.cat([written, self.ring.head()]), torch.cat([new, torch.zeros_like(new)]))

    def sample(self, size: int) -> Batch:
        """One draw from each of `size` equal parts of the total priority."""
        part = torch.arange(size, device=self._beta.device)
        slots = self.tree.find((part + self._stream.uniform(size, dtype=torch.float64)) / size)
        batch = self.ring.batch(slots)
        weight = batch.weight * self.tree.leaves[slots].float().clamp(min=_TINY) ** -self._beta
        return batch._replace(weight=weight / weight.amax().clamp(min=_TINY))

    def take_errors(self, batch: Batch, errors: Tensor) -> None:
        # An error that is not finite stops the run, and must not spoil the replay that it leaves.
        scaled = torch.where(
            errors < torch.inf, (errors + self._spec.epsilon) ** self._spec.alpha, self._largest
        )
        # A row of no weight is a slot whose record has left the ring early.
        scaled = torch.where(batch.weight > 0, scaled, 0.0)
        self.tree.set(batch.slots, scaled)
        self._largest.copy_(self._largest.maximum(scaled.amax()))
