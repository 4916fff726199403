"""A value model: what a network's outputs mean, and how wrong they are."""

import math
from typing import Literal

import torch
from torch import Tensor

from rlkit.parts import Atoms, Loss, ValueSpec


class LogCosh(ValueSpec):
    """One output for each action, with the loss `log cosh(error)`. Override `outputs` to have more."""

    kind: Literal["example.log-cosh"] = "example.log-cosh"

    def atoms(self, raw: Tensor) -> Atoms:
        return Atoms(values=raw, probs=torch.ones_like(raw))

    def loss(self, raw: Tensor, target: Atoms) -> Loss:
        error = (raw[:, 0] - target.mean()).abs()
        # cosh itself would overflow.
        return Loss(loss=error + torch.log1p(torch.exp(-2 * error)) - math.log(2), error=error)
