import math

import gymnasium
import pytest
import torch

from rlkit.parts import Context
from rlkit.testing import strategies
from rlkit_rainbow import Noisy

LAYOUT = strategies.layout_of(gymnasium.spaces.Discrete(2), 2)


def layer_and_stream(inputs, outputs):
    context = Context(LAYOUT)
    return context.build("layer", Noisy(), inputs, outputs), context.ledger.streams[0]


@torch.no_grad()
def test_each_pass_has_fresh_factorised_gaussian_noise():
    (layer, _), (_, twin) = layer_and_stream(3, 2), layer_and_stream(3, 2)
    layer.weight_sigma.copy_(torch.tensor([[1, 2, 3], [4, 5, 6]]))
    layer.bias_sigma.copy_(torch.tensor([7, 8]))
    features = [0.5, -1.0, 2.0]
    for _ in range(2):
        noise = [math.copysign(abs(x) ** 0.5, x) for x in twin.normal(5).tolist()]
        expected = [
            (layer.mean.bias[j] + layer.bias_sigma[j] * noise[j]).item()
            + sum(
                (layer.mean.weight[j, i] + layer.weight_sigma[j, i] * noise[j] * noise[2 + i]).item() * x
                for i, x in enumerate(features)
            )
            for j in range(2)
        ]
        assert layer(torch.tensor([features]))[0].tolist() == pytest.approx(expected, abs=1e-5)


def test_a_deterministic_pass_has_no_noise():
    layer, stream = layer_and_stream(3, 2)
    stream.deterministic = True
    torch.testing.assert_close(layer(torch.eye(3)), layer.mean.weight.T + layer.mean.bias)


def test_weights_start_as_in_the_paper():
    layer, _ = layer_and_stream(16, 100)
    assert 0.24 < layer.mean.weight.abs().max() <= 1 / 4
    assert {*layer.weight_sigma.flatten().tolist(), *layer.bias_sigma.tolist()} == {0.5 / 4}
