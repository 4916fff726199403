"""Looking inside the Python objects that parts are made of."""

import random
import sys
from collections import UserDict, UserList
from collections.abc import Iterator, MutableMapping
from copyreg import _slotnames  # type: ignore[attr-defined]
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
import torch
from pydantic import BaseModel

SCALARS = (bool, int, float, complex, str, bytes, np.generic, type(None))
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
TORCHS_OWN = frozenset(vars(torch.nn.Module()))
"""The attributes that every module has."""
_LIBRARIES = {"rlkit", "torch", "numpy", "pydantic", "gymnasium", *sys.stdlib_module_names}
_RECORD_HOMES = ("argparse", "torch.distributions", "gymnasium.wrappers.utils")


def is_foreign(module_name: str | None) -> bool:
    """Whether code is a user's or a plugin's, so that we cannot know what it reads and keeps."""
    return (module_name or "__main__").partition(".")[0] not in _LIBRARIES


def is_library_record(value: Any) -> bool:
    """Whether it is one of the libraries' objects that users keep their own numbers in."""
    return any(base.__module__.startswith(_RECORD_HOMES) for base in type(value).__mro__) or isinstance(
        value, SimpleNamespace | UserDict | UserList
    )


def is_helper(value: Any) -> bool:
    """Whether its attributes are part of the state of the module or part that holds it."""
    is_env = isinstance(value, gymnasium.Env | gymnasium.vector.VectorEnv)
    return (is_foreign(type(value).__module__) or is_library_record(value)) and not (
        is_env or isinstance(value, type)
    )


def is_same_value(old: Any, new: Any) -> bool:
    """The same object, or equal numbers or text."""
    return old is new or (isinstance(old, SCALARS) and type(old) is type(new) and bool(old == new))


class Fields(MutableMapping[str, Any]):
    """Some attributes of an object that has no dict to write them in: slots, a class's, or a cell's."""

    def __init__(self, owner: Any, names: list[str]) -> None:
        self.owner, self._names = owner, names

    def __getitem__(self, name: str) -> Any:
        try:
            return vars(self.owner)[name] if isinstance(self.owner, type) else getattr(self.owner, name)
        except (AttributeError, ValueError):
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        (setattr if isinstance(self.owner, type) else object.__setattr__)(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self.owner, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def tables_of(owner: Any) -> list[MutableMapping[str, Any]]:
    """Everywhere that an object keeps its attributes."""
    if isinstance(owner, BaseModel):
        return [vars(owner), owner.__pydantic_private__ or {}]
    slots = _slotnames(type(owner))
    own = [vars(owner)] if hasattr(owner, "__dict__") else []
    return [*own, Fields(owner, slots)] if slots else [*own]


def generator_state(generator: Any) -> Any:
    """Of any of `GENERATORS`, as plain values that `==` compares."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes().hex()
    is_legacy = isinstance(generator, np.random.RandomState)
    return _as_lists(generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _as_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _as_lists(value) for name, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state
