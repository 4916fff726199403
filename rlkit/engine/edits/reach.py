"""Finding what a traced step may read: every module, and whatever users' own code names."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import Tensor, nn
from torch.jit import ScriptModule

from rlkit.core.objects import (
    GENERATORS,
    SCALARS,
    TORCHS_OWN,
    Fields,
    is_foreign,
    is_library_record,
    tables_of,
)
from rlkit.core.random import Stream

_TRACED_METHODS = frozenset(
    {"__call__", "forward", "observe", "combine", "atoms", "loss", "backup", "probabilities"}
    | {"add", "sample", "take_errors", "step", "after_update", "apply", "backward", "setup_context"}
    | {"__getitem__", "__getattr__", "__enter__", "__exit__", "__iter__"}
)
_TOUCH_THE_WORLD = frozenset(
    {"time", "datetime", "os", "posix", "nt", "secrets", "uuid", "logging", "_io", "queue", "pathlib"}
    | {"ctypes", "multiprocessing"}
)
_UNREPEATABLE_NAMES = frozenset({"print", "open", "input", "default_rng", "SystemRandom"})
_MEMBER_TABLES = ("_modules", "_parameters", "_buffers")
_READ_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__"})


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> frozenset[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    texts = (constant for constant in code.co_consts if isinstance(constant, str))
    return frozenset(code.co_names).union(
        *inner, texts if _READ_ANY_ATTRIBUTE.intersection(code.co_names) else ()
    )


class Reach:
    """Starts from the traced methods of `roots`, and follows each name that foreign code mentions.

    Our own code and torch's are known to read nothing that changes, other than the contents of modules.

    Args:
        elsewhere: Modules that have a watch of their own. Only what foreign code names in them is listed.
    """

    def __init__(self, roots: Mapping[str, Any], elsewhere: Iterable[nn.Module]) -> None:
        self._names: set[str] = set()
        self._elsewhere = {id(module) for network in elsewhere for module in network.modules()}
        known = -1
        while known < len(self._names):  # A name that turns up late may belong to an object seen early.
            known = len(self._names)
            self.values: list[tuple[str, Any, str]] = []
            """Each attribute, global and closure cell that foreign code names: its path, table and key."""
            self.code: list[tuple[str, Any, str]] = []
            """Likewise, those that hold a function, a class or a part, and so are seldom replaced."""
            self.containers: list[tuple[str, Any]] = []
            """Dicts, lists and the like, of which every item matters. Each comes with its name."""
            self.tables: list[tuple[str, Any]] = []
            """Likewise, those in which modules keep their attributes, members and hooks."""
            self.tensors: list[tuple[str, Tensor]] = []
            self.arrays: list[tuple[str, np.ndarray]] = []
            self.generators: list[tuple[str, Any]] = []
            self.unrepeatable: str | None = None
            """The first thing found that a replay would leave out, such as a call of `print`."""
            self._seen: dict[int, Any] = {}
            for name, root in roots.items():
                self._visit(name, root, listed=False)

    @property
    def has_foreign_code(self) -> bool:
        return bool(self._names)

    def _note(self, owner: str, table: Any, key: str, value: Any) -> None:
        is_code = isinstance(value, type | FunctionType | classmethod | staticmethod | property)
        is_code |= isinstance(value, nn.Module | BaseModel) or type(value).__module__.startswith("rlkit.")
        path = f"{owner}.{key}".removesuffix(".cell_contents").lstrip(".")
        if not isinstance(value, ModuleType):
            (self.code if is_code else self.values).append((path, table, key))
        self._visit(path, value)

    def _visit(self, name: str, value: Any, listed: bool = True) -> None:
        if isinstance(value, (*SCALARS, Stream)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            self.tensors += [(name, value)] * listed
        elif isinstance(value, np.ndarray):
            self.arrays += [(name, value)] * listed
        elif isinstance(value, GENERATORS):
            self.generators.append((name, value))
        elif isinstance(value, dict | list | tuple | set | deque):
            self._visit_items(name, value, listed)
        elif isinstance(value, nn.Module):
            self._visit_module(name, value)
        elif isinstance(value, FunctionType) and is_foreign(value.__globals__.get("__name__")):
            self._visit_function(value)
        elif listed and (isinstance(value, Iterator) or _home_of(value) in _TOUCH_THE_WORLD):
            self.unrepeatable = self.unrepeatable or name
        elif isinstance(value, ModuleType):
            self._visit_named(name, [vars(value)] if is_foreign(value.__name__) else [])
        elif isinstance(value, type):
            self._visit_class(name, value, [])
        elif is_library_record(value):  # Its own methods may read any attribute.
            self._visit_items(name, vars(value), listed)
            self._visit_class(name, type(value), [])
        else:
            for wrapped in _wrapped_by(value):
                self._visit(name, wrapped, listed)
            self._visit_object(name, value)

    def _visit_items(self, name: str, container: Any, listed: bool, whole: bool = True) -> None:
        if listed and whole and not isinstance(container, tuple):
            self.containers.append((name, container))
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            self._visit(f"{name}.{key}", item, listed)

    def _visit_module(self, name: str, module: nn.Module) -> None:
        foreign, table = is_foreign(type(module).__module__), vars(module)
        listed = id(module) not in self._elsewhere
        self.tables += [(name, table)] * listed
        for key, value in table.items():
            if key in TORCHS_OWN and isinstance(value, dict):
                path = name if key in _MEMBER_TABLES else f"{name}.{key}"
                self.tables += [(path, value)] * listed
                self._visit_items(path, value, listed, whole=False)
            elif foreign and key in self._names:
                self._note(name, table, key, value)
            elif key not in TORCHS_OWN and (not foreign or isinstance(value, Tensor)):
                self._visit(f"{name}.{key}", value, listed)
        if isinstance(module, ScriptModule):  # Its members are not in dicts.
            self._visit(name, tuple(module.parameters()), listed)
        self._visit_class(name, type(module), [table])

    def _visit_object(self, name: str, owner: Any) -> None:
        tables = tables_of(owner)
        if isinstance(owner, BaseModel) and owner.model_config.get("frozen"):
            for key, value in tables.pop(0).items():
                if key in self._names:
                    self._visit(f"{name}.{key}", value)
        self._visit_named(name, tables)
        self._visit_class(name, type(owner), [] if isinstance(owner, BaseModel) else tables[:1])

    def _visit_class(self, name: str, kind: type, shadowing: list[Any]) -> None:
        for base in kind.__mro__:
            for key, value in list(vars(base).items()) if is_foreign(base.__module__) else ():
                if key in self._names or (key in _TRACED_METHODS and _wrapped_by(value)):
                    # A module's whole table is watched, so only a value that may be hidden there is listed.
                    hiding = [] if issubclass(kind, nn.Module) and _wrapped_by(value) else shadowing
                    for table in (Fields(base, [key]), *hiding):
                        self._note(name, table, key, value)

    def _visit_named(self, name: str, tables: Iterable[Any]) -> None:
        for table in tables:
            for key, value in list(table.items()):
                if key in self._names:
                    self._note(name, table, key, value)
                elif key in _TRACED_METHODS and callable(value):
                    self._visit(f"{name}.{key}", value, listed=False)

    def _visit_function(self, function: FunctionType) -> None:
        code, own = function.__code__, function.__globals__
        names = _names_in(code)
        self._names |= names | {code.co_name}
        self.unrepeatable = self.unrepeatable or min(names & _UNREPEATABLE_NAMES, default=None)
        for key in sorted(names & own.keys()):
            self._note("", own, key, own[key])
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            table = Fields(cell, ["cell_contents"])
            self._note(key, table, "cell_contents", table.get("cell_contents"))
        for value in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._visit(f"an argument of {code.co_name}", value)


def _home_of(value: Any) -> str:
    home = value.__name__ if isinstance(value, ModuleType) else type(value).__module__
    return str(getattr(value, "__module__", home) if callable(value) else home).partition(".")[0]


def _wrapped_by(value: Any) -> list[Any]:
    """The functions and objects behind a method, a property or a decorator."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if not (callable(value) or isinstance(value, classmethod)):
        return []
    parts = [getattr(value, name, None) for name in ("__func__", "__self__", "__wrapped__")]
    return [value, *(part for part in parts if part is not None)]
