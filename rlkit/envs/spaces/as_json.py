"""Gymnasium spaces as strict JSON, and back from JSON that nobody vouches for."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.core.state import DTYPE_NAMES
from rlkit.envs.spaces.fields import MAX_DEPTH, MAX_LEAVES, MAX_NUMBERS, compact


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        # Pairs, because a JSON object promises no order.
        return {"type": "Dict", "items": [[key, space_to_json(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [space_to_json(part) for part in space.spaces]}
    data = {"shape": list(space.shape), "dtype": space.dtype.name}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", **data, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", **data, "n": _to_list(space.nvec), "start": _to_list(space.start)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", **data, "n": np.asarray(space.n).tolist()}
    low, high = _to_list(space.low, space.bounded_below), _to_list(space.high, space.bounded_above)
    return {"type": "Box", **data, "low": low, "high": high}


def _to_list(values: np.ndarray, bounded: Any = True) -> list[Any]:
    """Flat, with null for no bound, and of length 1 if all are the same."""
    short, known = np.broadcast_arrays(compact(np.asarray(values)), compact(np.asarray(bounded)))
    return np.where(known, short.astype(object), np.array(None)).ravel().tolist()


class SpaceReader:
    """Builds spaces within one budget of size. Bad data raises whatever Python or Gymnasium makes of it."""

    def __init__(self) -> None:
        self._numbers = self._leaves = 0

    def read(self, data: dict[str, Any], depth: int = 0) -> spaces.Space:
        if depth > MAX_DEPTH:
            raise ValueError(f"more than {MAX_DEPTH} levels")
        kind = data["type"]
        if kind == "Dict":
            return spaces.Dict([(key, self.read(part, depth + 1)) for key, part in data["items"]])
        if kind == "Tuple":
            return spaces.Tuple([self.read(part, depth + 1) for part in data["items"]])
        shape, dtype = tuple(data["shape"]), data["dtype"]
        if (
            len(shape) > MAX_DEPTH
            or any(type(n) is not int or n < 0 for n in shape)
            or dtype not in DTYPE_NAMES
        ):
            raise ValueError("a bad shape or dtype")
        self._numbers += math.prod(max(n, 1) for n in shape)
        self._leaves += 1
        if self._numbers > MAX_NUMBERS or self._leaves > MAX_LEAVES:
            raise ValueError(f"more than {MAX_LEAVES:,} parts or {MAX_NUMBERS:,} numbers")
        if kind == "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=dtype)
        if kind == "MultiDiscrete":
            counts, start = (_from_list(data[key], shape, dtype) for key in ("n", "start"))
            return spaces.MultiDiscrete(counts, dtype=dtype, start=start)
        if kind == "MultiBinary":
            return spaces.MultiBinary(shape[0] if type(data["n"]) is int else shape)
        if kind == "Box":
            return _box(data["low"], data["high"], shape, dtype)
        raise ValueError("an unknown type of space")


def _from_list(values: list[Any], shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    array = np.array(values, dtype)
    return np.full(shape, array.item(), dtype) if array.size == 1 else array.reshape(shape)


def _box(low: list[Any], high: list[Any], shape: tuple[int, ...], dtype: Any) -> spaces.Box:
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if np.dtype(dtype).kind in "iu" else (-np.inf, np.inf)
    lower, upper = (
        _from_list([end if value is None else value for value in values], shape, dtype)
        for values, end in zip((low, high), ends, strict=True)
    )
    box = spaces.Box(lower, upper, shape, dtype)
    # An integer Box holds its dtype's extreme where it has no bound, and knows the difference from these.
    box.bounded_below = _from_list([value is not None for value in low], shape, bool)
    box.bounded_above = _from_list([value is not None for value in high], shape, bool)
    return box
