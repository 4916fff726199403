"""An optimiser. All of a network's weights are one flat vector, which it changes in place."""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor

from rlkit.parts import Context, OptimizerSpec


class AdagradOptimizer:
    def __init__(self, context: Context, weights: Tensor, eps: float) -> None:
        self._weights, self._eps = weights, eps
        # A tensor from the context is saved and restored with the agent.
        self._squares = context.zeros("squares", len(weights))

    def step(self, gradient: Tensor, learning_rate: Tensor) -> None:
        self._squares.add_(gradient * gradient)
        self._weights.sub_(learning_rate * gradient / (self._squares.sqrt() + self._eps))


class Adagrad(OptimizerSpec):
    """The gradient over the root of its summed squares."""

    kind: Literal["example.adagrad"] = "example.adagrad"
    eps: PositiveFloat = 1e-6

    def build(self, context: Context, weights: Tensor) -> AdagradOptimizer:
        return AdagradOptimizer(context, weights, self.eps)
