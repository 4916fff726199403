"""A network's trainable weights as one flat vector, so that an optimiser or a sync is one operation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from rlkit.core.errors import SpecError


@dataclass(frozen=True)
class Flat:
    vector: Tensor
    parameters: dict[str, nn.Parameter]
    """By name, in the vector's order."""
    shapes: list[torch.Size]

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Each parameter's part of a vector that is laid out like this one."""
        parts = vector.split([shape.numel() for shape in self.shapes]) if self.shapes else ()
        named = zip(self.parameters, parts, self.shapes, strict=True)
        return {name: part.view(shape) for name, part, shape in named}


_flat: WeakKeyDictionary[nn.Module, Flat] = WeakKeyDictionary()


def trainable(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def require_trainable(network: nn.Module) -> None:
    for name, weight in network.named_parameters():
        if weight.requires_grad and weight.dtype != torch.float32:
            raise SpecError(f"the weights {name} are {weight.dtype}, but only float32 ones can be trained")


def flatten(network: nn.Module, names: Iterable[str] | None = None) -> Flat:
    """Move the named parameters, by default the trainable ones, into a new vector."""
    if names is None:
        require_trainable(network)
        names = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
    every = dict(network.named_parameters())
    parameters = {name: every[name] for name in names}
    pieces = [parameter.detach().reshape(-1) for parameter in parameters.values()]
    device = next(network.parameters(), torch.empty(0)).device
    vector = torch.cat([torch.empty(0, device=device), *pieces])
    flat = _flat[network] = Flat(vector, parameters, [one.shape for one in parameters.values()])
    for name, part in flat.split(flat.vector).items():
        parameters[name].data = part
    return flat


def flat_of(network: nn.Module) -> Flat:
    return _flat.get(network) or flatten(network)


def flat_weights(network: nn.Module) -> Tensor:
    """The vector of which every trainable parameter is a view. The first call moves them into it."""
    return flat_of(network).vector


@contextmanager
def in_training(network: nn.Module) -> Iterator[None]:
    """Dropout and batch statistics apply to the pass that is differentiated, and to no other."""
    network.train()
    try:
        with torch.enable_grad():
            yield
    finally:
        network.eval()
