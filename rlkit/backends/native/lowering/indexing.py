"""Gathers, scatters and rearrangements. Every index that comes from a tensor is checked."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.backends.native.expr import COMBINE, Expr, Index, axes, identity, load, where
from rlkit.backends.native.graph import Graph
from rlkit.backends.native.loop import Loop, Store
from rlkit.core.errors import CompileError

Indices = Sequence[Tensor | None]
Selection = tuple[Sequence[int], list[Index]]
"""The shape of the selected elements, and each one's coordinates in the indexed tensor."""

_KINDS = {"add": "sum", "multiply": "prod"}


def _lookup(value: Expr, size: int, *, wraps: bool) -> Index:
    if value.is_float or size == 0:
        raise IndexError("an index must be an integer, into an axis that is not empty")
    value = value.to(torch.int64)
    if wraps:
        value = where(value < 0, value + size, value)
    return Index(0, ((value.checked((value >= 0) & (value < size), size), 1),))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _advanced(graph: Graph, x: Tensor, indices: Indices, *, wraps: bool = True) -> Selection:
    """x[indices], by NumPy's rules."""
    if any(map(_is_mask, indices)):
        raise CompileError("The shape of x[mask] (aten.index) depends on values. Use torch.where.")
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    block = np.broadcast_shapes(*(index.shape for index in given.values()))
    sliced = [dim for dim in range(x.ndim) if dim not in given]
    start = min(given) if max(given) - min(given) + 1 == len(given) else 0
    shape = [x.shape[dim] for dim in sliced]
    shape[start:start] = block
    at, stop = axes(shape), start + len(block)
    coordinates = dict(zip(sliced, at[:start] + at[stop:], strict=True))
    for dim, index in given.items():
        coordinates[dim] = _lookup(graph.read(index, at[start:stop]), x.shape[dim], wraps=wraps)
    return shape, [coordinates[dim] for dim in range(x.ndim)]


def _slices(graph: Graph, x: Tensor, dim: int, index: Tensor, *, wraps: bool = False) -> Selection:
    """What index_select picks."""
    return _advanced(graph, x, [*[None] * range(x.ndim)[dim], index.reshape(-1)], wraps=wraps)


def _along(graph: Graph, x: Tensor, dim: int, index: Tensor) -> Selection:
    """What gather picks."""
    dim = range(x.ndim)[dim]
    if index.ndim != x.ndim or any(index.shape[d] > x.shape[d] for d in range(x.ndim) if d != dim):
        raise IndexError(f"an index of shape {list(index.shape)} does not fit {list(x.shape)}")
    coordinates = axes(index.shape)
    coordinates[dim] = _lookup(graph.read(index, coordinates), x.shape[dim], wraps=False)
    return index.shape, coordinates


def _take(graph: Graph, x: Tensor, selection: Selection) -> Tensor:
    shape, coordinates = selection
    return graph.compute(shape, load(graph.place(x, coordinates)))


def _put(graph: Graph, x: Tensor, selection: Selection, values: Any, kind: str | None = None) -> Tensor:
    shape, coordinates = selection
    values = values if isinstance(values, Tensor) else x.new_full((), values)
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values[0]
    graph.open(x)
    place = graph.place(x, coordinates)
    value = graph.read(graph.apart(values, x).expand(shape), axes(shape)).to(x.dtype)
    graph.add(Loop(tuple(shape), (Store(place, COMBINE[kind](load(place), value) if kind else value),)))
    return x


