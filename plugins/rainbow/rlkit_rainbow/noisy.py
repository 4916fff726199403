"""Layers that explore through learned noise on their weights (Fortunato et al., 2018)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from rlkit.parts import Context, LayerSpec


class Noisy(LayerSpec):
    """A linear layer with factorised Gaussian noise: fresh at each pass, and none when deterministic."""

    kind: Literal["rainbow.noisy"] = "rainbow.noisy"
    sigma: NonNegativeFloat = 0.5
    """The noise's first scale, before it is divided by the square root of the number of inputs."""

    def build(self, context: Context, inputs: int, outputs: int) -> nn.Module:
        return NoisyLinear(context, inputs, outputs, self.sigma)


class NoisyLinear(nn.Module):
    """`(W + sigma_W * outer(f(a), f(b))) x + bias + sigma_b * f(a)`, with `f(x) = sign(x) sqrt |x|`."""

    def __init__(self, context: Context, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__()
        context.reserve_weights(inputs * outputs, "Use narrower layers.")  # The network claims the means.
        self.mean = nn.Linear(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / inputs**0.5))
        self._stream = context.stream()

    def forward(self, features: Tensor) -> Tensor:
        if self._stream.deterministic:
            return self.mean(features)
        sizes = list(self.weight_sigma.shape)
        noise = self._stream.normal(sum(sizes))
        of_outputs, of_inputs = (noise.sign() * noise.abs().sqrt()).split(sizes)
        weight = self.mean.weight + self.weight_sigma * (of_outputs[:, None] * of_inputs)
        return nn.functional.linear(features, weight, self.mean.bias + self.bias_sigma * of_outputs)
