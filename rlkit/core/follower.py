"""Bringing all of a network's state over to a copy of it."""

from collections.abc import Iterator

from torch import Tensor, nn

from rlkit.core.attributes import Attributes, tensors_of
from rlkit.core.objects import is_foreign
from rlkit.core.weights import flat_of, flat_weights

_CHEAP_TO_COPY = 2**16


class Follower:
    """Makes `target`, a copy of the network `online`, follow it. A sync calls both methods."""

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        self._networks = target, online
        self._found: list[Attributes] = []
        self._ours, self._theirs = flat_weights(target), flat_weights(online)
        saved, trained = online.state_dict(), flat_of(online).parameters
        paths = (name.rpartition(".") for name, _ in online.named_buffers() if name in saved)
        self._statistics = [
            (target.get_submodule(path), online.get_submodule(path), name) for path, _, name in paths
        ]
        ours = dict(target.named_parameters())
        self._frozen = [(ours[name], one) for name, one in online.named_parameters() if name not in trained]
        self._has_attributes = any(is_foreign(type(module).__module__) for module in online.modules())
        self.has_rest = self._has_attributes or bool(self._frozen)
        """Whether `copy_rest` has anything to do."""

    def move(self, share: Tensor | float) -> None:
        """Traced. The trained weights go `share` of the way. Running statistics are averages already, so
        they are copied, like every other small tensor.
        """
        if isinstance(share, Tensor) or share != 1:
            self._ours.lerp_(self._theirs, share)
        else:
            self._ours.copy_(self._theirs)
        for target, online, name in self._statistics:
            getattr(target, name).copy_(getattr(online, name))
        for ours, theirs in self._untrained_tensors():
            if ours.shape == theirs.shape and ours.numel() <= _CHEAP_TO_COPY and ours.is_contiguous():
                ours.detach().copy_(theirs.detach())

    def copy_rest(self) -> None:
        """Plain Python, and slow. Copies all that is not trained: large tensors and Python values too."""
        for ours, theirs in self._frozen:
            ours.detach().copy_(theirs.detach())
        if self._has_attributes:
            target, online = self._attributes()
            target.load_state_dict(online.state_dict(unless={}), self._ours.device)

    def _attributes(self) -> list[Attributes]:
        if not (self._found and all(side.is_current() for side in self._found)):
            self._found = list(map(_attributes_of, self._networks))
        return self._found

    def _untrained_tensors(self) -> Iterator[tuple[Tensor, Tensor]]:
        yield from self._frozen
        if self._has_attributes:
            ours, theirs = (side.values() for side in self._attributes())
            for path, value in theirs.items():
                yield from zip(tensors_of(ours.get(path)), tensors_of(value), strict=False)


def copy_attributes(source: nn.Module, destination: nn.Module) -> None:
    state = _attributes_of(source).state_dict(unless={})
    _attributes_of(destination).load_state_dict(state, next(destination.parameters()).device)


def _attributes_of(network: nn.Module) -> Attributes:
    return Attributes({"network": network}, network.state_dict(keep_vars=True).values())
