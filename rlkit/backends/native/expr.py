"""Scalar expressions: what a loop computes at one point."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch


@dataclass(eq=False)
class Buffer:
    """A block of memory: `storage`, or scratch space if that is None."""

    start: int
    """Its address when traced, so that storages which overlap are seen to. Scratch has negative ones."""
    nbytes: int
    storage: torch.UntypedStorage | None = None

    def overlaps(self, other: Buffer) -> bool:
        return self.start < other.start + other.nbytes and other.start < self.start + self.nbytes


class Index(NamedTuple):
    """offset + sum(stride * atom). An atom is the number of a loop axis, or a `checked` expression."""

    offset: int = 0
    terms: tuple[tuple[Any, int], ...] = ()

    @staticmethod
    def axis(number: int) -> Index:
        return Index(0, ((number, 1),))

    @staticmethod
    def combine(offset: int, parts: Iterable[tuple[Index, int]]) -> Index:
        """offset + sum(index * factor)."""
        strides: dict[Any, int] = {}
        for index, factor in parts:
            offset += index.offset * factor
            for atom, stride in index.terms:
                strides[atom] = strides.get(atom, 0) + stride * factor
        terms = [term for term in strides.items() if term[1]]
        return Index(offset, tuple(sorted(terms, key=lambda term: term[0] if type(term[0]) is int else -1)))

    def stride(self, axis: int | None) -> int:
        return next((stride for atom, stride in self.terms if atom == axis), 0)

    @property
    def lookups(self) -> list[Expr]:
        return [atom for atom, _ in self.terms if type(atom) is not int]

    def bounds(self, sizes: Sequence[int]) -> tuple[int, int]:
        """The least and the greatest value."""
        reaches = [((sizes[a] if type(a) is int else a.data) - 1) * stride for a, stride in self.terms]
        return self.offset + sum(r for r in reaches if r < 0), self.offset + sum(r for r in reaches if r > 0)


def axes(shape: Sequence[int]) -> list[Index]:
    """The coordinates of a loop over `shape`."""
    return [Index() if size == 1 else Index.axis(number) for number, size in enumerate(shape)]


class Place(NamedTuple):
    """An element of a buffer, counted in units of `dtype`."""

    buffer: Buffer
    dtype: torch.dtype
    at: Index


def _operator(op: str, *, swap: bool = False, test: bool = False) -> Callable[[Expr, Any], Expr]:
    def apply(self: Expr, other: Any) -> Expr:
        other = lift(other, self.dtype)
        return Expr(op, torch.bool if test else self.dtype, (other, self) if swap else (self, other))

    return apply


class Expr:
    """A node of an expression. Nodes are equal only if they are the same object.

    The leaves are `literal` (data: a number), `load` (a Place) and `reduced`.
    """

    __slots__ = ("args", "data", "dtype", "op")

    def __init__(self, op: str, dtype: torch.dtype, args: tuple[Expr, ...] = (), data: Any = None) -> None:
        self.op, self.dtype, self.args, self.data = op, dtype, args, data

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt", test=True), _operator("lt", swap=True, test=True)
    __le__, __ge__ = _operator("le", test=True), _operator("le", swap=True, test=True)
    eq, ne = _operator("eq", test=True), _operator("ne", test=True)
    rem = _operator("rem")

    def __neg__(self) -> Expr:
        return self.apply("neg") if self.is_float else 0 - self

    def __invert__(self) -> Expr:
        return self ^ -1

    def __abs__(self) -> Expr:
        return self.apply("fabs") if self.is_float else where(self < 0, -self, self)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def apply(self, op: str, *others: Any) -> Expr:
        return Expr(op, self.dtype, (self, *(lift(other, self.dtype) for other in others)))

    def to(self, dtype: torch.dtype) -> Expr:
        if dtype == self.dtype:
            return self
        return self.ne(0) if dtype == torch.bool else Expr("cast", dtype, (self,))

    def view(self, dtype: torch.dtype) -> Expr:
        return Expr("bitcast", dtype, (self,))

    def checked(self, valid: Expr, size: int | None = None) -> Expr:
        """Itself, but the step stops unless `valid`. With `size`, it is an index in 0 .. size - 1."""
        return Expr("checked", self.dtype, (self, valid), size)

    @property
    def children(self) -> Sequence[Expr]:
        return self.data.at.lookups if self.op == "load" else self.args


def lift(value: Any, dtype: torch.dtype) -> Expr:
    if isinstance(value, Expr):
        return value.to(dtype)
    kind = float if dtype.is_floating_point else bool if dtype == torch.bool else int
    return Expr("literal", dtype, data=kind(value))


def load(place: Place) -> Expr:
    return Expr("load", place.dtype, data=place)


def where(condition: Expr, yes: Any, no: Any) -> Expr:
    dtype = (yes if isinstance(yes, Expr) else no).dtype
    return Expr("select", dtype, (condition.to(torch.bool), lift(yes, dtype), lift(no, dtype)))


def _may_be_nan(x: Expr) -> bool:
    return x.is_float and (x.op != "literal" or x.data != x.data)


def maximum(a: Expr, b: Any) -> Expr:
    """NaN if either is, as in torch."""
    b = lift(b, a.dtype)
    return where((a < b) | b.ne(b) if _may_be_nan(b) else a < b, b, a)


def minimum(a: Expr, b: Any) -> Expr:
    b = lift(b, a.dtype)
    return where((a > b) | b.ne(b) if _may_be_nan(b) else a > b, b, a)


COMBINE: dict[str, Callable[[Expr, Expr], Expr]] = {
    "sum": Expr.__add__,
    "prod": Expr.__mul__,
    "amax": maximum,
    "amin": minimum,
}


def identity(kind: str, dtype: torch.dtype) -> float:
    """The value that `COMBINE[kind]` leaves others unchanged by."""
    if kind in ("sum", "prod"):
        return kind == "prod"
    if dtype == torch.bool:
        return kind == "amin"
    if dtype.is_floating_point:
        return torch.inf if kind == "amin" else -torch.inf
    return torch.iinfo(dtype).max if kind == "amin" else torch.iinfo(dtype).min


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Each node under `roots`, once."""
    seen = dict.fromkeys(roots)
    nodes = list(seen)
    for node in nodes:
        for child in node.children:
            if child not in seen:
                seen[child] = None
                nodes.append(child)
    return nodes


