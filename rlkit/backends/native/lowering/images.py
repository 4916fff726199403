"""Convolutions and pooling, on the windows of an image."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.native.expr import identity
from rlkit.backends.native.graph import Graph
from rlkit.backends.native.lowering.products import contract
from rlkit.core.errors import UnsupportedOperationError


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
    return contract(graph, windows, weight, 1 + space).flatten(1, 2)


def _geometry(weight: Tensor, *options: Any) -> tuple[Any, ...]:
    """Stride, padding and dilation, each for every axis, and the number of groups."""
    per_axis = [list(values) * ((weight.ndim - 2) // len(values)) for values in options[:3]]
    return *per_axis, options[5]


def _convolved(graph: Graph, x: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    stride, padding, dilation, groups = geometry
    return _correlate(graph, _windows(_pad(x, padding), weight.shape[2:], stride, dilation), weight, groups)


def _convolution(graph: Graph, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    geometry, is_transposed = _geometry(weight, *options), options[3]
    if is_transposed:
        extras = options[4] * (x.ndim - 2)
        axes = zip(x.shape[2:], weight.shape[2:], *geometry[:3], extras, strict=False)
        sizes = [
            (n - 1) * step - 2 * margin + (k - 1) * gap + 1 + extra for n, k, step, margin, gap, extra in axes
        ]
        out = _image_gradient(graph, x, weight, sizes, *geometry)
    else:
        out = _convolved(graph, x, weight, *geometry)
    return out if bias is None else out + bias.view(-1, *[1] * (x.ndim - 2))


def _image_gradient(
    graph: Graph, grad: Tensor, weight: Tensor, sizes: Sequence[int], *geometry: Any
) -> Tensor:
    """Pixels that are a stride apart meet the same taps of the kernel.

    So each place within a stride is one more channel of a plain correlation with those taps, mirrored.
    """
    stride, padding, dilation, groups = geometry
    space, pad = len(stride), torch.nn.functional.pad
    if max(stride) > 1 and max(dilation) > 1:  # The gaps become taps of zero.
        reaches = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilation, strict=True)]
        spread = weight.new_zeros(*weight.shape[:2], *reaches)
        spread[:, :, *(slice(None, None, gap) for gap in dilation)] = weight
        weight, dilation = spread, [1] * space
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


def _weight_gradient(graph: Graph, grad: Tensor, x: Tensor, kernel: Sequence[int], *geometry: Any) -> Tensor:
    (stride, padding, dilation, groups), space = geometry, len(kernel)
    windows = _windows(_pad(x, padding), kernel, stride, dilation)[:, :, *map(slice, grad.shape[2:])]
    # Both as [G, O, C, *kernel, B, *positions].
    windows = windows.unflatten(1, (groups, 1, -1))
    windows = windows.permute(1, 2, 3, *range(4 + space, 4 + 2 * space), 0, *range(4, 4 + space))
    grad_by_group = grad.transpose(0, 1).unflatten(0, (groups, -1, *[1] * (1 + space)))
    return contract(graph, windows, grad_by_group, 1 + space).flatten(0, 1)


def _convolution_backward(
    graph: Graph, grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *options: Any
) -> tuple[Tensor | None, ...]:
    geometry, is_transposed, wanted = _geometry(weight, *options), options[3], options[6]
    grads: list[Tensor | None] = [None] * 3
    if wanted[0] and is_transposed:
        grads[0] = _convolved(graph, grad, weight, *geometry)[:, :, *map(slice, x.shape[2:])]
    elif wanted[0]:
        grads[0] = _image_gradient(graph, grad, weight, x.shape[2:], *geometry)
    if wanted[1]:
        small, large = (x, grad) if is_transposed else (grad, x)
        grads[1] = _weight_gradient(graph, small, large, weight.shape[2:], *geometry)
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
    "avg_pool2d": lambda graph, *args: _pooling_windows(*args).mean([-2, -1]),
    "avg_pool2d_backward": _average_pool_backward,
    "max_pool2d_with_indices": _max_pool,
    "max_pool2d_with_indices_backward": _max_pool_backward,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}
