"""Which loops are shared among threads, and along which axis. It never depends on how many there are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rlkit.backends.native.expr import Buffer, Expr, Index, Place, Rewrite, load
from rlkit.backends.native.loop import Loop, Reduction, Store
from rlkit.backends.native.tiling import Tiling, choose_tiling, cycles, free_axes, sweep_order

_LARGE_STEP, _LEAST_TASK = 400_000, 2_000
"""In cycles: what a step's shared loops must take together, and one thread's least share of a loop."""
_FEW_PARTS, _PART = 16, 8000


class Split(NamedTuple):
    """Each thread takes a range of at least `grain` of the `tiles` whole tiles along `axis`."""

    axis: int
    tiles: int
    grain: int


def in_parts(loop: Loop) -> list[Loop]:
    """One long total as the total of its parts' totals, so that threads can share it."""
    if not loop.reduction or len(loop.sizes) != 1 or loop.rank or loop.reduction.running:
        return [loop]
    (kind, _, body, _), (parts, left) = loop.reduction, divmod(loop.sizes[0], _PART)
    if parts < _FEW_PARTS:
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


def _split(loop: Loop, tiling: Tiling, work: float) -> Split | None:
    """Along the outermost axis that has enough tiles, or else the one with the most."""
    free = free_axes(loop)
    tiles = {a: loop.sizes[a] // tiling.step(a) for a in sweep_order(loop, tiling) if a in free}
    axis = max(tiles, key=lambda a: min(tiles[a], _FEW_PARTS), default=None)
    if axis is None or tiles[axis] < 2 or work < 2 * _LEAST_TASK:
        return None
    return Split(axis, tiles[axis], min(math.ceil(tiles[axis] * _LEAST_TASK / work), tiles[axis] // 2))


def choose_splits(loops: Sequence[Loop]) -> dict[Loop, Split]:
    splits, shared = {}, 0.0
    for loop in loops:
        work = cycles(loop, tiling := choose_tiling(loop))
        if split := _split(loop, tiling, work):
            splits[loop], shared = split, shared + work
    return splits if shared >= _LARGE_STEP else {}
