"""Optimisers of one flat vector, equal to `torch.optim`'s.

They are written out because torch's traceable forms divide by the learning rate, which gives NaN
when a schedule reaches zero, and count steps in float32, which stops at 2 ** 24.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from rlkit.core.context import Context
from rlkit.specs.slots import OptimizerSpec

Decay = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class _Optimizer:
    step: Callable[[Tensor, Tensor], None]


def _with_l2(gradient: Tensor, weights: Tensor, strength: float) -> Tensor:
    return gradient + strength * weights if strength else gradient


def _with_momentum(context: Context, weights: Tensor, momentum: float) -> Callable[[Tensor], Tensor]:
    if not momentum:
        return lambda direction: direction
    velocity = context.zeros("velocity", len(weights))
    return lambda direction: velocity.copy_(momentum * velocity + direction)


class Adam(OptimizerSpec):
    """Kingma and Ba, 2015."""

    kind: Literal["adam"] = "adam"
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    """The decay of the first and second moments."""
    eps: PositiveFloat = 1e-8
    """Added to the denominator."""
    weight_decay: NonNegativeFloat = 0.0
    """The strength of an L2 penalty."""

    def _decay(self, weights: Tensor, gradient: Tensor, learning_rate: Tensor) -> Tensor:
        return _with_l2(gradient, weights, self.weight_decay)

    def build(self, context: Context, weights: Tensor) -> _Optimizer:
        mean, square = context.zeros("mean", len(weights)), context.zeros("square", len(weights))
        count = context.zeros("count", dtype=torch.float64)

        def step(gradient: Tensor, learning_rate: Tensor) -> None:
            gradient = self._decay(weights, gradient, learning_rate)
            count.add_(1)
            first, second = (1 - beta**count for beta in self.betas)
            rate, correction = (learning_rate / first).float(), second.rsqrt().float()
            mean.lerp_(gradient, 1 - self.betas[0])
            square.lerp_(gradient * gradient, 1 - self.betas[1])
            # In place, because on eager torch each temporary of a large network costs fresh pages.
            weights.sub_((rate * mean).div_(square.sqrt().mul_(correction).add_(self.eps)))

        return _Optimizer(step)


class AdamW(Adam):
    """Adam with the weight decay kept out of its moments (Loshchilov and Hutter, 2019)."""

    kind: Literal["adamw"] = "adamw"  # type: ignore[assignment]
    weight_decay: NonNegativeFloat = 0.01
    """The share of each weight lost in an update, for each unit of learning rate."""

    def _decay(self, weights: Tensor, gradient: Tensor, learning_rate: Tensor) -> Tensor:
        weights.mul_(1 - learning_rate * self.weight_decay)
        return gradient


class RmsProp(OptimizerSpec):
    """The gradient over its running root mean square."""

    kind: Literal["rmsprop"] = "rmsprop"
    alpha: Decay = 0.99
    """The decay of the mean square."""
    eps: PositiveFloat = 1e-8
    """Added to the denominator."""
    centered: bool = False
    """Whether to divide by the standard deviation instead."""
    momentum: Decay = 0.0
    """The decay of the velocity."""
    weight_decay: NonNegativeFloat = 0.0
    """The strength of an L2 penalty."""

    def build(self, context: Context, weights: Tensor) -> _Optimizer:
        square = context.zeros("square", len(weights))
        mean = context.zeros("mean", len(weights)) if self.centered else None
        accelerate = _with_momentum(context, weights, self.momentum)

        def step(gradient: Tensor, learning_rate: Tensor) -> None:
            gradient = _with_l2(gradient, weights, self.weight_decay)
            spread = square.lerp_(gradient * gradient, 1 - self.alpha)
            if mean is not None:
                spread = (spread - mean.lerp_(gradient, 1 - self.alpha).square()).clamp(min=0)
            weights.sub_(learning_rate * accelerate(gradient / (spread.sqrt() + self.eps)))

        return _Optimizer(step)


class Sgd(OptimizerSpec):
    """Plain gradient descent."""

    kind: Literal["sgd"] = "sgd"
    momentum: Decay = 0.0
    """The decay of the velocity."""
    weight_decay: NonNegativeFloat = 0.0
    """The strength of an L2 penalty."""

    def build(self, context: Context, weights: Tensor) -> _Optimizer:
        accelerate = _with_momentum(context, weights, self.momentum)

        def step(gradient: Tensor, learning_rate: Tensor) -> None:
            weights.sub_(learning_rate * accelerate(_with_l2(gradient, weights, self.weight_decay)))

        return _Optimizer(step)
