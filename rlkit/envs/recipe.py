"""How to make an env again: an id or a function, its arguments and its wrappers."""

import pkgutil
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import reduce
from reprlib import repr as brief
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from pydantic import BaseModel, ConfigDict

from rlkit.core.errors import EnvError
from rlkit.core.state import read_all, unstorable_in
from rlkit.envs import ids
from rlkit.envs.resuming.checksums import checksum
from rlkit.envs.resuming.layers import PLAIN_WRAPPERS

Wrapper = str | Callable[[Any], Any]
"""A function or class from an env to an env, or its name as `module:name`."""
_SELF_CONTAINED = tuple(f"gymnasium.envs.{name}." for name in ("classic_control", "toy_text", "box2d"))


class UnnamedEnvError(EnvError):
    """A file describes an env that only its user may ask for. `env` and `wrappers` are what to name."""

    def __init__(self, problem: str, env: str | None = None, wrappers: Iterable[str] = ()) -> None:
        self.problem, self.env, self.wrappers = problem, env, list(wrappers)
        named = [f"env={env!r}"] * bool(env) + [f"wrappers={self.wrappers}"] * bool(self.wrappers)
        super().__init__(f"{problem}, as in {', '.join(named) or 'env=...'}")


class SavedRecipe(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    id: str
    is_function: bool = False
    """If so, `id` is only its name, by which it is known when the user gives it again."""
    kwargs: dict[str, Any] = {}
    wrappers: list[str] = []
    unsaved: list[str] = []
    """The arguments that a file cannot hold, and `wrappers` if one of them has no name."""


@dataclass(frozen=True)
class Recipe:
    env: str | Callable[..., Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    saved: SavedRecipe | None = None
    """Set if the recipe comes from a file, and so perhaps from a stranger."""

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", "its env")

    def is_named_by(self, env: Any) -> bool:
        """Whichever module registers an id, and with or without its version."""
        if not isinstance(env, str):
            is_saved_function = self.saved is not None and self.saved.is_function
            return env is self.env or (is_saved_function and Recipe(env).name == self.name)
        short, long = sorted((_bare(env), _bare(self.name)), key=len)
        return isinstance(self.env, str) and short in (long, long.rpartition("-v")[0])

    def __str__(self) -> str:
        shown = {key: "..." if unstorable_in(value) else brief(value) for key, value in self.kwargs.items()}
        arguments = ", ".join(f"{key}={value}" for key, value in shown.items())
        wrappers = [_name_of(wrapper) or "a wrapper" for wrapper in self.wrappers]
        return " in ".join([f"{self.name} ({arguments})" if arguments else self.name, *wrappers])

    def makes_the_same_as(self, other: "Recipe") -> bool:
        """As far as a file can tell."""
        ours, theirs = self.to_json(), other.to_json()
        if ours is None or theirs is None:
            return True
        unsaved = {*ours["unsaved"], *theirs["unsaved"]}

        def essence(saved: dict[str, Any]) -> str | None:
            kwargs = sorted((key, value) for key, value in saved["kwargs"].items() if key not in unsaved)
            return checksum([kwargs, "wrappers" in unsaved or saved["wrappers"]])

        return other.is_named_by(self.env) and essence(ours) == essence(theirs)

    def make(self, render_mode: str | None = None) -> Any:
        # An env may change a list that it is given, and the next one must not start from that.
        kwargs = {key: one if unstorable_in(one) else deepcopy(one) for key, one in self.kwargs.items()}
        with explaining_arguments(self):
            if isinstance(self.env, str):
                rendering = {"render_mode": render_mode} if render_mode else {}
                env = ids.make_env(ids.find_spec(self.env), **{**kwargs, **rendering})
            else:
                env = self.env(**kwargs)
        return reduce(_wrapped, self.wrappers, env)

    def to_json(self) -> dict[str, Any] | None:
        """None for a function with no arguments or wrappers, since a file holds no code."""
        if self.saved or not (isinstance(self.env, str) or self.kwargs or self.wrappers):
            return dict(self.saved) if self.saved else None
        kwargs = {key: value for key, value in self.kwargs.items() if key != "render_mode"}
        unsaved = [key for key in kwargs if unstorable_in(kwargs[key])]
        names = list(map(_name_of, self.wrappers))
        return {
            "id": self.name,
            "is_function": callable(self.env),
            "kwargs": {key: value for key, value in kwargs.items() if key not in unsaved},
            "wrappers": list(filter(None, names)),
            "unsaved": unsaved + ["wrappers"] * (None in names),
        }

    @classmethod
    def from_json(cls, data: Any) -> "Recipe | None":
        if data is None:
            return None
        saved = SavedRecipe.model_validate(read_all(data))
        return cls(saved.id, saved.kwargs, tuple(saved.wrappers), saved)


def choose_env(
    own: Recipe | None,
    env: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    wrappers: Iterable[Wrapper] | None = None,
) -> Any:
    """The recipe, or the env object, that a user's arguments stand for, beside an agent's `own` recipe.

    Its own id or function keeps its arguments, and any id its wrappers, unless others are given.
    """
    kwargs, wrappers = _checked(kwargs, wrappers)
    if env is not None and (is_env(env) or not (isinstance(env, str) or callable(env))):  # Or a recipe.
        if kwargs or wrappers:
            raise EnvError(f"env_kwargs and wrappers go with an id or a function, not with {brief(env)}")
        return env
    if env is None and (own is None or (own.saved and own.saved.is_function)):
        raise UnnamedEnvError("rlkit does not know how to make this agent's env. Name one")
    is_own = own is not None and (env is None or own.is_named_by(env))
    if own is None or not (is_own or isinstance(env, str)):
        return Recipe(env, kwargs, wrappers or ())
    chosen = Recipe(
        own.env if env is None else env,
        {**own.kwargs, **kwargs} if is_own else kwargs,
        own.wrappers if wrappers is None else wrappers,
    )
    if own.saved:
        inherited = [key for key in own.saved.unsaved if is_own or key == "wrappers"]
        given = {*kwargs, *["wrappers"] * (wrappers is not None)}
        if missing := [key for key in inherited if key not in given]:
            where = "wrappers=" if missing[0] == "wrappers" else "env_kwargs="
            raise EnvError(
                f"the checkpoint could not hold the env's {missing[0]!r}. Give it again, in {where}"
            )
        _require_named(own.saved, env, kwargs, wrappers is not None)
    return chosen


def _require_named(saved: SavedRecipe, env: Any, kwargs: Mapping[str, Any], has_wrappers: bool) -> None:
    """A file may choose only what computes within the process. Text may be a path, or an address."""
    module = getattr(env, "__module__", None) if callable(env) else (env or saved.id).rpartition(":")[0]
    unnamed = [name for name in saved.wrappers if not (_is_plain(name) or _is_in(module, name))]
    wrappers = saved.wrappers if unnamed and not has_wrappers else []
    trust = "If you trust it, name it yourself"
    if env is None and module:
        raise UnnamedEnvError(f"the env {saved.id!r} would import a module. {trust}", saved.id, wrappers)
    texts = [key for key, value in saved.kwargs.items() if key not in kwargs and _holds_text(value)]
    if env is None and texts and ("render_mode" in texts or not _is_self_contained(saved.id)):
        shown = f"{texts[0]}={saved.kwargs[texts[0]]!r:.200}"
        raise UnnamedEnvError(f"the env {saved.id!r} would be given {shown}. {trust}", saved.id, wrappers)
    if wrappers:
        raise UnnamedEnvError(f"the wrapper {unnamed[0]!r} would import a module. {trust}", None, wrappers)


def is_env(env: Any) -> bool:
    return isinstance(env, gymnasium.Env | VectorEnv) or is_vec_env(env)


def is_vec_env(env: Any) -> bool:
    return not isinstance(env, type) and hasattr(env, "step_wait") and hasattr(env, "env_method")


@contextmanager
def explaining_arguments(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        if not any(f"argument {key!r}" in str(error) for key in recipe.kwargs):
            raise
        raise EnvError(f"Cannot make the env {recipe}: {str(error).partition(' was raised')[0]}") from None


def find_named(name: str, noun: str) -> Callable[..., Any]:
    """The function or class `module:name`."""
    try:
        found = pkgutil.resolve_name(name) if ":" in name else None
    except (ImportError, AttributeError, ValueError) as error:
        raise EnvError(f"cannot find the {noun} {name!r}: {error}") from None
    if not callable(found):
        raise EnvError(f"a {noun} is a function or a class, named as module:name, not {name!r}")
    return found


def with_code(recipe: Recipe) -> Recipe:
    """With the wrappers themselves in the place of their names."""
    found = (find_named(one, "wrapper") if isinstance(one, str) else one for one in recipe.wrappers)
    return replace(recipe, wrappers=tuple(found))


def _wrapped(env: Any, wrapper: Wrapper) -> Any:
    wrapped = (find_named(wrapper, "wrapper") if isinstance(wrapper, str) else wrapper)(env)
    if not is_env(wrapped):
        raise EnvError(f"the wrapper {brief(wrapper)} returned {brief(wrapped)}, but must return an env")
    return wrapped


def _checked(kwargs: Any, wrappers: Any) -> tuple[dict[str, Any], tuple[Wrapper, ...] | None]:
    if not (kwargs is None or (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs))):
        raise EnvError(f"env_kwargs must be a dict of arguments by name, not {brief(kwargs)}")
    if wrappers is None:
        return dict(kwargs or {}), None
    listed = tuple(wrappers) if isinstance(wrappers, list | tuple) else (wrappers,)
    if not all(isinstance(wrapper, str) or callable(wrapper) for wrapper in listed):
        raise EnvError(f"wrappers must be classes, functions or 'module:name', not {brief(wrappers)}")
    return dict(kwargs or {}), listed


def _bare(env_id: str) -> str:
    return env_id.rpartition(":")[2]


def _name_of(wrapper: Wrapper) -> str | None:
    if isinstance(wrapper, str):
        return wrapper
    module, name = getattr(wrapper, "__module__", ""), getattr(wrapper, "__qualname__", "")
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is wrapper else None


def _is_in(module: str | None, wrapper: str) -> bool:
    """A dotted name could reach on, into any module that this one imports."""
    return wrapper.startswith(f"{module}:") and wrapper.partition(":")[2].isidentifier()


def _is_plain(wrapper: str) -> bool:
    module, _, name = wrapper.partition(":")
    return f"{module}.".startswith("gymnasium.wrappers.") and module in sys.modules and name in PLAIN_WRAPPERS


def _is_self_contained(env_id: str) -> bool:
    """Whether no argument can make the env open a file or a connection."""
    return str(ids.find_spec(env_id).entry_point).startswith(_SELF_CONTAINED)


def _holds_text(value: Any) -> bool:
    if isinstance(value, Mapping):  # Its keys are taken for the names of settings, if they look it.
        return any(not str(key).isidentifier() or _holds_text(item) for key, item in value.items())
    return any(map(_holds_text, value)) if isinstance(value, list | tuple | deque) else isinstance(value, str)
