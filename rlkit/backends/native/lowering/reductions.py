"""Sums, extremes, moments and scans."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.native.expr import COMBINE, Index, axes, identity
from rlkit.backends.native.graph import Graph
from rlkit.backends.native.loop import Reduction

Dims = int | Sequence[int] | None
_UNROLLED = 4
"""A reduction of this many terms or fewer is written out, so that it fuses like any pointwise operation."""


def _dims(x: Tensor, dim: Dims) -> list[int]:
    listed = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return sorted(range(x.ndim)[d] for d in listed) if x.ndim else []


def _count(x: Tensor, dim: Dims) -> int:
    return math.prod(x.shape[d] for d in _dims(x, dim))


def _total_dtype(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (x.dtype if x.is_floating_point() else torch.int64)


def _fold(kind: str, graph: Graph, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    dims = _dims(x, dim)
    kept = [d for d in range(x.ndim) if d not in dims]
    shape, count = [x.shape[d] for d in kept], _count(x, dim)
    moved = x.permute([*kept, *dims])
    if count == 0:
        out = x.new_full(shape, identity(kind, x.dtype))
    elif count <= _UNROLLED:
        moved = moved.reshape(*shape, count)
        terms = [graph.read(moved, [*axes(shape), Index(i)]) for i in range(count)]
        out = graph.compute(shape, reduce(COMBINE[kind], terms))
    else:
        out = graph.reduce(moved.shape, Reduction(kind, len(dims), graph.read(moved, axes(moved.shape))))
    return out.view([1 if d in dims else size for d, size in enumerate(x.shape)]) if keepdim else out


def _total(
    kind: str, graph: Graph, x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return _fold(kind, graph, x.to(_total_dtype(x, dtype)), dim, keepdim)


def _truth(kind: str, graph: Graph, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if dim == []:  # Unlike a sum, `any` and `all` then reduce no axis.
        x, dim, keepdim = x.unsqueeze(0), 0, False
    return _fold(kind, graph, x.bool(), dim, keepdim).to(x.dtype if x.dtype == torch.uint8 else torch.bool)


def _mean(graph: Graph, x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return _total("sum", graph, x, dim, keepdim, dtype) / _count(x, dim)


def _extreme(kind: str, graph: Graph, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The extreme, and with `dim` also the first position that holds it. NaN beats every number."""
    if dim is None:
        return _fold(kind, graph, x)
    if not x.ndim:
        return x.clone(), x.new_zeros((), dtype=torch.int64)
    x = x.movedim(dim, -1)
    best, size = _fold(kind, graph, x, -1, keepdim=True), x.shape[-1]
    first = torch.where((x == best) | (x != x), torch.arange(size, dtype=torch.int32), size - 1)
    results = best, first.amin(-1, keepdim=True).long()
    return tuple(y.movedim(-1, dim) if keepdim else y.squeeze(-1) for y in results)


def _position(kind: str, graph: Graph, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        return _extreme(kind, graph, x.flatten(), 0)[1].view([1] * x.ndim if keepdim else [])
    return _extreme(kind, graph, x, dim, keepdim)[1]


def _var_mean(
    graph: Graph, x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    mean = _mean(graph, x, dim, keepdim=True)
    squares = _fold("sum", graph, (x - mean).square(), dim, keepdim)
    freedom = max(0, _count(x, dim) - (1 if correction is None else correction))
    return squares / freedom, mean.view(squares.shape)


def _std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _var_mean(*args, **kwargs)
    return variance.sqrt(), mean


def _norm(
    graph: Graph, x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    x = x.to(dtype or x.dtype)
    if math.isinf(ord):
        return _fold("amax" if ord > 0 else "amin", graph, x.abs(), dim, keepdim)
    if ord == 2:
        return _fold("sum", graph, x * x, dim, keepdim).sqrt()
    if ord == 0:
        return _total("sum", graph, x != 0, dim, keepdim, x.dtype)
    return _fold("sum", graph, x.abs() ** ord, dim, keepdim) ** (1 / ord)


def _logsumexp(graph: Graph, x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    top = _fold("amax", graph, x, dim, keepdim=True)
    top = top.masked_fill(top.isinf(), 0)
    total = _fold("sum", graph, (x - top).exp(), dim, keepdim)
    return total.log() + top.view(total.shape)


def _scan(kind: str, graph: Graph, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(_total_dtype(x, dtype))
    if _count(x, dim) <= 1:
        return x.clone()
    moved = x.movedim(dim, -1)
    # Torch also carries a float32 scan in float64.
    body = graph.read(moved, axes(moved.shape)).to(torch.float64 if x.is_floating_point() else x.dtype)
    out = graph.reduce(moved.shape, Reduction(kind, 1, body, running=True), dtype=x.dtype)
    return out.movedim(-1, dim).contiguous()


RULES: dict[str, Callable[..., Any]] = {
    "sum": partial(_total, "sum"),
    "prod": partial(_total, "prod"),
    "mean": _mean,
    "amax": partial(_fold, "amax"),
    "amin": partial(_fold, "amin"),
    "any": partial(_truth, "amax"),
    "all": partial(_truth, "amin"),
    "max": partial(_extreme, "amax"),
    "min": partial(_extreme, "amin"),
    "argmax": partial(_position, "amax"),
    "argmin": partial(_position, "amin"),
    "var_mean": _var_mean,
    "std_mean": _std_mean,
    "var": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    "std": lambda *args, **kwargs: _std_mean(*args, **kwargs)[0],
    "linalg_vector_norm": _norm,
    "logsumexp": _logsumexp,
    "cumsum": partial(_scan, "sum"),
    "cumprod": partial(_scan, "prod"),
}
