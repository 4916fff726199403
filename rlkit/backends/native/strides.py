"""Gives each result the strides that torch would, since they decide whether a `reshape` of it is a view.

Only the step sees those strides. The loops keep the order that their rule chose, and each view is translated
to it. If a view cannot be, the elements are moved to torch's order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.history import leaves, map_leaves
from rlkit.backends.native.expr import Index, axes, lift
from rlkit.backends.native.graph import Contents, Graph, Order
from rlkit.backends.native.loop import contiguous_strides, split_index
from rlkit.backends.native.torch_calls import result_pairs
from rlkit.core.errors import UnsupportedOperationError


def with_torchs_strides(
    graph: Graph,
    lower: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    recorded: Any,
    wanted: set[int],
) -> dict[int, Tensor]:
    """Calls `lower(args, kwargs)`, which sees tensors as the loops keep them, for a step, which does not.

    Returns a tensor for each of the `recorded` results whose block is `wanted`.
    """
    inputs = list(leaves((*args, *kwargs.values())))
    for x in inputs:
        if _as_kept(graph, x) is None:
            settle(graph, graph.find(x))
    count = len(graph.contents)
    result = lower(*map_leaves(lambda x: _as_kept(graph, x), (args, kwargs)))
    taken: set[Contents] = set()
    results = {}
    for x, model in result_pairs(result, recorded):
        if model.block not in wanted:
            continue
        if x is None or 0 in model.shape:  # Torch has a result that means nothing.
            x = graph.compute(model.shape, lift(0, model.dtype))
        if (x.shape, x.dtype, 0) != (model.shape, model.dtype, model.offset):
            raise UnsupportedOperationError("A rule's result is not torch's.")
        if graph.find(x).number < count or graph.find(x) in taken or x.storage_offset():
            x = graph.copy(x)  # A decomposition may return its input, where torch gives new memory.
        results[model.block] = x = _seen_with(graph, x, model.strides)
        taken.add(graph.find(x))
    return results


def settle(graph: Graph, contents: Contents) -> None:
    """Moves the elements to where the step believes that they are."""
    if order := contents.order:
        x = torch.empty(0, dtype=order.dtype, device="cpu")
        x.set_(contents.storage, 0, order.sizes, order.strides)
        contents.buffer, contents.order = graph.find(graph.copy(x)).buffer, None


def _seen_with(graph: Graph, x: Tensor, strides: Sequence[int]) -> Tensor:
    slowest_first = sorted((axis for axis in range(x.ndim) if x.shape[axis] > 1), key=lambda a: -strides[a])
    if x.numel() and any(x.stride(axis) != strides[axis] for axis in slowest_first):
        if [strides[a] for a in slowest_first] != contiguous_strides([x.shape[a] for a in slowest_first]):
            raise UnsupportedOperationError("Torch's result has gaps.")
        if graph.find(x).constant or x.nbytes != x.untyped_storage().nbytes():
            x = graph.copy(x)
        order = Order(x.dtype, [], [])
        for axis in slowest_first:
            size, stride = x.shape[axis], x.stride(axis)
            if order.sizes and order.strides[-1] == size * stride:
                size *= order.sizes.pop()
                order.strides.pop()
            order.sizes.append(size)
            order.strides.append(stride)
        graph.find(x).order = order
    return x


def _as_kept(graph: Graph, x: Tensor) -> Tensor | None:
    """The view that has the elements of `x` in its buffer, if strides can express it."""
    order = graph.find(x).order
    if order is None or not x.numel():
        return x
    seen = Index.combine(int(x.storage_offset()), zip(axes(x.shape), x.stride(), strict=True))
    coordinates = split_index(seen, x.shape, order.sizes)
    if coordinates is None or x.itemsize != order.dtype.itemsize:
        return None
    at = Index.combine(0, zip(coordinates, order.strides, strict=True))
    strides, following = [], 1
    for axis, size in reversed(list(enumerate(x.shape))):
        strides.append(at.stride(axis) if size > 1 else following)
        following = strides[-1] * size
    return x.as_strided(x.shape, strides[::-1], at.offset)
