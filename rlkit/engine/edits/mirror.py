"""Giving a copy of a network the same layers, hooks and settings, while it keeps its own tensors."""

import copy
from collections import defaultdict, deque
from enum import Enum
from typing import Any
from weakref import ref

import numpy as np
from torch import Tensor, nn
from torch.jit import ScriptModule

from rlkit.core.cloning import rebind_all
from rlkit.core.objects import GENERATORS, is_helper


def mirror(source: nn.Module, destination: nn.Module) -> None:
    """A deep copy would cut the destination off from its streams, and copy whatever a hook refers to."""
    copies = _Mirror(source, destination)
    copies.twin(source, destination)
    rebind_all(source, copies.twins)


def _has_state(value: Any) -> bool:
    """Whether each network needs one of its own, as it does of a stream or a helper object."""
    home = type(value).__module__
    is_object = (is_helper(value) or home.startswith("rlkit.")) and not isinstance(value, Enum | tuple)
    return is_object or isinstance(value, (ref, *GENERATORS))


class _Mirror:
    def __init__(self, source: nn.Module, destination: nn.Module) -> None:
        self._device = next(destination.parameters()).device
        unpaired = defaultdict[type, deque[nn.Module]](deque)
        for module in destination.modules():
            unpaired[type(module)].append(module)
        self._modules = {
            id(module): unpaired[type(module)].popleft()
            if unpaired[type(module)]
            else object.__new__(type(module))
            for module in source.modules()
        }
        self._modules[id(source)] = destination
        self.twins: dict[int, Any] = {}
        self._taken: set[int] = set()

    def twin(self, value: Any, own: Any) -> Any:
        """What stands for `value` in the destination, which now has `own` in its place."""
        if id(value) in self.twins:
            return self.twins[id(value)]
        if isinstance(value, nn.Module):
            return self._module(value, own)
        if isinstance(value, Tensor):
            return self.twins.setdefault(id(value), self._tensor(value, own))
        if isinstance(value, dict):
            twin, own = (
                self.twins.setdefault(id(value), copy.copy(value)),
                own if isinstance(own, dict) else {},
            )
            for key, item in value.items():
                twin[key] = self.twin(item, own.get(key))
            return twin
        if type(value) in (list, tuple):
            owns = own if type(own) is type(value) and len(own) == len(value) else [None] * len(value)
            return self.twins.setdefault(id(value), type(value)(map(self.twin, value, owns)))
        if isinstance(value, np.ndarray | set | deque):
            return self.twins.setdefault(id(value), copy.copy(value))
        if type(own) is type(value) and _has_state(value):
            return self.twins.setdefault(id(value), own)
        return value

    def _module(self, module: nn.Module, own: Any) -> nn.Module:
        twin = self._modules.get(id(module))
        if twin is None:  # It is held outside the network's own tree.
            twin = own if type(own) is type(module) else object.__new__(type(module))
        self.twins[id(module)] = twin
        if not isinstance(
            module, ScriptModule
        ):  # A scripted module cannot change, and keeps its tensors elsewhere.
            table = self.twin(vars(module), vars(twin))
            vars(twin).clear()
            vars(twin).update(table)
        elif not vars(twin):
            twin = self.twins[id(module)] = copy.deepcopy(module)
        return twin

    def _tensor(self, tensor: Tensor, own: Any) -> Tensor:
        fits = type(own) is type(tensor) and (own.shape, own.dtype) == (tensor.shape, tensor.dtype)
        if not fits or id(own) in self._taken:
            own = tensor.detach().to(self._device, copy=True)
            own = nn.Parameter(own, requires_grad=False) if isinstance(tensor, nn.Parameter) else own
        self._taken.add(id(own))
        return own.requires_grad_(tensor.requires_grad) if isinstance(own, nn.Parameter) else own
