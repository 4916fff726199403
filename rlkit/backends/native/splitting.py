"""Which loops are shared among threads, and along which axis. It never depends on how many there are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rlkit.backends.native.expr import Buffer, Expr, Index, Place, Rewrite, load
from rlkit.backends.native.loop import Loop, Reduction, Store
from rlkit.backends.native.tiling import choose_tiling, cycles, free_axes, sweep_order

_LARGE_STEP, _LARGE_LOOP, _LEAST_TASK = 300_000, 10_000, 5_000
"""In cycles: what a step's large loops must take together, what makes one large, and one thread's share."""
_ENOUGH_TILES, _PART = 16, 8000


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


def in_parts(loop: Loop) -> list[Loop]:
    """One long total as the total of its parts' totals, so that threads can share it."""
    if not loop.reduction or len(loop.sizes) != 1 or loop.rank or loop.reduction.running:
        return [loop]
    (kind, _, body, _), (parts, left) = loop.reduction, divmod(loop.sizes[0], _PART)
    if parts < _ENOUGH_TILES:
        return [loop]
    totals = Buffer(-(2**62), (parts + 1) * body.dtype.itemsize)
    first, second = Index.axis(0), Index.axis(1)

    def summing(sizes: tuple[int, ...], position: Index, at: Index) -> Loop:
        store = Store(Place(totals, body.dtype, at), Expr("reduced", body.dtype))
        return Loop(sizes, (store,), Reduction(kind, 1, Rewrite([position])(body)))

    return [
        summing((parts, _PART), Index.combine(0, [(first, _PART), (second, 1)]), first),
        *[summing((left,), first._replace(offset=parts * _PART), Index(parts))] * bool(left),
        Loop((parts + bool(left),), loop.stores, Reduction(kind, 1, load(Place(totals, body.dtype, first)))),
    ]


def choose_splits(loops: Sequence[Loop]) -> dict[Loop, Split]:
    costs = {loop: cycles(loop, choose_tiling(loop)) for loop in loops}
    splits = {loop: split for loop in loops if costs[loop] >= _LARGE_LOOP and (split := _split(loop))}
    return splits if sum(costs[loop] for loop in splits) >= _LARGE_STEP else {}
