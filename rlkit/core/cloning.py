"""Copying a user's module with what `copy.deepcopy` leaves behind: its closures and its gradient hooks."""

import copy
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from rlkit.core.errors import SpecError
from rlkit.core.objects import Fields

Twins = Mapping[int, Any]
"""The copy of each object, by the original's id."""
_CELL = ["cell_contents"]


def clone(module: nn.Module) -> nn.Module:
    """A copy on the CPU that shares nothing with `module`."""
    _require_separate_weights(module)
    twins: dict[int, Any] = {}
    for layer in module.modules():
        for value in (*vars(layer).values(), *layer.buffers(recurse=False)):
            if isinstance(value, nn.UninitializedBuffer):
                twins[id(value)] = nn.UninitializedBuffer()
            elif isinstance(value, Tensor) and not value.is_leaf:  # Such as a pruned weight.
                twins[id(value)] = value.detach().clone()
    try:
        twin = copy.deepcopy(module, twins)
    except (TypeError, RuntimeError, ValueError) as error:
        raise SpecError(
            f"the encoder is copied for the agent and its target network, but that failed: {error}. Keep "
            "that object outside the module, or give the module a __deepcopy__"
        ) from error
    del twins[id(twins)]  # The originals, which deepcopy keeps alive there.
    rebind_all(module, twins)
    return twin.cpu()


def _require_separate_weights(module: nn.Module) -> None:
    """Each weight moves into one vector, which would part two that share memory."""
    weights = [(name, one) for name, one in module.named_parameters() if not nn.parameter.is_lazy(one)]
    spans = sorted((one.data_ptr(), one.nbytes, name) for name, one in weights if one.numel())
    for (start, size, name), (later, _, other) in pairwise(spans):
        if later < start + size:
            raise SpecError(
                f"the encoder's weights {name} and {other} share memory. To tie them, use one Parameter "
                "in both places, and transpose it in forward if need be"
            )


def rebind_all(original: nn.Module, twins: Twins) -> None:
    """Make the functions in a copy refer to the copy, and give its weights the original's hooks."""
    for twin in list(twins.values()):
        if isinstance(twin, dict | list):
            _rebind_items(twin, twins)
        elif isinstance(twin, nn.Module):
            _rebind_items(vars(twin), twins)
    for weight in original.parameters():
        if (twin := twins.get(id(weight))) is not None:
            (twin._backward_hooks or {}).clear()
            for hook in (weight._backward_hooks or {}).values() if twin.requires_grad else ():
                twin.register_hook(_rebound(hook, twins))
            if weight._post_accumulate_grad_hooks:
                refuse_late_hook()


def refuse_late_hook() -> None:
    raise SpecError(
        "a weight has a post-accumulate-grad hook, which would never run, since no update fills .grad. Use "
        "register_hook, or change the weight in a callback"
    )


def _rebind_items(table: Any, twins: Twins) -> None:
    for key, value in list(enumerate(table) if isinstance(table, list) else table.items()):
        if isinstance(value, MethodType | FunctionType | partial | tuple):
            table[key] = _rebound(value, twins)


def _rebound(value: Any, twins: Twins, within: tuple[Any, ...] = ()) -> Any:
    """`within` are the functions whose closures are being rebound: one may refer to itself."""
    inner = partial(_rebound, twins=twins, within=(*within, value))
    if type(value) is tuple:
        items = tuple(map(inner, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if type(value) is partial:
        keywords = {name: inner(item) for name, item in value.keywords.items()}
        return partial(inner(value.func), *inner(value.args), **keywords)
    if isinstance(value, MethodType):
        return MethodType(inner(value.__func__), inner(value.__self__))
    if not isinstance(value, FunctionType) or any(value is outer for outer in within):
        return twins.get(id(value), value)
    cells = value.__closure__ or ()
    olds = tuple(Fields(cell, _CELL).get(*_CELL) for cell in cells)
    news, defaults = inner(olds), inner(value.__defaults__)
    if news is olds and defaults is value.__defaults__:
        return value
    closure = (
        cell if new is old else CellType(new) for cell, old, new in zip(cells, olds, news, strict=True)
    )
    twin = FunctionType(value.__code__, value.__globals__, value.__name__, defaults, tuple(closure))
    twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, dict(vars(value))
    return twin
