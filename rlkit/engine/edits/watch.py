"""Noticing any change to the Python objects that a compiled step was traced from, and undoing one."""

import copy
import ctypes
import gc
import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import attrgetter, call
from typing import Any

import numpy as np
from torch import Tensor

from rlkit.core.objects import generator_state, is_same_value, set_generator_state
from rlkit.engine.edits.reach import Reach

_ABSENT = object()
_GLOBAL_GENERATORS = [("random", random._inst), ("numpy.random", np.random.mtrand._rand)]
_flags_of = attrgetter("requires_grad", "_backward_hooks")
Change = tuple[str, Callable[[], Any]]
"""The name of what has changed, and how to put it back."""


class Watch:
    """The state, as it is now, of all that `Reach` finds. The values in tensors are no part of it."""

    def __init__(self, roots: Mapping[str, Any], all_modules: bool = True) -> None:
        self.reach = reach = Reach(roots, all_modules)
        self._wholes = [(name, whole, copy.copy(whole)) for name, whole in reach.wholes]
        self._entries = [(name, table, key, table.get(key, _ABSENT)) for name, table, key in reach.entries]
        self._arrays = [(name, array, array.copy()) for name, array in reach.arrays]
        self._homes = [(name, tensor, tensor.data, _flags_of(tensor)) for name, tensor in reach.tensors]
        generators = [*reach.generators, *_GLOBAL_GENERATORS] if reach.has_foreign_code else []
        self._generators = [(name, one, generator_state(one)) for name, one in generators]

        self._containers = [whole for _, whole in reach.wholes]
        self._readers = [partial(table.get, key) for _, table, key in reach.entries]
        self._tensors = [tensor for _, tensor in reach.tensors]
        self._remember()

    def _objects(self) -> tuple[Any, ...]:
        return (*gc.get_referents(*self._containers), *map(call, self._readers))

    def _placement(self) -> tuple[list[Any], list[Any]]:
        return list(map(Tensor.data_ptr, self._tensors)), list(map(_flags_of, self._tensors))

    def _remember(self) -> None:
        self._held = self._objects()  # So that no address is used again.
        self._addresses, self._placed = _addresses(self._held), self._placement()

    def changed(self, tensors: bool = True) -> bool:
        """Quick enough to ask before every step: identities are compared in bulk, and the rest only then.

        Without `tensors`, it may overlook that one was moved or frozen.
        """
        is_same = _addresses(self._objects()) == self._addresses and not self._arrays
        if is_same and not (tensors and self._placement() != self._placed):
            return False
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
                label = f"{name}.{key}".removesuffix(".cell_contents").lstrip(".")
                yield (
                    label,
                    partial(table.pop, key) if value is _ABSENT else partial(table.__setitem__, key, value),
                )
        for name, whole, before in self._wholes:
            if (place := _first_difference(before, whole)) is not None:
                yield name + place, partial(_refill, whole, before)
        for name, array, before in self._arrays:
            if array.tobytes() != before.tobytes():
                yield name, partial(np.copyto, array, before)
        for name, tensor, home, flags in self._homes:
            if not _is_at(tensor, home):
                yield name, partial(setattr, tensor, "data", home)
            if _flags_of(tensor) != flags:
                yield name, partial(tensor.requires_grad_, flags[0])

    def _draws(self) -> Iterator[Change]:
        for name, generator, state in self._generators:
            if generator_state(generator) != state:
                yield f"the generator of {name}", partial(set_generator_state, generator, state)


def _addresses(objects: tuple[Any, ...]) -> bytes:
    """`==` would take an equal list or tensor for the same one, and `is` on each item takes too long."""
    return ctypes.string_at(id(objects) + tuple.__basicsize__, len(objects) * tuple.__itemsize__)


def _is_at(tensor: Tensor, home: Tensor) -> bool:
    same_form = (tensor.dtype, tensor.shape, tensor.stride()) == (home.dtype, home.shape, home.stride())
    return same_form and tensor.data_ptr() == home.data_ptr()


def _first_difference(before: Any, now: Any) -> str | None:
    if isinstance(now, dict):
        for key in [*before, *now]:
            if not is_same_value(before.get(key, _ABSENT), now.get(key, _ABSENT)):
                return f".{key}"
        return None if list(before) == list(now) else ""
    if isinstance(now, set):
        return None if before == now else ""
    return None if len(before) == len(now) and all(map(is_same_value, before, now)) else ""


def _refill(whole: Any, before: Any) -> None:
    whole.clear()
    (whole.update if isinstance(whole, dict | set) else whole.extend)(before)
