"""Products without the work that nothing needs: on the zeros of a sparse operand, or on unread outputs.

A one-hot row is a scatter into zeros, and so is the gradient of picking one action's value.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.native.graph import Graph

Rule = Callable[..., Tensor]
_SPARSITY = 48
"""A row must be this many times as long as the part that matters, which is then read element by element."""


def _columns(x: Tensor, dim: int, index: Tensor) -> Tensor | None:
    """`[R, K]`: where `index` points in `x`, seen as a matrix whose rows start at `dim`."""
    dim = range(x.ndim)[dim]
    others = (x.shape[:dim], x.shape[dim + 1 :]) == (index.shape[:dim], index.shape[dim + 1 :])
    if not (others and _is_whole(x) and index.numel() and x.shape[dim] >= _SPARSITY * index.shape[dim]):
        return None
    inner = math.prod(x.shape[dim + 1 :])
    return (index.reshape(-1, index.shape[dim], inner).long() * inner + torch.arange(inner)).flatten(1)


def _is_whole(x: Tensor) -> bool:
    return x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes()


def _scattering(rule: Rule, adds: bool) -> Rule:
    def lower(graph: Graph, x: Tensor, dim: int, index: Tensor, values: Any, **options: Any) -> Tensor:
        is_plain = graph.find(x).fill == (x.dtype, 0) and x.ndim and not options
        out = rule(graph, x, dim, index, values, **options)
        if (
            is_plain
            and (adds or index.shape[dim] == 1)
            and (columns := _columns(out, dim, index)) is not None
        ):
            if not isinstance(values, Tensor):
                values = x.new_full(index.shape, values)
            if values.shape == index.shape:
                graph.note_origin(out, "sparse", columns, values.reshape(columns.shape))
        return out

    return lower


def _converting(rule: Rule) -> Rule:
    def lower(graph: Graph, x: Tensor, **options: Any) -> Tensor:
        out = rule(graph, x, **options)
        if _is_whole(x) and (origin := graph.origin(x, "sparse")) and origin[0].shape[1] == 1:
            graph.note_origin(out, "sparse", origin[0], origin[1].to(out.dtype))
        return out

    return lower


def _entries(graph: Graph, matrix: Tensor) -> tuple[Tensor, ...]:
    """The columns and the values `[R, K]` of the entries of `matrix` that may not be zero, if known."""
    origin = graph.origin(matrix, "sparse") if matrix.ndim == 2 and _is_whole(matrix) else ()
    return origin if origin and (len(origin[0]), origin[1].dtype) == (len(matrix), matrix.dtype) else ()


def sparse_product(graph: Graph, a: Tensor, b: Tensor) -> Tensor | None:
    """`a @ b`, if either is sparse."""
    if a.ndim != 2:
        return None
    for sparse, dense, is_transposed in ((a, b, False), (b.mT, a.mT, True)):
        if entries := _entries(graph, sparse):
            columns, values = entries
            rows = dense.index_select(0, columns.flatten()).unflatten(0, columns.shape)
            out = (rows * values[..., None]).sum(1)
            return out.mT.contiguous() if is_transposed else out
        if entries := _entries(graph, sparse.mT):
            columns, values = entries
            out, terms = a.new_zeros(len(a), b.shape[1]), (values[..., None] * dense[:, None]).flatten(0, 1)
            (out.mT if is_transposed else out).index_add_(0, columns.flatten(), terms)
            return out
    return None


def _summing(rule: Rule) -> Rule:
    def lower(graph: Graph, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
        if dim != [0] or dtype or not x.is_floating_point() or not (entries := _entries(graph, x)):
            return rule(graph, x, dim, keepdim, dtype)
        totals = x.new_zeros(x.shape[1]).index_add_(0, entries[0].flatten(), entries[1].flatten())
        return totals[None] if keepdim else totals

    return lower


def _layer(rule: Rule) -> Rule:
    def lower(graph: Graph, *operands: Tensor, **options: Any) -> Tensor:
        out = rule(graph, *operands, **options)
        if not options and _is_whole(out):
            graph.note_origin(out, "product", *operands)
        return out

    return lower


def _gathering(rule: Rule) -> Rule:
    def lower(graph: Graph, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
        origin = graph.origin(x, "product") if x.ndim else ()
        columns = _columns(x, dim, index) if origin else None
        if columns is None or (len(columns), x.dtype) != (len(origin[-2]), origin[-2].dtype):
            return rule(graph, x, dim, index)
        *bias, a, b = origin
        out = (b.mT.index_select(0, columns.flatten()).unflatten(0, columns.shape) * a[:, None]).sum(-1)
        for added in bias:
            out = out + added.expand(len(a), b.shape[1]).gather(1, columns)
        return out.to(x.dtype).view(index.shape)

    return lower


WRAPPERS: dict[str, Callable[[Rule], Rule]] = {
    **dict.fromkeys(("scatter", "scatter_"), lambda rule: _scattering(rule, adds=False)),
    **dict.fromkeys(("scatter_add", "scatter_add_"), lambda rule: _scattering(rule, adds=True)),
    "_to_copy": _converting,
    "sum": _summing,
    "mm": _layer,
    "addmm": _layer,
    "gather": _gathering,
}
