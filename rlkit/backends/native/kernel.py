"""One loop as one function. Addresses and floats come from a table, so loops that look alike share code."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from rlkit.backends.native.assembler import TYPES, Assembler, Value, type_of
from rlkit.backends.native.expr import COMBINE, Buffer, Expr, Place, identity, lift
from rlkit.backends.native.loop import Loop, Reduction
from rlkit.backends.native.splitting import Split
from rlkit.backends.native.tiling import choose_tiling, power_of_two, sweep_order


class Address(NamedTuple):
    buffer: Buffer
    offset: int


class Span(NamedTuple):
    """The positions register + start .. register + start + length - 1 of one axis."""

    register: str | None
    start: int
    length: int


Tile = dict[int, Span]
Body = Callable[[Tile, list[Value]], list[Value]]


class Point(NamedTuple):
    """One row of a tile, as a vector along `vector_axis`, and the values found there so far."""

    tile: Tile
    vector_axis: int | None
    row_axis: int | None
    row: int
    values: dict[Expr, Value]

    @property
    def lanes(self) -> int:
        return 1 if self.vector_axis is None else self.tile[self.vector_axis].length


def _in_memory(dtype: torch.dtype) -> torch.dtype:
    return torch.uint8 if dtype == torch.bool else dtype


class Kernel:
    """With a `split`, it computes only the tiles from `%begin` to before `%end` along that axis."""

    def __init__(self, loop: Loop, split: Split | None) -> None:
        self.code, self.split = Assembler(), split
        self.slots: dict[Address | Expr | None, str] = {None: ""} if split else {}
        """What the table must hold, in order: a word for the threads, addresses and float literals."""
        self._loop, self._tiling = loop, choose_tiling(loop)
        self._transposed: dict[tuple[Value, ...], list[Value]] = {}
        self._sweep(sweep_order(loop, self._tiling), {}, [], self._outputs)

    def _sweep(self, order: Sequence[int], tile: Tile, carried: list[Value], body: Body) -> list[Value]:
        """Runs `body` on each tile of the axes in `order`: whole ones in a loop, then what is left."""
        if not order:
            return body(tile, carried)
        axis, step = order[0], self._tiling.step(order[0])
        whole, left = divmod(self._loop.sizes[axis], step)

        def visit(span: Span, carried: list[Value]) -> list[Value]:
            return self._sweep(order[1:], {**tile, axis: span}, carried, body)

        if self.split and axis == self.split.axis:
            begin, end = (self.code.emit(f"mul i64 {tiles}, {step}") for tiles in ("%begin", "%end"))
            self.code.repeat(end, step, [], lambda i, _: visit(Span(i, 0, step), []), begin)
            if left:
                self.code.only_if(
                    f"icmp eq i64 %end, {whole}", lambda: visit(Span(None, whole * step, left), [])
                )
            return []
        if whole > 1:
            carried = self.code.repeat(whole * step, step, carried, lambda i, c: visit(Span(i, 0, step), c))
        elif whole:
            carried = visit(Span(None, 0, step), carried)
        return visit(Span(None, whole * step, left), carried) if left else carried

    def _rows(self, tile: Tile) -> list[Point]:
        vector_axis, _, row_axis, _ = self._tiling
        count = 1 if row_axis is None else tile[row_axis].length
        return [Point(tile, vector_axis, row_axis, row, {}) for row in range(count)]

    def _outputs(self, tile: Tile, _: list[Value]) -> list[Value]:
        if self._loop.reduction:
            self._reduce(tile, self._loop.reduction)
        else:
            for point in self._rows(tile):
                self._store(point)
        return []

    def _reduce(self, tile: Tile, reduction: Reduction) -> None:
        kind, _, body, running = reduction
        vector_axis, lanes, row_axis, _ = self._tiling
        across_lanes = vector_axis is not None and vector_axis >= self._loop.rank
        rows = self._rows(tile)
        lanes = lanes if across_lanes else rows[0].lanes
        neutral = self._literal(lift(identity(kind, body.dtype), body.dtype))

        def accumulate(tile: Tile, totals: list[Value]) -> list[Value]:
            results = []
            for point, total in zip(self._rows(tile), totals, strict=True):
                if kind == "sum" and body.op == "mul" and body.is_float and point.lanes == lanes:
                    factors = [self._value(factor, point) for factor in body.args]
                    results.append(self.code.operate("fmuladd", body.dtype, [*factors, total]))
                else:
                    term = self.code.spread(self._value(body, point), point.lanes)
                    results.append(self._combine(kind, total, self._padded(term, lanes, neutral)))
                if running:
                    self._store(point, results[-1])
            return results

        order = range(self._loop.rank, len(self._loop.sizes))
        totals = self._sweep(order, tile, [self.code.spread(neutral, lanes)] * len(rows), accumulate)
        if across_lanes:
            self._store(Point(tile, row_axis, None, 0, {}), self._fold_lanes(kind, totals))
        elif not running:
            for point, total in zip(rows, totals, strict=True):
                self._store(point, total)

    def _padded(self, term: Value, lanes: int, neutral: Value) -> Value:
        if term.lanes == lanes:
            return term
        filled, term = term.lanes, self.code.spread(term, max(2, term.lanes))
        picks = [lane if lane < filled else term.lanes for lane in range(lanes)]
        return self.code.shuffle(term, self.code.spread(neutral, term.lanes), picks)

    def _combine(self, kind: str, a: Value, b: Value) -> Value:
        left, right = Expr("reduced", a.dtype), Expr("reduced", b.dtype)
        return self._value(COMBINE[kind](left, right), Point({}, None, None, 0, {left: a, right: b}))

    def _fold_lanes(self, kind: str, vectors: list[Value]) -> Value:
        """One vector with the total of each of `vectors`, by combining neighbouring lanes again and again."""
        count, padded = len(vectors), power_of_two(len(vectors))
        vectors = vectors + vectors[-1:] * (padded - count)
        while len(vectors) * vectors[0].lanes > padded:
            lanes = vectors[0].lanes * min(2, len(vectors))
            vectors = [
                self._combine(kind, *(self.code.shuffle(a, b, range(odd, lanes, 2)) for odd in (0, 1)))
                for a, b in zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            ]
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.code.shuffle(a, b, range(2 * a.lanes)) for a, b in pairs]
        return vectors[0] if count == padded else self.code.shuffle(vectors[0], vectors[0], range(count))

    def _slot(self, entry: Address | Expr, type_: str) -> str:
        if entry not in self.slots:
            self.slots[entry] = self.code.slot(len(self.slots), type_)
        return self.slots[entry]

    def _literal(self, node: Expr) -> Value:
        if node.is_float:
            return Value(self._slot(node, TYPES[node.dtype]), node.dtype)
        bits = 1 if node.dtype == torch.bool else 8 * node.dtype.itemsize
        return Value(str(int(node.data) % 2**bits), node.dtype)

    def _value(self, node: Expr, point: Point) -> Value:
        if node in point.values:
            return point.values[node]
        if node.op == "literal":
            value = self._literal(node)
        elif node.op == "load":
            value = self.code.cast(self._load(node.data, point), node.dtype)
        elif node.op == "checked":
            self.code.require(self._value(node.args[1], point))
            value = self._value(node.args[0], point)
        else:
            operands = [self._value(x, point) for x in node.args]
            value = self.code.operate(node.op, node.dtype, operands, node.data)
        point.values[node] = value
        return value

    def _pointers(self, place: Place, point: Point) -> tuple[Callable[[int], str], int | None]:
        """Each lane's address, and the distance between neighbours if it is fixed."""
        code, element = self.code, TYPES[_in_memory(place.dtype)]
        base = self._slot(Address(place.buffer, place.at.offset * place.dtype.itemsize), "ptr")
        constant = point.row * place.at.stride(point.row_axis)
        per_lane = []

        def advanced(pointer: str, count: str, stride: int) -> str:
            return code.emit(f"getelementptr [{stride} x {element}], ptr {pointer}, i64 {count}")

        def moved(pointer: str, count: str, stride: int) -> str:
            return advanced(pointer, count if stride > 0 else code.emit(f"sub i64 0, {count}"), abs(stride))

        for atom, stride in place.at.terms:
            if type(atom) is int:
                register, start, _ = point.tile[atom]
                constant += start * stride
                base = moved(base, register, stride) if register else base
            elif (found := self._value(atom, point)).lanes == 1:
                base = moved(base, found.name, stride)
            else:
                per_lane.append((found, stride))
        step = place.at.stride(point.vector_axis) if point.lanes > 1 else 0

        def pointer(lane: int) -> str:
            address = base
            for found, stride in per_lane:
                address = moved(address, code.extract(found, lane).name, stride)
            offset = constant + lane * step
            return advanced(address, str(offset), 1) if offset else address

        return pointer, None if per_lane else step

    def _load(self, place: Place, point: Point) -> Value:
        dtype, lanes = _in_memory(place.dtype), point.lanes

        def read(address: str, count: int) -> Value:
            name = self.code.emit(f"load {type_of(dtype, count)}, ptr {address}, align {dtype.itemsize}")
            return Value(name, dtype, count)

        pointer, step = self._pointers(place, point)
        if step in (0, 1):
            return read(pointer(0), lanes if step else 1)
        rows = 1 if point.row_axis is None else point.tile[point.row_axis].length
        square = point.row_axis is not None and rows == lanes == power_of_two(lanes)
        if square and place.at.stride(point.row_axis) == 1 and not place.at.lookups:
            column, _ = self._pointers(place, point._replace(row=0))
            columns = tuple(read(column(lane), lanes) for lane in range(lanes))
            if columns not in self._transposed:
                self._transposed[columns] = self.code.transpose(list(columns))
            return self._transposed[columns][point.row]
        return self.code.gather([read(pointer(lane), 1) for lane in range(lanes)], lanes)

    def _store(self, point: Point, total: Value | None = None) -> None:
        if total:
            point.values.update((node, total) for node in self._loop.store_nodes if node.op == "reduced")
        results = [(place, self._value(value, point)) for place, value in self._loop.stores]
        for place, result in results:
            result = self.code.cast(result, _in_memory(place.dtype))
            pointer, step = self._pointers(place, point)
            whole = [self.code.spread(result, point.lanes)] if step == 1 else []
            for lane, part in enumerate(whole or [self.code.extract(result, i) for i in range(point.lanes)]):
                self.code.do(f"store {part}, ptr {pointer(lane)}, align {place.dtype.itemsize}")