def _index_put(graph: Graph, x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    mask = indices[-1]
    if mask is not None and _is_mask(mask) and values.numel() == 1 and all(i is None for i in indices[:-1]):
        mask = mask.bool().reshape(*mask.shape, *[1] * (x.ndim - mask.ndim - len(indices) + 1))
        return x.copy_(torch.where(mask, x + values.reshape(()) if accumulate else values.reshape(()), x))
    indices = [index if index is None else graph.apart(index, x) for index in indices]
    return _put(graph, x, _advanced(graph, x, indices), values, "sum" if accumulate else None)


def _scatter(graph: Graph, x: Tensor, dim: int, index: Tensor, values: Any, reduce: Any = None) -> Tensor:
    if isinstance(values, Tensor):
        values = values[tuple(slice(size) for size in index.shape)]
    return _put(graph, x, _along(graph, x, dim, graph.apart(index, x)), values, _KINDS.get(reduce, reduce))


def _scatter_reduce(
    graph: Graph, x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    kind, values = "sum" if reduce == "mean" else reduce, graph.apart(values, x)
    if not include_self:
        _scatter(graph, x, dim, index, identity(kind, x.dtype))
    _scatter(graph, x, dim, index, values, kind)
    if reduce == "mean":
        counts = _scatter(graph, torch.full_like(x, include_self), dim, index, 1, "sum").clamp_min(1)
        x.div_(counts, rounding_mode=None if x.is_floating_point() else "floor")
    return x


def _index_add(graph: Graph, x: Tensor, dim: int, index: Tensor, values: Tensor, alpha: float = 1) -> Tensor:
    return _put(graph, x, _slices(graph, x, dim, graph.apart(index, x)), values * alpha, "sum")


def _index_copy(graph: Graph, x: Tensor, dim: int, index: Tensor, values: Any, wraps: bool = False) -> Tensor:
    return _put(graph, x, _slices(graph, x, dim, graph.apart(index, x), wraps=wraps), values)


def _cat(graph: Graph, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = reduce(torch.promote_types, [x.dtype for x in tensors])
    parts = [x for x in tensors if x.shape != (0,)] or tensors[:1]
    sizes = [x.shape[dim] for x in parts]
    shape = list(parts[0].shape)
    shape[dim] = sum(sizes)
    out = graph.empty(shape, dtype)
    for target, part in zip(out.split_with_sizes(sizes, dim), parts, strict=True):
        if target.shape != part.shape:
            raise ValueError(f"cannot join the shapes {[list(x.shape) for x in parts]} along axis {dim}")
        graph.write(target, part)
    return out


def _flip(graph: Graph, x: Tensor, dims: Sequence[int]) -> Tensor:
    coordinates = axes(x.shape)
    for dim in dims if x.ndim else ():
        coordinates[dim] = Index.combine(x.shape[dim] - 1, [(coordinates[dim], -1)])
    return graph.compute(x.shape, graph.read(x, coordinates))


def _roll(graph: Graph, x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(graph, x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = torch.cat(x.tensor_split([-shift % max(1, x.shape[dim])], dim)[::-1], dim)
    return x


def _triangle(keep: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda graph, x, diagonal=0: x.masked_fill(
        ~keep(torch.ones(x.shape[-2:], dtype=torch.bool), diagonal), 0
    )


def _on_a_copy(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda graph, x, *args, **kwargs: rule(graph, graph.copy(x), *args, **kwargs)


_IN_PLACE: dict[str, Callable[..., Tensor]] = {
    "index_put": _index_put,
    "_index_put_impl": lambda graph, x, indices, values, accumulate=False, unsafe=False: _index_put(
        graph, x, indices, values, accumulate
    ),
    "index_add": _index_add,
    "index_copy": _index_copy,
    "index_fill": partial(_index_copy, wraps=True),
    "scatter": _scatter,
    "scatter_add": partial(_scatter, reduce="sum"),
    "scatter_reduce": _scatter_reduce,
}
RULES: dict[str, Callable[..., Any]] = {
    **{f"{name}_": rule for name, rule in _IN_PLACE.items()},
    **{name: _on_a_copy(rule) for name, rule in _IN_PLACE.items() if not name.startswith("_")},
    "index": lambda graph, x, indices: _take(graph, x, _advanced(graph, x, indices)),
    "index_select": lambda graph, x, dim, index: _take(graph, x, _slices(graph, x, dim, index)),
    "gather": lambda graph, x, dim, index, sparse_grad=False: _take(graph, x, _along(graph, x, dim, index)),
    "take": lambda graph, x, index: _take(graph, flat := x.flatten(), _advanced(graph, flat, [index])),
    "cat": _cat,
    "flip": _flip,
    "roll": _roll,
    "tril": _triangle(torch.tril),
    "triu": _triangle(torch.triu),
}
