"""Torch's own random operations, restated as draws from a `Stream`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlkit.core.random import Stream


def _uniform(stream: Stream, size: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return stream.uniform(*size, dtype=dtype or torch.float32)


def _normal(stream: Stream, size: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return stream.normal(*size).to(dtype or torch.float32)


def _integers(stream: Stream, *args: Any, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    low, high, size = args[0] if len(args) == 3 else 0, args[-2], args[-1]
    return (stream.integers(high - low, *size) + low).to(dtype or torch.int64)


def _like(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def like(stream: Stream, x: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
        out = torch.empty_like(x, dtype=dtype, memory_format=options.get("memory_format"))
        return out.copy_(draw(stream, *args, x.shape, dtype=out.dtype))

    return like


def _gaussian(stream: Stream, mean: Any, std: Any = 1.0, size: Any = None, **options: Any) -> Tensor:
    if size is None:
        size = torch.broadcast_tensors(*(x for x in (mean, std) if isinstance(x, Tensor)))[0].shape
    return _normal(stream, size, **options) * std + mean


def _bernoulli(stream: Stream, x: Tensor, p: Tensor | float | None = None) -> Tensor:
    return (stream.uniform(*x.shape) < (x if p is None else p)).to(x.dtype)


def _dropout(stream: Stream, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = stream.uniform(*x.shape) < 1 - p
    return x * kept * (1 / (1 - p) if p < 1 else 0.0), kept


def _multinomial(stream: Stream, weights: Tensor, count: int, replacement: bool = False) -> Tensor:
    if replacement:
        rows = weights.reshape(-1, weights.shape[-1]).repeat_interleave(count, 0)
        return stream.choice(rows).reshape(*weights.shape[:-1], count)
    # The winners of an exponential race are a sample without replacement.
    return (weights / -stream.uniform(*weights.shape).log()).topk(count).indices


def _permutation(stream: Stream, n: int, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return stream.uniform(n, dtype=torch.float64).argsort().to(dtype or torch.int64)


def _cauchy(stream: Stream, x: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    return x.copy_(median + sigma * torch.tan(math.pi * (stream.uniform(*x.shape) - 0.5)))


_DRAWS: dict[str, Callable[..., Any]] = {
    "rand": _uniform,
    "randn": _normal,
    "randint": _integers,
    "rand_like": _like(_uniform),
    "randn_like": _like(_normal),
    "randint_like": _like(_integers),
    "randperm": _permutation,
    "normal": _gaussian,
    "bernoulli": _bernoulli,
    "native_dropout": _dropout,
    "multinomial": _multinomial,
    "cauchy_": _cauchy,
    "bernoulli_": lambda stream, x, p=0.5: x.copy_(_bernoulli(stream, x, p)),
    "normal_": lambda stream, x, mean=0.0, std=1.0: x.copy_(_gaussian(stream, mean, std, x.shape)),
    "uniform_": lambda stream, x, low=0.0, high=1.0: x.copy_(
        _uniform(stream, x.shape, x.dtype) * (high - low) + low
    ),
    "exponential_": lambda stream, x, rate=1.0: x.copy_(_uniform(stream, x.shape, x.dtype).log() / -rate),
}


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def can_draw(op: Any) -> bool:
    return op.overloadpacket.__name__ in _DRAWS


def needs_seed(op: Any, args: Sequence[Any]) -> bool:
    """Whether an operation that cannot be restated takes a generator, which the stream can then seed."""
    return is_random(op) and any(one.name == "generator" for one in op._schema.arguments[len(args) :])


def new_seed(stream: Stream) -> Tensor:
    return stream.integers(2**52)


def seeded(kwargs: dict[str, Any]) -> dict[str, Any]:
    """`kwargs`, with a generator where they have a `new_seed` for one."""
    if not isinstance(seed := kwargs.get("generator"), Tensor):
        return kwargs
    return {**kwargs, "generator": torch.Generator(seed.device).manual_seed(int(seed))}


def draw(stream: Stream, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a random operation for which `can_draw` holds."""
    options = {name: value for name, value in kwargs.items() if name not in ("generator", "out")}
    result = _DRAWS[op.overloadpacket.__name__](stream, *args, **options)
    if "out" in kwargs:
        return kwargs["out"].copy_(result)
    return result.to(kwargs["device"]) if kwargs.get("device") else result
