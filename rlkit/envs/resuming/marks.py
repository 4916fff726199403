"""Checksums of an env's attributes, which show that it has moved, or that it is not where it was saved."""

import random
import zlib
from collections import deque
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

_MAX_ITEMS = 4096
_NOT_ITS_OWN = (gymnasium.Env, VectorEnv, gymnasium.Space, EnvSpec, type)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def marks_of(attributes: Mapping[str, Any], depth: int = 1) -> dict[str, int]:
    """One for each attribute that is made of numbers and text, within `depth` containers and objects."""
    texts = {name: _text(value, depth) for name, value in attributes.items()}
    return {name: zlib.crc32(text) for name, text in texts.items() if text is not None}


def changed_mark(before: Mapping[Any, int], after: Mapping[Any, int]) -> Any:
    """Attributes that only one side has are passed over, because rendering adds some."""
    return next((name for name, mark in before.items() if after.get(name, mark) != mark), None)


def footprint(source: Any) -> dict[tuple[int, str], int]:
    """Marks that change when an env in this process is stepped or reset.

    People train, play an episode on the same env object, and train on. The env no longer stands where the
    agent left it, so its next step would be stored as a transition that never happened.
    """
    members = getattr(source.unwrapped, "envs", None) if not isinstance(source, gymnasium.Env) else [source]
    return {
        (index, name): mark
        for index, env in enumerate(members or [source])
        for name, mark in marks_of(_witnesses(env)).items()
    }


def _witnesses(env: Any) -> dict[str, Any]:
    inner = env.unwrapped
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


def _text(value: Any, depth: int) -> bytes | None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float | str):
        return repr(value).encode()
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.size <= _MAX_ITEMS and value.dtype != object else None
    if isinstance(value, GENERATORS):
        return repr(generator_state(value)).encode()
    if depth and isinstance(value, list | tuple | deque | dict):
        items = list(value.values() if isinstance(value, dict) else value) if len(value) <= _MAX_ITEMS else []
        return b",".join([b"%d" % len(value), *(_text(item, depth - 1) or b"" for item in items)])
    is_helper = depth > 1 and hasattr(value, "__dict__") and not isinstance(value, _NOT_ITS_OWN)
    return _text(dict(vars(value)), depth - 1) if is_helper and not callable(value) else None
