"""Giving a copy of a network the same layers, hooks and settings, while it keeps its own tensors."""

import copy
from collections import defaultdict, deque
from enum import Enum
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any
from weakref import ref

import numpy as np
from torch import Tensor, nn
from torch.jit import ScriptModule

from rlkit.core.objects import GENERATORS, Fields, is_foreign

_ABSENT = object()


def mirror(source: nn.Module, destination: nn.Module) -> None:
    """A deep copy would cut the destination off from its streams, and copy whatever a hook refers to."""
    _Mirror(source, destination).twin(source, destination)


def _has_state(value: Any) -> bool:
    """Whether each network needs one of its own, as it does of a stream or a helper object."""
    home = type(value).__module__
    is_object = (is_foreign(home) or home.startswith("rlkit.")) and not isinstance(value, Enum | tuple)
    return is_object or isinstance(value, (ref, SimpleNamespace, *GENERATORS))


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
        self._twins: dict[int, Any] = {}
        self._taken: set[int] = set()

    def twin(self, value: Any, own: Any) -> Any:
        """What stands for `value` in the destination, which now has `own` in its place."""
        if id(value) in self._twins:
            return self._twins[id(value)]
        if isinstance(value, nn.Module):
            return self._module(value, own)
        if isinstance(value, Tensor):
            return self._twins.setdefault(id(value), self._tensor(value, own))
        if isinstance(value, dict):
            twin, own = copy.copy(value), own if isinstance(own, dict) else {}
            for key, item in value.items():
                twin[key] = self.twin(item, own.get(key))
            return twin
        if type(value) in (list, tuple):
            owns = own if type(own) is type(value) and len(own) == len(value) else [None] * len(value)
            return type(value)(map(self.twin, value, owns))
        if isinstance(value, np.ndarray | set | deque):
            return copy.copy(value)
        if isinstance(value, MethodType | FunctionType | partial):
            return self._function(value)
        return own if type(own) is type(value) and _has_state(value) else value

    def _module(self, module: nn.Module, own: Any) -> nn.Module:
        twin = self._modules.get(id(module))
        if twin is None:  # It is held outside the network's own tree.
            twin = own if type(own) is type(module) else object.__new__(type(module))
        self._twins[id(module)] = twin
        if not isinstance(
            module, ScriptModule
        ):  # A scripted module cannot change, and keeps its tensors elsewhere.
            table = self.twin(vars(module), vars(twin))
            vars(twin).clear()
            vars(twin).update(table)
        elif not vars(twin):
            twin = self._twins[id(module)] = copy.deepcopy(module)
        return twin

    def _tensor(self, tensor: Tensor, own: Any) -> Tensor:
        fits = type(own) is type(tensor) and (own.shape, own.dtype) == (tensor.shape, tensor.dtype)
        if not fits or id(own) in self._taken:
            own = tensor.detach().to(self._device, copy=True)
            own = nn.Parameter(own, requires_grad=False) if isinstance(tensor, nn.Parameter) else own
        self._taken.add(id(own))
        return own.requires_grad_(tensor.requires_grad) if isinstance(own, nn.Parameter) else own

    def _function(self, function: Any) -> Any:
        """The same one, unless it is bound to a module of the source."""
        if isinstance(function, partial):
            keywords = {name: self._rebound(value) for name, value in function.keywords.items()}
            return partial(self._rebound(function.func), *map(self._rebound, function.args), **keywords)
        if isinstance(function, MethodType):
            return MethodType(function.__func__, self._rebound(function.__self__))
        cells = function.__closure__ or ()
        contents = [Fields(cell, ["cell_contents"]).get("cell_contents", _ABSENT) for cell in cells]
        if not any(id(content) in self._modules for content in contents):
            return function
        closure = tuple(
            CellType(self._modules[id(content)]) if id(content) in self._modules else cell
            for cell, content in zip(cells, contents, strict=True)
        )
        twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, closure)
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def _rebound(self, value: Any) -> Any:
        if isinstance(value, MethodType | FunctionType | partial):
            return self._function(value)
        return self._modules.get(id(value), value)
