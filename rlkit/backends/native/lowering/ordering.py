"""Sorting and searching, with no branch on a value."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.native.graph import Graph
from rlkit.core.errors import UnsupportedOperationError

_MANY = 1024
_RUN = 64
"""Up to this many elements, comparing every pair beats a binary search."""


def _keys(x: Tensor) -> Tensor:
    """Integers in the same order as `x`, with NaN last."""
    if not x.is_floating_point():
        return x.long()
    kind = torch.int32 if x.dtype == torch.float32 else torch.int64
    magnitude = x.abs().view(kind)
    return torch.where(x.isnan(), torch.iinfo(kind).max, torch.where(x < 0, -magnitude, magnitude))


def _count_below(rows: Tensor, values: Tensor, or_equal: bool) -> Tensor:
    """For each of `values` [..., M], how many of the sorted `rows` [..., N] lie below it."""
    below = torch.le if or_equal else torch.lt
    size = rows.shape[-1]
    if size <= _RUN:
        return below(rows.unsqueeze(-2), values.unsqueeze(-1)).sum(-1)
    start = torch.zeros(values.shape, dtype=torch.int64)
    while size > 1:
        half = size // 2
        start = start + below(rows.gather(-1, start + half), values) * half
        size -= half
    return start + below(rows.gather(-1, start), values)


def _searchsorted(
    graph: Graph,
    rows: Tensor,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    dtype = torch.result_type(rows, values)
    values = torch.as_tensor(values, dtype=dtype)
    rows = (rows if sorter is None else rows.gather(-1, sorter)).to(dtype)
    queries = values.flatten() if rows.ndim == 1 else values
    counts = _count_below(rows, queries, right or side == "right")
    counts = counts.masked_fill(queries.isnan(), rows.shape[-1])
    return counts.view(values.shape).to(torch.int32 if out_int32 else torch.int64)


def _placed(x: Tensor, ranks: Tensor) -> Tensor:
    return torch.empty(x.shape, dtype=x.dtype).scatter_(-1, ranks, x)


def _argsort(keys: Tensor) -> Tensor:
    """A stable merge sort along the last axis: short runs are ranked by counting, then merged in pairs."""
    *batch, size = keys.shape
    merges = (max(size - 1, 0) // _RUN).bit_length()
    run = -(-size // 2**merges)
    keys = torch.nn.functional.pad(keys, (0, run * 2**merges - size), value=0)
    keys[..., size:] = torch.iinfo(keys.dtype).max
    order = torch.arange(keys.shape[-1]).expand(keys.shape).reshape(*batch, 2**merges, run)
    keys = keys.view(order.shape)
    mine, other = keys.unsqueeze(-1), keys.unsqueeze(-2)
    earlier = torch.ones(run, run, dtype=torch.bool).tril(-1)
    ranks = torch.where(earlier, other <= mine, other < mine).sum(-1, dtype=torch.int32).long()
    for _ in range(merges):
        keys, order = (_placed(x, ranks).view(*batch, -1, 2 * run) for x in (keys, order))
        left, right = keys.chunk(2, -1)
        passed = _count_below(right, left, or_equal=False), _count_below(left, right, or_equal=True)
        ranks = torch.cat([count + torch.arange(run) for count in passed], -1)
        run *= 2
    return _placed(order, ranks).flatten(-2)[..., :size]


def _sort(
    graph: Graph, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None
) -> tuple[Tensor, Tensor]:
    if not x.ndim or not x.numel():
        return x.clone(), torch.zeros(x.shape, dtype=torch.int64)
    keys = _keys(x.movedim(dim, -1))
    order = _argsort(~keys if descending else keys).movedim(-1, dim).contiguous()
    return x.gather(dim, order), order


def _sort_for_a_few(graph: Graph, x: Tensor, dim: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    if x.ndim and x.shape[dim] > _RUN and x.numel() > _MANY:
        raise UnsupportedOperationError("Torch selects from long rows without sorting them.")
    return _sort(graph, x, dim, descending)


def _topk(
    graph: Graph, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, ...]:
    return tuple(y.narrow(dim, 0, k).contiguous() for y in _sort_for_a_few(graph, x, dim, largest))


def _kthvalue(graph: Graph, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    results = [y.narrow(dim, k - 1, 1).contiguous() for y in _sort_for_a_few(graph, x, dim)]
    return tuple(y if keepdim else y.squeeze(dim) for y in results)


def _median(graph: Graph, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(graph, x.flatten(), 0)[0]
    value, position = _kthvalue(graph, x, (x.shape[dim] + 1) // 2, dim, keepdim)
    top, top_position = x.max(dim, keepdim)
    return torch.where(top.isnan(), top, value), torch.where(top.isnan(), top_position, position)


RULES: dict[str, Callable[..., Any]] = {
    "searchsorted": _searchsorted,
    "bucketize": lambda graph, values, boundaries, **kwargs: _searchsorted(
        graph, boundaries, values, **kwargs
    ),
    "sort": _sort,
    "topk": _topk,
    "kthvalue": _kthvalue,
    "median": _median,
}