class Rewrite:
    """Copies expressions, replacing each axis by its entry in `coordinates` and some loads by `values`."""

    def __init__(
        self, coordinates: Sequence[Index] | None = None, values: dict[Place, Expr] | None = None
    ) -> None:
        self._coordinates = coordinates
        self._values = values or {}
        self._done: dict[Expr, Expr] = {}

    def __call__(self, node: Expr) -> Expr:
        if node not in self._done:
            self._done[node] = self._copy(node)
        return self._done[node]

    def _copy(self, node: Expr) -> Expr:
        if node.op == "load":
            if node.data in self._values:
                # A value may itself hold the lookups of its place, and they may hold replaced loads.
                value = self._values[node.data]
                return self(value) if node.children else value
            place = self.place(node.data)
            return node if place == node.data else load(place)
        args = tuple(map(self, node.args))
        return node if args == node.args else Expr(node.op, node.dtype, args, node.data)

    def place(self, place: Place) -> Place:
        return Place(place.buffer, place.dtype, self.index(place.at))

    def index(self, index: Index) -> Index:
        if self._coordinates is None and not index.lookups:
            return index
        return Index.combine(index.offset, ((self._atom(atom), stride) for atom, stride in index.terms))

    def _atom(self, atom: Any) -> Index:
        if type(atom) is not int:
            return Index(0, ((self(atom), 1),))
        return Index.axis(atom) if self._coordinates is None else self._coordinates[atom]
