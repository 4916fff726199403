"""A copy or a pickle of an agent is a save and a load. Compiled steps would stay bound to the original."""

import pickle
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlkit.envs import Recipe


def saved_bytes(save: Callable[[Path], None]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "agent.rlkit"))
        return path.read_bytes()


def from_bytes(
    load: Callable[..., Any], saved: bytes, options: Mapping[str, Any], recipe: Recipe | None
) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "agent.rlkit")).write_bytes(saved)
        twin = load(path, **options)
    twin.training.recipe = recipe or twin.training.recipe
    return twin


def if_picklable(recipe: Recipe | None) -> Recipe | None:
    try:
        pickle.dumps(recipe)
    except Exception:  # A lambda, or an argument of any kind. The checkpoint's own recipe then serves.
        return None
    return recipe
