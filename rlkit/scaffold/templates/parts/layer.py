"""A fully connected layer, which takes the place of each `nn.Linear` of a network."""

from typing import Literal

import torch
from torch import Tensor, nn

from rlkit.parts import Context, LayerSpec


class NormalizedLinear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.direction = nn.Parameter(torch.randn(inputs, outputs) / inputs**0.5)
        self.length = nn.Parameter(torch.full((outputs,), 0.5))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        scale = self.length * (self.direction.square().sum(0) + 1e-8).rsqrt()
        return features @ self.direction * scale + self.bias


class Normalized(LayerSpec):
    """Each unit's weights are a direction times a length."""

    kind: Literal["example.normalized"] = "example.normalized"

    def build(self, context: Context, inputs: int, outputs: int) -> nn.Module:
        return NormalizedLinear(inputs, outputs)
