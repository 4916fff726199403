"""Where the ring keeps one leaf of its observations. Every method but the constructor is traced."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlkit.core.context import Context
from rlkit.core.layout import Leaf

NOW, NEXT = 0, 1


class PlainStore:
    """Both observations of every record."""

    def __init__(self, context: Context, leaf: Leaf, rows: int, used_slots: Callable[[], int]) -> None:
        shape, dtype = (rows * context.n_envs, 2, *leaf.shape), getattr(torch, leaf.dtype)
        self._pairs = context.zeros("pairs", *shape, dtype=dtype, used_rows=used_slots)

    @staticmethod
    def size(leaf: Leaf, rows: int, n_envs: int) -> int:
        return 2 * rows * n_envs * leaf.nbytes

    def write(self, slots: Tensor, obs: Tensor, next_obs: Tensor) -> None:
        self._pairs[slots] = torch.stack([obs, next_obs], dim=1)

    def read(self, slots: Tensor, which: int) -> Tensor:
        return self._pairs[slots, which]


class FrameStore:
    """Each env's frames in order, every one once. A record holds where its two stacks end.

    A step adds one frame, and an episode's start one stack. Frames are compared, never assumed to
    overlap, so what is read is always what was written. There is room for 4% more frames than records;
    very short episodes use that up, and the oldest records then leave early.
    """

    def __init__(self, context: Context, leaf: Leaf, rows: int, used_slots: Callable[[], int]) -> None:
        self._axis, self._n_envs = leaf.stack_axis, context.n_envs
        self.depth, self._length = self._extent(leaf, rows, context.n_envs)
        frame = [size for axis, size in enumerate(leaf.shape) if axis != self._axis]
        self._written = context.zeros("written", self._n_envs, dtype=torch.int64)
        self._written.fill_(self.depth)
        self._ends = context.zeros("ends", rows * self._n_envs, 2, dtype=torch.int64, used_rows=used_slots)
        self._frames = context.zeros(
            "frames",
            self._length,
            self._n_envs,
            *frame,
            dtype=getattr(torch, leaf.dtype),
            used_rows=lambda: min(int(self._written.max()), self._length),
        )

    @staticmethod
    def _extent(leaf: Leaf, rows: int, n_envs: int) -> tuple[int, int]:
        depth = 1 if leaf.stack_axis is None else leaf.shape[leaf.stack_axis]
        return depth, min(2 * depth * rows, rows + rows // 25 + 4096 // n_envs) + 4 * depth

    @classmethod
    def size(cls, leaf: Leaf, rows: int, n_envs: int) -> int:
        depth, length = cls._extent(leaf, rows, n_envs)
        return (length * leaf.nbytes // depth + 16 * rows) * n_envs

    def write(self, slots: Tensor, obs: Tensor, next_obs: Tensor) -> None:
        envs = slots % self._n_envs
        now, later = (
            stack[:, None] if self._axis is None else stack.movedim(self._axis + 1, 1)
            for stack in (obs, next_obs)
        )
        continues = _equal(self._frames[self._stack_at(self._written, envs)], now)
        now_end = self._written + torch.where(continues, 0, self.depth)
        next_end = now_end + torch.where(_equal(now[:, 1:], later[:, :-1]), 1, self.depth)
        self._frames[self._stack_at(now_end, envs)] = now
        self._frames[self._stack_at(next_end, envs)] = later
        self._ends[slots] = torch.stack([now_end, next_end], dim=1)
        self._written.copy_(next_end)

    def read(self, slots: Tensor, which: int) -> Tensor:
        stack = self._frames[self._stack_at(self._ends[slots, which], slots % self._n_envs)]
        return stack[:, 0] if self._axis is None else stack.movedim(1, self._axis + 1)

    def overwritten(self, slots: Tensor) -> Tensor:
        """Whether newer frames have taken the place of some that the records in `slots` need."""
        return self._ends[slots, NOW] - self.depth < self._written[slots % self._n_envs] - self._length

    def _stack_at(self, end: Tensor, envs: Tensor) -> tuple[Tensor, Tensor]:
        back = torch.arange(-self.depth, 0, device=end.device)
        return (end[:, None] + back) % self._length, envs[:, None]


def _equal(first: Tensor, second: Tensor) -> Tensor:
    return (first == second).flatten(1).all(1)


def store_type(leaf: Leaf) -> type[PlainStore] | type[FrameStore]:
    return PlainStore if leaf.image_axes is None else FrameStore
