"""A replay buffer. `Ring` stores the steps and folds n-step windows, so a buffer only chooses slots."""

from typing import Literal

import torch
from torch import Tensor

from rlkit.parts import Batch, Context, Ring, RingSpec, Transition


class CombinedBuffer:
    def __init__(self, context: Context, capacity: int | None) -> None:
        self._ring, self._stream, self._n_envs = Ring(context, capacity), context.stream(), context.n_envs

    def add(self, transition: Transition) -> None:
        self._ring.add(transition)

    def sample(self, size: int) -> Batch:
        newest = self._ring.recent(0, self._stream.integers(self._n_envs, 1))
        return self._ring.batch(torch.cat([self._ring.draw(self._stream, size)[1:], newest]))

    def take_errors(self, batch: Batch, errors: Tensor) -> None:
        """A prioritised buffer would note `errors` for `batch.slots` here."""


class Combined(RingSpec):
    """Uniform replay in which each batch also holds the newest step of one env."""

    kind: Literal["example.combined"] = "example.combined"

    def build(self, context: Context) -> CombinedBuffer:
        return CombinedBuffer(context, self.capacity)
