"""Matrix products and convolutions, as sums of products of two strided views."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.native import target
from rlkit.backends.native.expr import axes, identity
from rlkit.backends.native.graph import Graph
from rlkit.backends.native.loop import Reduction
from rlkit.backends.native.lowering.shortcuts import sparse_product
from rlkit.core.errors import UnsupportedOperationError

_CACHE_BYTES = 2**20
_SHORTEST_SUM = 256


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


def _contract(graph: Graph, a: Tensor, b: Tensor, summed: int) -> Tensor:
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
    if axis is not None:
        a, b = (_packed(graph, x, axis).movedim(axis, rank - 1) for x in (a, b))
    body = graph.read(a, axes(a.shape)) * graph.read(b, axes(a.shape))
    out = graph.reduce(a.shape, Reduction("sum", summed, body), pinned=True)
    return out if axis is None else out.movedim(-1, axis).contiguous()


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
    return _contract(graph, a.unsqueeze(-2), b.transpose(-1, -2).unsqueeze(-3), 1)


def _addmm(graph: Graph, x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = _mm(graph, a, b)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product.add(x.expand(product.shape), alpha=beta)


def _windows(x: Tensor, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Tensor:
    """[B, C, *space] as [B, C, *positions, *kernel]."""
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True)):
        x = x.unfold(2 + axis, (size - 1) * gap + 1, step)[..., ::gap]
    return x


def _pad(x: Tensor, padding: Sequence[int]) -> Tensor:
    return torch.nn.functional.pad(x, [p for p in reversed(padding) for _ in range(2)]) if any(padding) else x


def _correlate(graph: Graph, windows: Tensor, weight: Tensor, groups: int) -> Tensor:
    """Windows [B, G C, *positions, *kernel] and weight [G O, C, *kernel] give [B, G O, *positions]."""
    space = weight.ndim - 2
    if windows.shape[1] != groups * weight.shape[1]:
        raise ValueError(f"a convolution of {groups * weight.shape[1]} channels got {windows.shape[1]}")
    windows = windows.unflatten(1, (groups, 1, -1)).movedim(3, 3 + space)
    weight = weight.unflatten(0, (groups, -1, *[1] * space))
    return _contract(graph, windows, weight, 1 + space).flatten(1, 2)


def _convolution(graph: Graph, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, groups = _geometry(weight, *options)
    windows = _windows(_pad(x, padding), weight.shape[2:], stride, dilation)
    out = _correlate(graph, windows, weight, groups)
    return out if bias is None else out + bias.view(-1, *[1] * len(stride))


def _geometry(weight: Tensor, *options: Any) -> tuple[Any, ...]:
    """Stride, padding and dilation, each for every axis, and the number of groups."""
    if options[3]:
        raise UnsupportedOperationError("There is no rule for a transposed convolution.")
    per_axis = [list(values) * ((weight.ndim - 2) // len(values)) for values in options[:3]]
    return *per_axis, options[5]


def _image_gradient(
    graph: Graph, grad: Tensor, weight: Tensor, sizes: Sequence[int], *geometry: Any
) -> Tensor:
    """Pixels that are a stride apart meet the same taps of the kernel.

    So each place within a stride is one more channel of a plain correlation with those taps, mirrored.
    """
    stride, padding, dilation, groups = geometry
    if any(step > 1 and gap > 1 for step, gap in zip(stride, dilation, strict=True)):
        raise UnsupportedOperationError("There is no rule for a convolution with strides and dilation.")
    space, pad = len(stride), torch.nn.functional.pad
    kernel_edges: list[int] = []
    edges: list[int] = []
    taps, crop = [], []
    for n, outputs, size, step, margin, gap in zip(
        sizes, grad.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True
    ):
        taps.append(-(-size // step))
        kernel_edges[:0] = 0, -size % step
        edges[:0] = (taps[-1] - 1) * gap - margin // step, -(-(margin + n) // step) - outputs
        crop.append(slice(margin % step, margin % step + n))
    # [G, O, C, tap, place, ...] as [G C *places, O, *taps].
    split = pad(weight, kernel_edges).reshape(
        groups, -1, weight.shape[1], *itertools.chain(*zip(taps, stride, strict=True))
    )
    split = split.permute(0, 2, *range(4, split.ndim, 2), 1, *range(3, split.ndim, 2))
    mirrored = split.flip(list(range(-space, 0))).flatten(0, 1 + space)
    out = _correlate(graph, _windows(pad(grad, edges), taps, [1] * space, dilation), mirrored, groups)
    interleaved = itertools.chain(*((2 + space + axis, 2 + axis) for axis in range(space)))
    image = out.unflatten(1, (-1, *stride)).permute(0, 1, *interleaved)
    for axis in range(space):
        image = image.flatten(2 + axis, 3 + axis)
    return image[:, :, *crop]


def _convolution_backward(
    graph: Graph, grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *options: Any
) -> tuple[Tensor | None, ...]:
    stride, padding, dilation, groups = _geometry(weight, *options)
    kernel, space, wanted = weight.shape[2:], len(stride), options[6]
    grads: list[Tensor | None] = [None] * 3
    if wanted[0]:
        grads[0] = _image_gradient(graph, grad, weight, x.shape[2:], stride, padding, dilation, groups)
    if wanted[1]:
        # Both as [G, O, C, *kernel, B, *positions].
        windows = _windows(_pad(x, padding), kernel, stride, dilation).unflatten(1, (groups, 1, -1))
        windows = windows.permute(1, 2, 3, *range(4 + space, 4 + 2 * space), 0, *range(4, 4 + space))
        grad_by_group = grad.transpose(0, 1).unflatten(0, (groups, -1, *[1] * (1 + space)))
        grads[1] = _contract(graph, windows, grad_by_group, 1 + space).flatten(0, 1)
    if wanted[2]:
        grads[2] = grad.sum([0, *range(2, grad.ndim)])
    return tuple(grads)


def _pooling_windows(
    x: Tensor, kernel: list[int], stride: Any = (), padding: Sequence[int] = (0,), *options: Any
) -> Tensor:
    if any(padding) or list(options) != [False, True, None][: len(options)]:
        raise UnsupportedOperationError(
            "The numba backend can lower aten.avg_pool2d only with a kernel size and a stride."
        )
    kernel, stride = (kernel * 2)[:2], ((stride or kernel) * 2)[:2]
    return x.unfold(-2, kernel[0], stride[0]).unfold(-2, kernel[1], stride[1])


def _average_pool_backward(graph: Graph, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    out = x.new_zeros(x.shape)
    windows = _pooling_windows(out, *options)
    share = grad / math.prod(windows.shape[-2:])
    for row, column in itertools.product(*map(range, windows.shape[-2:])):
        windows[..., row, column].add_(share)
    return out


def _max_pool(
    graph: Graph,
    x: Tensor,
    kernel: list[int],
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    kernel, stride, padding, dilation = ((v * 2)[:2] for v in (kernel, stride or kernel, padding, dilation))
    edges: list[int] = []
    for n, size, step, pad, gap in zip(x.shape[-2:], kernel, stride, padding, dilation, strict=True):
        reach = (size - 1) * gap + 1
        last = (n + 2 * pad - reach + (step - 1) * ceil_mode) // step * step
        last -= step * (last >= n + pad)  # No window starts beyond the image.
        edges[:0] = pad, max(0, last + reach - n - pad)

    def windows(image: Tensor, outside: float) -> Tensor:
        image = torch.nn.functional.pad(image, edges, value=outside) if any(edges) else image
        return _windows(image.reshape(-1, 1, *image.shape[-2:]), kernel, stride, dilation)[:, 0]

    area, least = math.prod(x.shape[-2:]), identity("amax", x.dtype)
    values, places = windows(x, least), windows(torch.arange(area).view(x.shape[-2:]), area)
    best, index = x.new_full(values.shape[:3], least), places.amin((-2, -1))
    for row, column in itertools.product(*map(range, kernel)):
        value = values[..., row, column]
        wins = (value > best) | value.isnan()
        best, index = torch.where(wins, value, best), torch.where(wins, places[..., row, column], index)
    shape = *x.shape[:-2], *best.shape[-2:]
    return best.view(shape), index.view(shape)


def _max_pool_backward(graph: Graph, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    out = x.new_zeros(x.shape)
    out.flatten(-2).scatter_add_(-1, options[-1].flatten(-2), grad.flatten(-2))
    return out


RULES: dict[str, Callable[..., Any]] = {
    "mm": _mm,
    "bmm": _mm,
    "addmm": _addmm,
    "baddbmm": _addmm,
    "mv": lambda graph, a, b: _mm(graph, a, b.unsqueeze(1)).squeeze(1),
    "dot": lambda graph, a, b: _mm(graph, a.unsqueeze(0), b.unsqueeze(1)).view(()),
    "avg_pool2d": lambda graph, *args: _pooling_windows(*args).mean([-2, -1]),
    "avg_pool2d_backward": _average_pool_backward,
    "max_pool2d_with_indices": _max_pool,
    "max_pool2d_with_indices_backward": _max_pool_backward,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}
