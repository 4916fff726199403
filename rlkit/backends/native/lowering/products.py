"""Matrix products, as sums of products of two strided views."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.native import target
from rlkit.backends.native.expr import axes
from rlkit.backends.native.graph import Graph
from rlkit.backends.native.loop import Reduction
from rlkit.backends.native.lowering.shortcuts import sparse_product

_CACHE_BYTES = 2**20
_SHORTEST_SUM = 256
_PANEL, _LONG_SIDE = 16, 256


def _distinct(x: Tensor) -> Tensor:
    """`x` with each broadcast axis cut to one element."""
    return x.as_strided(
        [size if stride else 1 for size, stride in zip(x.shape, x.stride(), strict=True)], x.stride()
    )


def _vector_axis(a: Tensor, b: Tensor, rank: int) -> int | None:
    """The output axis to hold in vectors, or None for the summed axis: whichever takes fewest cycles."""
    lanes = target.host().lanes(a.dtype)
    outputs, terms = math.prod(a.shape[:rank]), math.prod(a.shape[rank:])

    def transposing(count: int, *sides: int) -> float:
        return count * (0.2 if min(sides) >= lanes else 1.0)

    def along(axis: int) -> float:
        size = a.shape[axis]
        cycles = 0.5 * terms * outputs / size * math.ceil(size / lanes)
        for x in (a, b):
            if x.stride(axis) > 1:
                cycles += transposing(_distinct(x).numel(), size, terms)
        if math.prod(a.shape[axis + 1 : rank]) > 1:
            cycles += transposing(outputs, size, outputs // size)
        return cycles

    costs: dict[int | None, float] = {axis: along(axis) for axis in range(rank) if a.shape[axis] > 1}
    if a.stride(-1) == b.stride(-1) == 1 or not costs:
        costs[None] = outputs * (0.7 * terms / a.shape[-1] * math.ceil(a.shape[-1] / lanes) + 2)
    return min(costs, key=costs.__getitem__)


def contract(graph: Graph, a: Tensor, b: Tensor, summed: int) -> Tensor:
    """The sum of a * b over the last `summed` axes of their common shape."""
    if a.dtype != b.dtype:
        raise TypeError(f"cannot multiply a {a.dtype} matrix by a {b.dtype} one")
    a, b = torch.broadcast_tensors(a, b)
    rank = a.ndim - summed
    if math.prod(a.shape[rank:]) <= 2 or not a.numel():
        return (a * b).sum(list(range(rank, a.ndim)), dtype=a.dtype)
    if (parts := _parts(a, b, rank)) > 1:
        a, b = (x.unflatten(rank, (parts, -1)).movedim(rank, 0) for x in (a, b))
        return _multiply(graph, a, b, summed).sum(0, dtype=a.dtype)
    return _multiply(graph, a, b, summed)


def _parts(a: Tensor, b: Tensor, rank: int) -> int:
    """Into how many pieces to cut a long sum, such as a weight's gradient, for each to stay in cache."""
    rows, terms = a.shape[rank], math.prod(a.shape[rank:])
    slowest = all(x.stride(rank) == max(x.stride()) for x in (a, b))
    if not slowest or sum(_distinct(x).nbytes for x in (a, b)) <= _CACHE_BYTES:
        return 1
    return max((n for n in range(1, terms // _SHORTEST_SUM + 1) if rows % n == 0), default=1)


def _multiply(graph: Graph, a: Tensor, b: Tensor, summed: int) -> Tensor:
    rank = a.ndim - summed
    axis = _vector_axis(a, b, rank)
    if axis is not None and _needs_panels(a, b, axis):
        return _multiply_in_panels(graph, a, b, axis)
    if axis is not None:
        a, b = (_packed(graph, x, axis).movedim(axis, rank - 1) for x in (a, b))
    body = graph.read(a, axes(a.shape)) * graph.read(b, axes(a.shape))
    out = graph.reduce(a.shape, Reduction("sum", summed, body), pinned=True)
    return out if axis is None else out.movedim(-1, axis).contiguous()


def _needs_panels(a: Tensor, b: Tensor, axis: int) -> bool:
    """Narrow tiles take one cache line from each long row, and these push each other out of the cache."""
    if a.ndim != 3 or target.host().lanes(a.dtype) > 8 or a.shape[axis] % _PANEL:
        return False
    is_matrix_product = all((x.stride(0) == 0) != (x.stride(1) == 0) for x in (a, b))
    return is_matrix_product and min(a.shape) >= _LONG_SIDE and max(a.shape) >= 2 * _LONG_SIDE


def _multiply_in_panels(graph: Graph, a: Tensor, b: Tensor, axis: int) -> Tensor:
    """Both as [rows, panels, _PANEL, terms], and each laid out in the order in which it is read."""

    def arranged(x: Tensor) -> Tensor:
        x = x.movedim(axis, 1).unflatten(1, (-1, _PANEL))
        if x.stride(2):
            return graph.packed(_distinct(x).mT).mT.expand(x.shape)
        return x if x.stride(3) == 1 else graph.packed(_distinct(x)).expand(x.shape)

    a, b = arranged(a), arranged(b)
    body = graph.read(a, axes(a.shape)) * graph.read(b, axes(a.shape))
    return (
        graph.reduce(a.shape, Reduction("sum", 1, body), pinned=True).flatten(1).movedim(1, axis).contiguous()
    )


def _packed(graph: Graph, x: Tensor, axis: int) -> Tensor:
    """`x` with neighbours along `axis` next to each other in memory."""
    if x.stride(axis) <= 1:
        return x
    return graph.packed(_distinct(x).movedim(axis, -1)).movedim(-1, axis).expand(x.shape)


def _mm(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] != b.shape[-2] or a.shape[:-2] != b.shape[:-2]:
        raise ValueError(f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")
    if (product := sparse_product(graph, a, b)) is not None:
        return product
    return contract(graph, a.unsqueeze(-2), b.transpose(-1, -2).unsqueeze(-3), 1)


def _addmm(graph: Graph, x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = _mm(graph, a, b)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product.add(x.expand(product.shape), alpha=beta)


RULES: dict[str, Callable[..., Any]] = {
    "mm": _mm,
    "bmm": _mm,
    "addmm": _addmm,
    "baddbmm": _addmm,
    "mv": lambda graph, a, b: _mm(graph, a, b.unsqueeze(1)).squeeze(1),
    "dot": lambda graph, a, b: _mm(graph, a.unsqueeze(0), b.unsqueeze(1)).view(()),
}
