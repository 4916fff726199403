"""State that parts keep in plain attributes, where no `state_dict` looks: finding, saving and copying it."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.core.objects import (
    GENERATORS,
    TORCHS_OWN,
    generator_state,
    is_helper,
    is_same_value,
    set_generator_state,
    tables_of,
)
from rlkit.core.state import DTYPE_NAMES, Prefix

_SEQUENCES = (list, tuple, deque)
_PLAIN = (bool, int, float, str, np.number, np.bool_, type(None))
_WHOLE = (Tensor, np.ndarray, torch.optim.Optimizer, *GENERATORS)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (*_SEQUENCES, set, dict)):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _is_data(value: Any) -> bool:
    return isinstance(value, _PLAIN) or all(
        isinstance(leaf, _PLAIN + _WHOLE)
        and not (isinstance(leaf, Tensor) and leaf.layout != torch.strided)
        and not (isinstance(leaf, np.ndarray) and leaf.dtype.name not in DTYPE_NAMES)
        for leaf in _leaves(value)
    )


def tensors_of(tree: Any) -> list[Tensor]:
    leaves = (leaf.tensor if isinstance(leaf, Prefix) else leaf for leaf in _leaves(tree))
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class Attributes:
    """The numbers, tensors, arrays and generators in some parts, and in their modules and helper objects.

    Args:
        parts: By path.
        elsewhere: Objects that are not looked into, and tensors that are saved by other means.
    """

    def __init__(self, parts: Mapping[str, Any], elsewhere: Iterable[Any] = ()) -> None:
        others = list(elsewhere)
        self._seen = {id(other) for other in [*others, *parts.values()]}
        self._known = {other.untyped_storage() for other in others if isinstance(other, Tensor)}
        self._owners: dict[str, Any] = {}
        self._places: dict[str, tuple[Any, Any]] = {}
        self._sizes: list[tuple[Any, int]] = []
        self._entered: list[tuple[Any, Any, Any]] = []
        for path, part in parts.items():
            self._enter(path, part)

    def _enter(self, path: str, owner: Any) -> None:
        self._seen.add(id(owner))
        is_module = isinstance(owner, nn.Module)
        tables: list[Any] = [owner._modules, owner._parameters, owner._buffers] if is_module else []
        if isinstance(owner, list | dict):
            tables = [owner]
        elif isinstance(owner, tuple):
            tables = [list(owner)]
        elif is_module or is_helper(owner):
            # Our own modules' other tensors are constants.
            tables = tables[:1] if type(owner).__module__.startswith("rlkit.") else tables
            tables += tables_of(owner)
            self._owners[path] = owner
        for table in tables:
            self._sizes.append((table, len(table)))
            for key, value in enumerate(table) if isinstance(table, list) else table.items():
                if not (is_module and key in TORCHS_OWN):
                    self._note(f"{path}.{key}", table, key, value)

    def _note(self, path: str, table: Any, key: Any, value: Any) -> None:
        if _is_data(value):
            storages = [tensor.untyped_storage() for tensor in tensors_of(value)]
            if not (storages and self._known.issuperset(storages)):
                self._places[path] = table, key
        elif id(value) not in self._seen:
            self._entered.append((table, key, value))
            self._enter(path, value)

    def is_current(self) -> bool:
        """Whether the parts still have the attributes that were found, and no others."""
        return all(len(table) == size for table, size in self._sizes) and all(
            table[key] is value for table, key, value in self._entered
        )

    def values(self) -> dict[str, Any]:
        """By dotted path. They are the parts' own objects."""
        return {path: table[key] for path, (table, key) in self._places.items()}

    def marks(self) -> dict[str, str]:
        """What tells later whether a plain value has changed. Nothing does for a tensor and its like,
        or for a list of numbers, which may have been drawn at random.
        """
        return {
            path: repr(value)
            for path, value in self.values().items()
            if not any(isinstance(leaf, _WHOLE) for leaf in _leaves(value))
            and not (type(value) is list and value and isinstance(next(_leaves(value), None), int | float))
        }

    def state_dict(self, unless: Mapping[str, str]) -> dict[str, Any]:
        """All but the plain values that still have their marks in `unless`."""
        unchanged = {path for path, _ in self.marks().items() & unless.items()} if unless else ()
        return {path: _stored(value) for path, value in self.values().items() if path not in unchanged}

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device) -> None:
        """Fills in place where it can. A value whose owner has gone is left out, and no code is replaced."""
        for path, value in state.items():
            owner_path, _, name = path.rpartition(".")
            if path in self._places:
                table, key = self._places[path]
                table[key] = _filled(table[key], value, device)
            elif owner_path in self._owners and _is_data(getattr(self._owners[owner_path], name, None)):
                tables_of(self._owners[owner_path])[-1][name] = _filled(None, value, device)


def _stored(value: Any) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Tensor):
        if value.is_complex():
            return torch.view_as_real(value.detach())
        return value.detach().view(torch.int16) if value.dtype == torch.bfloat16 else value.detach()
    if isinstance(value, GENERATORS):
        return generator_state(value)
    if isinstance(value, torch.optim.Optimizer):
        return value.state_dict()
    if isinstance(value, dict):
        return {key: _stored(item) for key, item in value.items()}
    if isinstance(value, deque):
        return deque(map(_stored, value), value.maxlen)
    if isinstance(value, list | tuple | set):
        return (tuple if isinstance(value, tuple) else list)(map(_stored, value))
    return value


def _filled(own: Any, value: Any, device: torch.device) -> Any:
    """`own` with the contents of a `_stored` value, or a new object if it cannot hold them."""
    if is_same_value(own, value):
        return own
    if isinstance(own, GENERATORS):
        set_generator_state(own, value)
    elif isinstance(own, torch.optim.Optimizer):
        own.load_state_dict(copy.deepcopy(value))
    elif isinstance(value, Tensor):
        memory = _stored(own)
        if not (isinstance(own, Tensor) and (memory.shape, memory.dtype) == (value.shape, value.dtype)):
            return value.to(own.device if isinstance(own, Tensor) else device, copy=True)
        distinct = tuple(slice(None if stride else 1) for stride in memory.stride())
        memory[distinct].copy_(value[distinct])
    elif isinstance(value, np.ndarray):
        same_form = isinstance(own, np.ndarray) and (own.shape, own.dtype) == (value.shape, value.dtype)
        if not (same_form and (own.flags.writeable or np.array_equal(own, value))):
            return value.copy()
        if own.flags.writeable:
            own[...] = value
    elif isinstance(value, dict):
        own = own if isinstance(own, dict) else {}
        items = {key: _filled(own.get(key), item, device) for key, item in value.items()}
        own.clear()
        own.update(items)
    elif isinstance(value, _SEQUENCES):
        return _filled_sequence(own, value, device)
    else:
        return value
    return own


def _filled_sequence(own: Any, value: Any, device: torch.device) -> Any:
    olds = list(own) if isinstance(own, _SEQUENCES) and len(own) == len(value) else [None] * len(value)
    items = [_filled(old, item, device) for old, item in zip(olds, value, strict=True)]
    if isinstance(value, tuple):
        if isinstance(own, tuple) and len(own) == len(items):
            is_same = all(map(is_same_value, olds, items))
            return own if is_same else getattr(type(own), "_make", type(own))(items)
        return tuple(items)
    if not isinstance(own, list | deque | set):
        own = copy.copy(value)
    own.clear()
    (own.update if isinstance(own, set) else own.extend)(items)
    return own
