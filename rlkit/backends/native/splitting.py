"""Which loops are shared among threads, and along which axis. It never depends on how many there are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rlkit.backends.native.loop import Loop
from rlkit.backends.native.tiling import choose_tiling, cycles, free_axes, sweep_order

_LARGE_STEP, _LARGE_LOOP, _LEAST_TASK = 300_000, 10_000, 5_000
"""In cycles: what a step's large loops must take together, what makes one large, and one thread's share."""
_ENOUGH_TILES = 16


class Split(NamedTuple):
    """Each thread takes a range of at least `grain` of the `tiles` whole tiles along `axis`."""

    axis: int
    tiles: int
    grain: int


def _split(loop: Loop) -> Split | None:
    tiling, free = choose_tiling(loop), free_axes(loop)
    tiles = {
        axis: loop.sizes[axis] // tiling.step(axis) for axis in sweep_order(loop, tiling) if axis in free
    }
    axis = max(tiles, key=lambda axis: min(tiles[axis], _ENOUGH_TILES), default=None)
    if axis is None or tiles[axis] < 2:
        return None
    grain = math.ceil(tiles[axis] * _LEAST_TASK / cycles(loop, tiling))
    return Split(axis, tiles[axis], min(grain, tiles[axis] - 1))


def choose_splits(loops: Sequence[Loop]) -> dict[Loop, Split]:
    costs = {loop: cycles(loop, choose_tiling(loop)) for loop in loops}
    splits = {loop: split for loop in loops if costs[loop] >= _LARGE_LOOP and (split := _split(loop))}
    return splits if sum(costs[loop] for loop in splits) >= _LARGE_STEP else {}
