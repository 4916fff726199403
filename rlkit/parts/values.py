"""The scalar value model."""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from rlkit.core.data import Atoms, Loss
from rlkit.specs.slots import ValueSpec


def huber(error: Tensor, delta: float) -> Tensor:
    """`error ** 2 / 2` up to `|error| = delta`, and a straight line beyond."""
    # The slope is the clipped error itself, so holding it fixed gives the gradient in one product.
    slope = error.detach().clamp(-delta, delta)
    return slope * (error - 0.5 * slope)


class Scalar(ValueSpec):
    """One output for each action: its expected return."""

    kind: Literal["scalar"] = "scalar"
    criterion: Literal["mse", "huber"] = "mse"
    """`mse` is half the squared TD error, so that its gradient is the error; `huber` clips that gradient."""
    delta: PositiveFloat = 1.0
    """Where the Huber loss turns linear."""

    def atoms(self, raw: Tensor) -> Atoms:
        return Atoms(raw, torch.ones_like(raw))

    def loss(self, raw: Tensor, target: Atoms) -> Loss:
        error = raw[:, 0] - target.mean()
        return Loss(
            huber(error, self.delta) if self.criterion == "huber" else 0.5 * error * error, error.abs()
        )
