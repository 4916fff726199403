"""Normalisations, softmaxes, attention and losses, in terms of simpler operations.

Torch's own decompositions serve where there is no rule, but those import sympy and are slow to trace.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlkit.core.errors import UnsupportedOperationError

_MEAN, _SUM = 1, 2
_LONGEST_ATTENTION = 256


def _softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(dim, keepdim=True)


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    if list(x.shape[-len(shape) :]) != list(shape):
        raise ValueError(f"a LayerNorm over {list(shape)} got the shape {list(x.shape)}")
    variance, mean = torch.var_mean(x, list(range(-len(shape), 0)), correction=0, keepdim=True)
    scale = (variance + eps).rsqrt()
    out = (x - mean) * scale
    out = out if weight is None else out * weight
    return out if bias is None else out + bias, mean, scale


def _layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    dims = list(range(-len(shape), 0))
    unit = (x - mean) * scale
    inner = grad if weight is None else grad * weight
    grads = (
        (inner - inner.mean(dims, keepdim=True) - unit * (inner * unit).mean(dims, keepdim=True)) * scale,
        (grad * unit).reshape(-1, *shape).sum(0),
        grad.reshape(-1, *shape).sum(0),
    )
    return tuple(value if want else None for value, want in zip(grads, wanted, strict=True))


def _embedding_backward(grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool) -> Tensor:
    indices, grad = indices.flatten(), grad.reshape(-1, grad.shape[-1])
    if by_frequency:
        grad = grad / grad.new_zeros(rows).index_add_(0, indices, grad.new_ones(len(grad)))[indices, None]
    grad = grad.masked_fill((indices == padding).unsqueeze(1), 0)
    return grad.new_zeros(rows, grad.shape[1]).index_add_(0, indices, grad)


def _scores(q: Tensor, k: Tensor, is_causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    if k.shape[-2] > _LONGEST_ATTENTION or q.shape[:-2] != k.shape[:-2]:
        raise UnsupportedOperationError("Torch's own attention never holds all the scores at once.")
    scores = q @ k.mT * scale
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    return scores if mask is None else scores + mask


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor]:
    scores = _scores(q, k, is_causal, attn_mask, q.shape[-1] ** -0.5 if scale is None else scale)
    top = scores.amax(-1, keepdim=True).nan_to_num(torch.nan, torch.inf, 0.0)  # A row may be masked whole.
    weights = (scores - top).exp()
    total = weights.sum(-1, keepdim=True).clamp(min=1)
    return (weights / total) @ v, (top + total.log()).squeeze(-1)


def _attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    total: Tensor,
    dropout: float,
    is_causal: bool,
    attn_mask: Any = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor, Tensor]:
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    weights = (_scores(q, k, is_causal, attn_mask, scale) - total[..., None]).exp()
    slopes = weights * (grad @ v.mT - (grad * out).sum(-1, keepdim=True)) * scale
    return slopes @ k, slopes.mT @ q, weights.mT @ grad


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


def _spread(grad: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    return slopes * (grad / slopes.numel() if reduction == _MEAN else grad)


def _huber(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    error = (x - target).abs()
    return _reduced(torch.where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)), reduction)


def _huber_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _spread(grad, (x - target).clamp(-delta, delta), reduction)


def _smooth_l1(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    return _huber(x, target, reduction, beta) / beta if beta else _reduced((x - target).abs(), reduction)


_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "_softmax_backward_data": lambda grad, y, dim, _: y * (grad - (grad * y).sum(dim, keepdim=True)),
    "_log_softmax_backward_data": lambda grad, y, dim, _: grad - y.exp() * grad.sum(dim, keepdim=True),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "embedding_dense_backward": _embedding_backward,
    "mse_loss": lambda x, target, reduction=_MEAN: _reduced((x - target).square(), reduction),
    "mse_loss_backward": lambda grad, x, target, reduction: _spread(grad, 2 * (x - target), reduction),
    "huber_loss": _huber,
    "huber_loss_backward": _huber_backward,
    "smooth_l1_loss": _smooth_l1,
    "smooth_l1_loss_backward": lambda *args: _huber_backward(*args) / args[-1],
}


def _rule(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    return lambda graph, *args, **kwargs: decomposition(*args, **kwargs)


RULES = {name: _rule(decomposition) for name, decomposition in _DECOMPOSITIONS.items()}
