"""Loop nests: the one kind of statement in a lowered step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from rlkit.backends.native.expr import Buffer, Expr, Index, Place, Rewrite, axes, walk


class Store(NamedTuple):
    place: Place
    value: Expr


class Reduction(NamedTuple):
    """Folds `body` over a loop's last `rank` axes. The stores see the result as the leaf `reduced`."""

    kind: str
    rank: int
    body: Expr
    running: bool = False
    """Whether the stores happen after every term, as in a cumulative sum."""


class Access(NamedTuple):
    """A place, with the bytes low .. high - 1 that it ranges over."""

    place: Place
    low: int
    high: int

    def overlaps(self, other: Access) -> bool:
        return self.low < other.high and other.low < self.high


def contiguous_strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def split_index(flat: Index, ranges: Sequence[int], sizes: Sequence[int]) -> list[Index] | None:
    """The coordinates in `sizes` of a row-major position, or None if finding them takes a division.

    `ranges` are the sizes of the axes that `flat` mentions.
    """
    coordinates = []
    offset, terms = flat
    for size, step in zip(sizes, contiguous_strides(sizes), strict=True):
        digit, offset = divmod(offset, step)
        coordinate = Index(digit, tuple((a, stride // step) for a, stride in terms if stride % step == 0))
        terms = tuple(term for term in terms if term[1] % step)
        low, high = coordinate.bounds(ranges)
        if low < 0 or high >= size:
            return None
        coordinates.append(coordinate)
    return coordinates


@dataclass(frozen=True, eq=False)
class Loop:
    """At each point of `sizes`, in row-major order: computes every value, then does every store."""

    sizes: tuple[int, ...]
    stores: tuple[Store, ...]
    reduction: Reduction | None = None
    pinned: bool = False
    """Whether it is a matrix product or lays out an operand of one. Those read memory as it is."""

    @property
    def rank(self) -> int:
        """The number of axes that are not reduced."""
        return len(self.sizes) - (self.reduction.rank if self.reduction else 0)

    @cached_property
    def store_nodes(self) -> list[Expr]:
        return walk(node for place, value in self.stores for node in (value, *place.at.lookups))

    @cached_property
    def body_nodes(self) -> list[Expr]:
        return walk([self.reduction.body]) if self.reduction else []

    @cached_property
    def nodes(self) -> list[Expr]:
        return self.store_nodes + self.body_nodes

    @cached_property
    def reads(self) -> list[Access]:
        return [self._access(p) for p in dict.fromkeys(n.data for n in self.nodes if n.op == "load")]

    @cached_property
    def writes(self) -> list[Access]:
        return [self._access(store.place) for store in self.stores]

    @property
    def buffers(self) -> list[Buffer]:
        return [access.place.buffer for access in self.reads + self.writes]

    @property
    def written(self) -> list[Buffer]:
        return [store.place.buffer for store in self.stores]

    @cached_property
    def scatters(self) -> bool:
        return any(store.place.at.lookups for store in self.stores)

    def _access(self, place: Place) -> Access:
        low, high = place.at.bounds(self.sizes)
        start, itemsize = place.buffer.start, place.dtype.itemsize
        return Access(place, start + low * itemsize, start + (high + 1) * itemsize)

    def hazards(self, other: Loop) -> list[tuple[Place, Place]]:
        """The pairs of places through which the order of the two loops matters."""
        pairs = [(a, b) for a in self.writes for b in other.reads + other.writes if a.overlaps(b)]
        pairs += [(a, b) for a in self.reads for b in other.writes if a.overlaps(b)]
        return [(a.place, b.place) for a, b in pairs]

    def rewritten(self, rewrite: Rewrite, sizes: Sequence[int] | None = None) -> Loop:
        stores = tuple(Store(rewrite.place(place), rewrite(value)) for place, value in self.stores)
        reduction = self.reduction and self.reduction._replace(body=rewrite(self.reduction.body))
        return Loop(self.sizes if sizes is None else tuple(sizes), stores, reduction, self.pinned)

    @cached_property
    def merged(self) -> Loop:
        """The same loop with as few axes as possible."""
        indices = [access.place.at for access in self.reads + self.writes]
        groups: list[list[int]] = []
        for axis, size in enumerate(self.sizes):
            if size == 1:
                continue
            last = groups[-1][-1] if groups else -1
            joinable = groups and (last < self.rank) == (axis < self.rank)
            if joinable and all(index.stride(last) == index.stride(axis) * size for index in indices):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        if len(groups) == len(self.sizes):
            return self
        coordinates = [Index()] * len(self.sizes)
        for number, group in enumerate(groups):
            coordinates[group[-1]] = Index.axis(number)
        loop = self.rewritten(Rewrite(coordinates), [math.prod(self.sizes[a] for a in g) for g in groups])
        rank = sum(group[0] >= self.rank for group in groups)
        return replace(loop, reduction=loop.reduction and loop.reduction._replace(rank=rank))

    def reshaped(self, sizes: tuple[int, ...]) -> Loop | None:
        """This pointwise loop over other axes with as many points, if that needs no division."""
        if sizes == self.sizes:
            return self
        flat = Index.combine(0, zip(axes(sizes), contiguous_strides(sizes), strict=True))
        coordinates = split_index(flat, sizes, self.merged.sizes)
        return None if coordinates is None else self.merged.rewritten(Rewrite(coordinates), sizes)
