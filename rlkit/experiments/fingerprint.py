"""A digest of everything that decides a run's result, the code of a user's own parts and envs included.

A pickle will not do: it holds addresses, line numbers and a notebook's cell names, and it names an
importable function without its body.
"""

import copyreg
import dataclasses
import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec
from pydantic import BaseModel

_METHODS = (FunctionType, staticmethod, classmethod, property, cached_property)


def is_library(module_name: str) -> bool:
    """Whether a module is installed code, which is known by its version, and not the user's own."""
    top = module_name.partition(".")[0]
    if top == "rlkit" or top in sys.stdlib_module_names:
        return True
    files = (getattr(sys.modules.get(name), "__file__", None) for name in (module_name, top))
    return top != "__main__" and any(file and _is_installed(file) for file in files)


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file or file.endswith(tuple(EXTENSION_SUFFIXES))


class Fingerprint:
    """Walks a value. On the way it notes what a worker would lack."""

    def __init__(self, value: Any) -> None:
        self.modules: set[str] = set()
        """The user's own modules that the value draws on."""
        self.envs: dict[str, EnvSpec] = {}
        """The registered envs that it names."""
        self._seen: dict[int, tuple[int, Any]] = {}
        self.digest = self._digest(value)

    def _digest(self, value: Any) -> str:
        if isinstance(value, str) and value in gymnasium.registry and value not in self.envs:
            self.envs[value] = spec = _portable(gymnasium.registry[value])
            fields = [getattr(spec, field.name) for field in dataclasses.fields(spec)]
            library = spec.entry_point.partition(":")[0] if isinstance(spec.entry_point, str) else "rlkit"
            return self._digest((value, fields, self._origin(library)))
        if value is None or isinstance(value, int | float | complex | str):
            content = repr(value).encode()
        elif isinstance(value, bytes | bytearray):
            content = bytes(value)
        elif type(value) in (set, frozenset):
            content = "".join(sorted(map(self._digest, value))).encode()
        elif type(value) is tuple:
            content = "".join(map(self._digest, value)).encode()
        elif id(value) in self._seen:
            content = b"again %d" % self._seen[id(value)][0]
        else:
            self._seen[id(value)] = len(self._seen), value  # Kept, so that its id is not used again.
            content = self._digest(tuple(self._contents(value))).encode()
        return hashlib.sha256(type(value).__name__.encode() + b":" + content).hexdigest()

    def _contents(self, value: Any) -> Iterator[Any]:
        if type(value) is list:
            yield from value
        elif type(value) is dict:
            yield from value.items()
        elif isinstance(value, ModuleType):
            yield self._origin(value.__name__)
            if not is_library(value.__name__):
                yield from ((name, item) for name, item in list(vars(value).items()) if name[:2] != "__")
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, property | cached_property):
            yield value.fget if isinstance(value, property) else value.func
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, BaseModel):
            yield from (type(value), *value, value.__pydantic_private__)
        elif isinstance(value, torch.Tensor):
            yield from (str(value.dtype), value.detach().cpu().double().numpy())
        else:
            yield from _state_of(value)

    def _origin(self, module: str) -> tuple[str, ...]:
        if not is_library(module):
            self.modules.add(module)
            return ()  # The same code is the same, in a script, a notebook or a module.
        return module, str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))

    def _class(self, cls: type) -> Iterator[Any]:
        yield self._origin(cls.__module__), cls.__name__
        if not is_library(cls.__module__):
            yield cls.__bases__
            for name, member in sorted(vars(cls).items()):
                if isinstance(member, _METHODS) or not name.startswith(("__", "_abc_")):
                    yield name, member

    def _function(self, function: FunctionType) -> Iterator[Any]:
        # Not `__module__`, which a decorator copies from the function that it wraps.
        module = function.__globals__.get("__name__", "__main__")
        yield self._origin(module)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # A cell that was never filled.
                yield cell.cell_contents
        if is_library(module):
            yield function.__qualname__
            return
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        for name in _names_in(function.__code__, ("LOAD_GLOBAL", "LOAD_NAME")):
            if name in function.__globals__ and not name.startswith("__"):
                yield name, function.__globals__[name]
        yield from map(_own_module, _names_in(function.__code__, ("IMPORT_NAME",)))


def _names_in(code: CodeType, operations: tuple[str, ...]) -> Iterator[str]:
    """Those that code hands to these operations, also in the functions nested in it."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant, operations)


def _own_module(name: str) -> ModuleType | None:
    """The module that a function imports when it runs, unless that is a library."""
    with suppress(ImportError, ValueError):
        found = find_spec(name.partition(".")[0])
        if found and not is_library(name) and not _is_installed(found.origin or ""):
            return import_module(name)
    return None


def _state_of(value: Any) -> tuple[Any, ...]:
    """What pickling would keep of an object."""
    if isinstance(value, MappingProxyType):
        return (dict(value),)
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return (repr(value),)  # Most hold an address, and then the run is not found again: the safe mistake.
    if isinstance(reduced, str):
        return reduced, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in reduced)


def _portable(spec: EnvSpec) -> EnvSpec:
    """With the user's own class in place of its name, which means nothing in another process."""
    if not isinstance(spec.entry_point, str):
        return spec
    module, _, name = spec.entry_point.partition(":")
    try:
        creator = getattr(import_module(module), name)
    except (ImportError, AttributeError, gymnasium.error.Error):
        return spec  # Making the env will say what is wrong.
    return spec if is_library(module) else dataclasses.replace(spec, entry_point=creator)
