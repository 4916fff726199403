"""Noticing any change to the Python objects that a compiled step was traced from, and undoing one."""

import copy
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from gc import get_referents
from operator import attrgetter, call, is_, itemgetter
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from rlkit.core.objects import TORCHS_OWN, Fields, generator_state, is_same_value, set_generator_state
from rlkit.engine.edits.reach import Reach

_ABSENT = object()
_GLOBAL_GENERATORS = [("random", random._inst), ("numpy.random", np.random.mtrand._rand)]
_trains = attrgetter("requires_grad")
Change = tuple[str, Callable[[], Any]]
"""The name of what has changed, and how to put it back."""


class Watch:
    """The state, as it is now, of all that `Reach` finds. The values in tensors are no part of it.

    It is asked at every step and every prediction, so it first compares in bulk, with no loop in Python.
    """

    def __init__(self, roots: Mapping[str, Any], elsewhere: Iterable[nn.Module] = ()) -> None:
        self.reach = reach = Reach(roots, elsewhere)
        self._wholes = [(name, whole, copy.copy(whole)) for name, whole in reach.containers + reach.tables]
        self._entries = [
            (name, table, key, table.get(key, _ABSENT)) for name, table, key in reach.values + reach.code
        ]
        self._arrays = [(name, array, array.copy()) for name, array in reach.arrays]
        self._homes = [(name, tensor, tensor.data, _flags(tensor)) for name, tensor in reach.tensors]
        generators = [*reach.generators, *_GLOBAL_GENERATORS] if reach.has_foreign_code else []
        self._generators = [(name, one, generator_state(one)) for name, one in generators]

        containers = [whole for _, whole in reach.containers]
        self._value_readers = _readers(reach.values) + [array.tobytes for _, array in reach.arrays]
        self._value_readers += [partial(get_referents, *containers)] * bool(containers)
        # A module has a dozen empty tables of hooks, but torch counts every hook that is added.
        tables = [table for _, table in reach.tables if table]
        tables += filter(None, (tensor._backward_hooks for _, tensor in reach.tensors))
        self._readers: list[Callable[[], Any]] = [*self._value_readers, *_readers(reach.code)]
        self._readers += [partial(get_referents, *tables)] * bool(tables)
        self._tensors = [tensor for _, tensor in reach.tensors]
        self._remember()

    def _remember(self) -> None:
        self._seen, self._hooks = list(map(call, self._readers)), RemovableHandle.next_id
        self._values = self._seen[: len(self._value_readers)]
        self._places, self._trained = (
            list(map(Tensor.data_ptr, self._tensors)),
            list(map(_trains, self._tensors)),
        )
        places = [(table, key) for _, table, key, _ in self._entries]
        places += [(whole, key) for _, whole, _ in self._wholes if isinstance(whole, dict) for key in whole]
        # `==` would take an equal list or a tensor of one number for the same one.
        lookalikes = [(table, key) for table, key in places if _has_lookalikes(key, table.get(key))]
        self._getters = [partial(table.get, key) for table, key in lookalikes]
        self._originals = list(map(call, self._getters))

    def values_changed(self) -> bool:
        """The quickest look, at only the values that foreign code names."""
        try:
            if list(map(call, self._value_readers)) == self._values:
                return False
        except Exception:  # An attribute has gone, or its new value cannot be compared.
            pass
        return self._look_closely()

    def changed(self) -> bool:
        try:
            if (
                list(map(call, self._readers)) == self._seen
                and RemovableHandle.next_id == self._hooks
                and list(map(Tensor.data_ptr, self._tensors)) == self._places
                and list(map(_trains, self._tensors)) == self._trained
                and (not self._getters or all(map(is_, map(call, self._getters), self._originals)))
            ):
                return False
        except Exception:
            pass
        return self._look_closely()

    def _look_closely(self) -> bool:
        if next(self._changes(), None):
            return True
        self._remember()
        return False

    def undo(self, draws: bool = True) -> str | None:
        """Put everything back, with `draws` the generators too, and name the first thing that had changed."""
        changes = [*self._changes(), *(self._draws() if draws else ())]
        for _, put_back in changes:
            put_back()
        return changes[0][0] if changes else None

    def _changes(self) -> Iterator[Change]:
        for name, table, key, value in self._entries:
            if not is_same_value(value, table.get(key, _ABSENT)):
                yield name, partial(_put, table, key, value)
        for name, whole, before in self._wholes:
            if (place := _first_difference(before, whole)) is not None:
                yield name + place, partial(_refill, whole, before)
        for name, array, before in self._arrays:
            if array.tobytes() != before.tobytes():
                yield name, partial(np.copyto, array, before)
        for name, tensor, home, flags in self._homes:
            if _place(tensor) != _place(home):
                yield name, partial(setattr, tensor, "data", home)
            if _flags(tensor) != flags:
                yield name, partial(tensor.requires_grad_, flags[0])

    def _draws(self) -> Iterator[Change]:
        for name, generator, state in self._generators:
            if generator_state(generator) != state:
                yield f"the generator of {name}", partial(set_generator_state, generator, state)


def _readers(entries: list[tuple[str, Any, str]]) -> list[Callable[[], Any]]:
    """As few calls as will read them all."""
    readers: list[Callable[[], Any]] = []
    named: dict[int, tuple[Any, set[str]]] = {}
    for _, table, key in entries:
        if not isinstance(table, Fields):
            named.setdefault(id(table), (table, set()))[1].add(key)
        elif isinstance(table.owner, type):
            named.setdefault(id(table.owner), (vars(table.owner), set()))[1].add(key)
        else:
            readers.append(partial(getattr, table.owner, key) if key in table else partial(table.get, key))
    for table, keys in named.values():
        present, absent = keys & table.keys(), keys - table.keys()
        readers += [partial(itemgetter(*present), table)] if present else []
        readers += [partial(table.keys().isdisjoint, tuple(absent))] if absent else []
    return readers


def _has_lookalikes(key: Any, value: Any) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return all(size == 1 for size in value.shape)
    return isinstance(value, list | dict | set | deque) and key not in TORCHS_OWN


def _flags(tensor: Tensor) -> tuple[bool, list[int]]:
    return tensor.requires_grad, [
        *(tensor._backward_hooks or ()),
        *(tensor._post_accumulate_grad_hooks or ()),
    ]


def _place(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _first_difference(before: Any, now: Any) -> str | None:
    if isinstance(now, dict):
        for key in [*before, *now]:
            if not is_same_value(before.get(key, _ABSENT), now.get(key, _ABSENT)):
                return f".{key}"
        return None if list(before) == list(now) else ""
    if isinstance(now, set):
        return None if before == now else ""
    return None if len(before) == len(now) and all(map(is_same_value, before, now)) else ""


def _put(table: Any, key: str, value: Any) -> None:
    if value is _ABSENT:
        table.pop(key, None)
    else:
        table[key] = value


def _refill(whole: Any, before: Any) -> None:
    whole.clear()
    (whole.update if isinstance(whole, dict | set) else whole.extend)(before)
