"""Gives each result the strides that torch would, since they decide whether a `reshape` of it is a view.

Only the step sees those strides. The loops keep the order that their rule chose, and each view is translated
to it. If a view cannot be, the elements are moved to torch's order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.native.expr import Index, axes
from rlkit.backends.native.graph import Contents, Graph, Order
from rlkit.backends.native.loop import contiguous_strides, split_index
from rlkit.backends.tracing import map_tensors, tensors_in
from rlkit.core.errors import UnsupportedOperationError

_LARGE_BYTES = 2**20


def with_torchs_strides(
    graph: Graph, op: Any, args: Any, kwargs: dict[str, Any], lower: Callable[..., Any]
) -> Any:
    """`lower(args, kwargs)`, which sees tensors as the loops keep them, for a step, which does not."""
    inputs = list(tensors_in((*args, *kwargs.values())))
    for x in inputs:
        if _as_kept(graph, x) is None:
            settle(graph, graph.find(x))
    kept = {id(x): _as_kept(graph, x) for x in inputs}
    count = len(graph.contents)
    result = lower(*map_tensors(lambda x: kept[id(x)], (args, kwargs)))
    written = {id(kept[id(x)]): x for x in inputs} if op._schema.is_mutable else {}
    results = list(tensors_in([result]))
    has_a_choice = any(x.ndim > 1 and x.numel() and id(x) not in written for x in results)
    models = _eager_results(graph, op, args, kwargs, result) if has_a_choice else {}
    taken: set[Contents] = set()

    def present(x: Tensor) -> Tensor:
        if id(x) in written:
            return written[id(x)]
        strides = models[id(x)].stride() if id(x) in models else contiguous_strides(x.shape)
        if graph.find(x).number < count or graph.find(x) in taken:
            x = graph.copy(x)  # A decomposition may return its input, where torch gives new memory.
        taken.add(graph.find(x))
        return _seen_with(graph, x, strides, op)

    return map_tensors(present, result)


def settle(graph: Graph, contents: Contents) -> None:
    """Moves the elements to where the step believes that they are."""
    if order := contents.order:
        x = torch.empty(0, dtype=order.dtype, device="cpu")
        x.set_(contents.storage, 0, order.sizes, order.strides)
        contents.buffer, contents.order = graph.find(graph.copy(x)).buffer, None


def _seen_with(graph: Graph, x: Tensor, strides: Sequence[int], op: Any) -> Tensor:
    slowest_first = sorted((axis for axis in range(x.ndim) if x.shape[axis] > 1), key=lambda a: -strides[a])
    if x.numel() and any(x.stride(axis) != strides[axis] for axis in slowest_first):
        if [strides[a] for a in slowest_first] != contiguous_strides([x.shape[a] for a in slowest_first]):
            raise UnsupportedOperationError(f"The numba backend cannot lay out the result of {op}.")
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
    return x if x.stride() == tuple(strides) else x.as_strided(x.shape, strides)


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


def _eager_results(graph: Graph, op: Any, args: Any, kwargs: dict[str, Any], ours: Any) -> dict[int, Tensor]:
    """Torch's result for each of `ours`, by its id. No rule tells their strides as surely as a real run."""
    value = int(any(word in op.name() for word in ("div", "mod", "remainder")))  # Zero is always an index.

    def stand_in(x: Tensor) -> Tensor:
        span = 1 + sum(max(0, size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        if x is args[0] and span * x.itemsize > _LARGE_BYTES and graph.find(x).captured:
            return x  # Such as a replay that is indexed. An operation that writes to it has no new result.
        return torch.full([span], value, dtype=x.dtype, device="cpu").as_strided(x.shape, x.stride())

    theirs = op(*map_tensors(stand_in, args), **map_tensors(stand_in, kwargs))
    pairs = [(ours, theirs)] if isinstance(ours, Tensor) else zip(ours, theirs, strict=True)
    return {id(x): y for x, y in pairs if x is not None and y is not None and x.shape == y.shape}
