"""A network's trainable weights as one flat vector, so that an optimiser or a sync is one operation."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

_flat: WeakKeyDictionary[nn.Module, Tensor] = WeakKeyDictionary()


def trainable(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def flat_weights(network: nn.Module) -> Tensor:
    """The vector of which every trainable parameter is a view. The first call moves them into it."""
    if network not in _flat:
        parameters = trainable(network)
        flat = _flat[network] = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
        for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            parameter.data = part.view(parameter.shape)
    return _flat[network]


@contextmanager
def in_training(network: nn.Module) -> Iterator[None]:
    """Dropout and batch statistics apply to the pass that is differentiated, and to no other."""
    network.train()
    try:
        with torch.enable_grad():
            yield
    finally:
        network.eval()
