"""Checksums of an env's attributes, which show whether it is as it was saved."""

import hashlib
import pickle
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

_NOT_ITS_STATE = (gymnasium.Env, VectorEnv, gymnasium.Space, EnvSpec, FunctionType, MethodType, ModuleType)


class _Reader(pickle.Pickler):
    """Pickling is how to ask any object for its state. What it writes is never loaded."""

    def persistent_id(self, value: Any) -> str | None:
        return "" if isinstance(value, _NOT_ITS_STATE) else None


def checksum(value: Any) -> str | None:
    """None for what cannot be read, such as a connection or a Python generator."""
    digest = hashlib.blake2b(digest_size=8)
    reader = _Reader(SimpleNamespace(write=digest.update))
    reader.fast = True  # Equal values then give equal bytes, whether or not they share their parts.
    try:
        reader.dump(value)
    except Exception:
        return None
    return digest.hexdigest()
