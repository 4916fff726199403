"""Which points of a loop are computed together."""

import math
from typing import NamedTuple

from rlkit.backends.native import target
from rlkit.backends.native.expr import Expr, Index, walk
from rlkit.backends.native.loop import Loop


class Tiling(NamedTuple):
    """`lanes` points along `vector_axis` share a vector, and `rows` along `row_axis` share the loop body.

    If the vector axis is reduced, the rows' totals end up in one vector, and the stores work on that.
    """

    vector_axis: int | None = None
    lanes: int = 1
    row_axis: int | None = None
    rows: int = 1

    def step(self, axis: int) -> int:
        return self.lanes if axis == self.vector_axis else self.rows if axis == self.row_axis else 1


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _looks_up_along(index: Index, axis: int | None) -> bool:
    return any(node.op == "load" and node.data.at.stride(axis) for node in walk(index.lookups))


def _cycles(nodes: list[Expr], stored: list[Index], axis: int | None, lanes: int, rows: int | None) -> float:
    """A rough cost of one vector along `axis`. Loads that run along `rows` are transposed in registers."""
    total = 1.0
    for index in [node.data.at for node in nodes if node.op == "load"] + stored:
        if _looks_up_along(index, axis):
            total += 2 * lanes
        elif index.stride(axis) in (0, 1):
            total += 0.5
        else:
            total += 4 if index.stride(rows) == 1 and not index.lookups and index not in stored else lanes
    for node in nodes:
        if node.op == "call" or (node.op in ("div", "rem") and not node.is_float):
            total += 10 * lanes
        elif node.args:
            total += 0.3 if lanes == 1 else 0.5
    return total


def _cost(loop: Loop, tiling: Tiling) -> float:
    axis, lanes, row_axis, rows = tiling
    stored = [store.place.at for store in loop.stores]
    outputs, points = math.prod(loop.sizes[: loop.rank]), math.prod(loop.sizes)
    share = 1.0 if axis is None else math.ceil(loop.sizes[axis] / lanes) / loop.sizes[axis]
    body = _cycles(loop.body_nodes, [], axis, lanes, None) + (lanes == 1) if loop.reduction else 0
    if axis is not None and axis >= loop.rank:
        folding = 2 + _cycles(loop.store_nodes, stored, row_axis, rows, None) / rows
        return points * share * body + outputs * folding
    return share * (points * body + outputs * _cycles(loop.store_nodes, stored, axis, lanes, row_axis))


def _along_output(loop: Loop, axis: int, lanes: int) -> Tiling:
    """Plain vectors, or square tiles if some operand is transposed."""
    if not loop.reduction and not loop.scatters and loop.sizes[axis] >= lanes:
        strided = [a.place.at for a in loop.reads if a.place.at.stride(axis) > 1 and not a.place.at.lookups]
        for row_axis, size in enumerate(loop.sizes):
            if size >= lanes and any(index.stride(row_axis) == 1 for index in strided):
                return Tiling(axis, lanes, row_axis, lanes)
    return Tiling(axis, min(lanes, loop.sizes[axis]))


def _along_reduction(loop: Loop, lanes: int) -> Tiling:
    axis = len(loop.sizes) - 1
    lanes = min(lanes, power_of_two(loop.sizes[axis]))
    if not loop.rank:
        return Tiling(axis, lanes)
    row_axis = max(range(loop.rank), key=lambda a: (min(loop.sizes[a], 8), a))
    return Tiling(axis, lanes, row_axis, min(loop.sizes[row_axis], 8 if len(loop.body_nodes) <= 4 else 4))


def _widened(loop: Loop, tiling: Tiling) -> Tiling:
    """Gives a reduction enough independent totals to keep the arithmetic units busy."""
    axis, lanes, row_axis, _ = tiling
    loads = [node.data.at for node in loop.body_nodes if node.op == "load"]
    if axis is None or row_axis is not None or len(loop.body_nodes) > 12:
        return tiling
    if any(index.lookups or index.stride(axis) not in (0, 1) for index in loads):
        return tiling
    # Rows along an axis that the vector operand does not depend on reuse each load of it.
    vector_loads = [index for index in loads if index.stride(axis)]
    reusing = [a for a in range(loop.rank) if a != axis and not any(i.stride(a) for i in vector_loads)]
    rows = 1
    if loop.pinned and reusing and axis < loop.rank:
        row_axis = max(reusing, key=lambda a: (min(loop.sizes[a], 8), a))
        rows = min(loop.sizes[row_axis], 8 if target.host().registers == 32 else 6)
    fitting = min(4, target.host().registers * 3 // 4 // rows, max(1, loop.sizes[axis] // lanes))
    return Tiling(axis, lanes << fitting.bit_length() - 1, row_axis, rows)


def _lanes(loop: Loop) -> int:
    return min(target.host().lanes(node.dtype) for node in loop.nodes)


def cycles(loop: Loop, tiling: Tiling) -> float:
    """A rough cost of the whole loop."""
    if loop.pinned and loop.reduction:
        return 0.75 * math.prod(loop.sizes) / min(tiling.lanes, _lanes(loop))
    return _cost(loop, tiling._replace(lanes=min(tiling.lanes, _lanes(loop))))


def free_axes(loop: Loop) -> list[int]:
    """Those whose points may go in any order. Where a scatter repeats an index, the order matters."""
    stored = [store.place.at for store in loop.stores]
    return [a for a in range(loop.rank) if all(at.stride(a) and not _looks_up_along(at, a) for at in stored)]


def sweep_order(loop: Loop, tiling: Tiling) -> list[int]:
    """The axes that are not reduced, outermost first."""
    # A product keeps one panel of its vector operand in cache while the rows go by.
    inner = [tiling.vector_axis, tiling.row_axis][:: 1 if loop.reduction else -1]
    outer = [axis for axis in range(loop.rank) if axis not in inner]
    return outer + [axis for axis in inner if axis is not None and axis < loop.rank]


def choose_tiling(loop: Loop) -> Tiling:
    lanes = _lanes(loop)
    options = [Tiling(), *(_along_output(loop, axis, lanes) for axis in reversed(free_axes(loop)))]
    if loop.reduction and not loop.reduction.running:
        options.append(_along_reduction(loop, lanes))
    best = min(options, key=lambda tiling: _cost(loop, tiling))
    return _widened(loop, best) if loop.reduction else best
