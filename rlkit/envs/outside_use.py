"""Noticing that someone else has stepped an env that the user lent to an agent.

People train, play an episode on the same env object, and train on. The env no longer stands where the
agent left it, so its next step would be stored as a transition that never happened.
"""

import pickle
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv

_MAX_ITEMS = 4096


@dataclass(eq=False)
class _Identity:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def footprint(source: Any) -> dict[tuple[int, str], Any]:
    """Marks that change when an env is stepped or reset."""
    members = getattr(source.unwrapped, "envs", None) if not isinstance(source, gymnasium.Env) else [source]
    marks = {}
    for index, env in enumerate(members or [source]):
        marks.update(
            {(index, name): mark for name, value in _witnesses(env).items() if (mark := _mark(value))}
        )
    return marks


def _witnesses(env: Any) -> dict[str, Any]:
    inner = env.unwrapped
    if isinstance(inner, AsyncVectorEnv):  # Its last observations, and how far its episodes have come.
        has_limit = not inner.closed and all(inner.call("has_wrapper_attr", "_elapsed_steps"))
        counts = inner.call("_elapsed_steps") if has_limit else ()
        return {"observations": crc32(pickle.dumps(inner.observations)), "_elapsed_steps": counts}
    if any(kind.__name__ == "SubprocVecEnv" for kind in type(inner).__mro__):
        return {"reset_infos": _Identity(inner.reset_infos)}  # Every step and reset replaces them.
    if not (isinstance(env, gymnasium.Env) and env.has_wrapper_attr("_elapsed_steps")):
        return vars(inner)
    elapsed = {"_elapsed_steps": env.get_wrapper_attr("_elapsed_steps")}
    # An env that draws random numbers shows every reset in its generator, and every step in its time limit.
    # That spares `vars`, after which CPython reads the env's attributes more slowly for good.
    if inner._np_random is not None and inner.np_random_seed >= 0:
        unused = np.random.default_rng(inner.np_random_seed).bit_generator.state
        if inner.np_random.bit_generator.state != unused:
            return {**elapsed, "_np_random": inner.np_random}
    return {**vars(inner), **elapsed}


def differ(before: dict[tuple[int, str], Any], after: dict[tuple[int, str], Any]) -> bool:
    """Attributes that only one side has are passed over, because rendering adds some."""
    return any(after.get(key, mark) != mark for key, mark in before.items())


def _mark(value: Any) -> Any:
    if isinstance(value, _Identity):
        return value
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.ndarray):
        return value.size <= _MAX_ITEMS and value.tobytes()
    if isinstance(value, list | tuple):
        return len(value) <= _MAX_ITEMS and [repr(item) for item in value if np.isscalar(item)]
    return np.isscalar(value) and repr(value)
