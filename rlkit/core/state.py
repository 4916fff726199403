"""State trees: what parts hand over to be saved, and how it gets back into them."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.core.errors import CheckpointError
from rlkit.core.precision import available
from rlkit.core.protocols import Stateful

DTYPE_NAMES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


@dataclass(frozen=True)
class Prefix:
    """A large tensor of which only the first `rows` were ever written, and so need saving."""

    tensor: Tensor
    rows: int


@dataclass(frozen=True)
class KeptTensor:
    """One tensor as a stateful part."""

    tensor: Tensor
    used_rows: Callable[[], int] | None = None

    def state_dict(self) -> dict[str, Tensor | Prefix]:
        return {"data": self.tensor if self.used_rows is None else Prefix(self.tensor, self.used_rows())}

    def move_to(self, device: torch.device) -> None:
        """In place, so that its part holds the moved tensor."""
        moved = zeros(self.tensor.shape, self.tensor.dtype, device)
        used = slice(self.used_rows()) if self.used_rows else ...
        moved[used] = self.tensor[used].to(device)
        self.tensor.data = moved


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    dtype = available(dtype, device)
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    # NumPy takes zeroed pages from the system as they are written; torch.zeros touches them all.
    return torch.from_numpy(np.zeros(shape, torch.empty(0, dtype=dtype).numpy().dtype))


def collect(parts: Mapping[str, Stateful]) -> dict[str, Any]:
    """The state of each part, by its path."""
    return {path: part.state_dict() for path, part in parts.items()}


def restore(parts: Mapping[str, Stateful], stored: Mapping[str, Any]) -> None:
    """Put what `collect` gave back into freshly built parts. Tensors are filled in place.

    An array in `stored` may be in memory, or still on disk with `shape`, `read()` and `read_into(tensor)`.
    """
    _require_same_keys(parts, stored, "the agent")
    for path, part in parts.items():
        own = part.state_dict()
        state = _fill(own, stored[path], path)
        if hasattr(part, "load_state_dict"):
            part.load_state_dict(state)
        elif any(isinstance(own[key], Tensor | Prefix) and not isinstance(state[key], Tensor) for key in own):
            raise CheckpointError(f"{path} was not saved as an array")


def read_all(stored: Any) -> Any:
    """A state tree with all its arrays in memory."""
    return _fill(None, stored, "")


def unstorable_in(value: Any) -> str | None:
    """The type of the first thing in a state tree that a checkpoint cannot hold, if there is one."""
    if isinstance(value, Tensor | np.ndarray | np.number | np.bool_):
        return None if str(value.dtype).removeprefix("torch.") in DTYPE_NAMES else f"{value.dtype} array"
    if isinstance(value, Mapping | list | tuple | deque):
        items = [*value.keys(), *value.values()] if isinstance(value, Mapping) else value
        return next(filter(None, map(unstorable_in, items)), None)
    return None if isinstance(value, str | int | float | None) else type(value).__name__


def _require_same_keys(expected: Mapping[str, Any], stored: Mapping[str, Any], path: str) -> None:
    if different := set(expected) ^ set(stored):
        names = ", ".join(sorted(map(str, different))[:5])
        raise CheckpointError(f"the saved state and {path} do not have the same parts: {names}")


def _fill(template: Any, stored: Any, path: str) -> Any:
    if isinstance(stored, dict):
        known = template if isinstance(template, Mapping) else {}
        if known and all(isinstance(value, Tensor | Prefix) for value in known.values()):
            _require_same_keys(known, stored, path)
        return {key: _fill(known.get(key), value, f"{path}.{key}") for key, value in stored.items()}
    if isinstance(stored, list | tuple):
        matches = isinstance(template, list | tuple) and len(template) == len(stored)
        templates = template if matches else [None] * len(stored)
        return type(stored)(_fill(*pair, path) for pair in zip(templates, stored, strict=True))
    if isinstance(stored, deque):
        return deque(read_all(list(stored)), stored.maxlen)
    if isinstance(stored, Prefix):
        stored = stored.tensor[: stored.rows]
    if isinstance(stored, str | int | float | np.generic | None):
        return stored
    if isinstance(template, Prefix):
        _fill(template.tensor[: stored.shape[0]], stored, path)
        return template.tensor
    in_memory = isinstance(stored, Tensor | np.ndarray)
    if not isinstance(template, Tensor):
        return stored if in_memory else stored.read()
    if template.shape != stored.shape:
        raise CheckpointError(f"{path} was saved with shape {stored.shape}, not {tuple(template.shape)}")
    if in_memory:
        template.detach().copy_(torch.as_tensor(stored).to(template.dtype))
    else:
        stored.read_into(template)
    return template
