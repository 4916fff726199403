"""Gymnasium spaces from the text that a Stable-Baselines3 archive keeps beside their pickles."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.core.state import DTYPE_NAMES
from rlkit.envs.spaces.as_json import SpaceReader
from rlkit.envs.spaces.fields import MAX_DEPTH

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf)|True|False")
_DICT_ENTRY = re.compile(r"""(?:'([^']{0,1000})'|"([^"]{0,1000})")[:,] ([A-Za-z]+)\(""")


def read_space(entry: Mapping[str, Any]) -> spaces.Space:
    """Raises `ValueError` or `LookupError` for what it cannot read."""
    return SpaceReader().read(_as_json(entry))


def _as_json(entry: Mapping[str, Any]) -> dict[str, Any]:
    kind = entry[":type:"].rpartition(".")[2].rstrip("'>")
    if kind != "Dict":
        return _space(kind, {**entry, "shape": entry.get("_shape", entry.get("shape"))})
    text = entry["spaces"]
    heads = list(_DICT_ENTRY.finditer(text))
    ends = [*(head.start() for head in heads[1:]), len(text)]
    items = (
        (head[1] or head[2], _space(head[3], _attributes(head[3], text[head.end() : end])))
        for head, end in zip(heads, ends, strict=True)
    )
    return {"type": "Dict", "items": items}


def _attributes(kind: str, text: str) -> dict[str, str]:
    """From the arguments in a space's `repr`."""
    if kind == "Box":
        low, high, rest = text.split(", ", 2)
        shape, dtype = rest.split(")")[:2]
        return {"low": low, "high": high, "shape": shape, "dtype": dtype.strip(", ")}
    size, _, start = text.split("dtype")[0].partition("start")
    return {"n": size, "nvec": size, "shape": size, "start": start}


def _numbers(text: Any) -> list[float]:
    return [float({"True": 1, "False": 0}.get(word, word)) for word in _NUMBER.findall(str(text))]


def _whole(text: Any) -> list[int]:
    if "..." in str(text):
        raise ValueError("NumPy has shortened the text of a space")
    return [int(number) for number in _numbers(text)]


def _space(kind: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    start, space = _whole(attributes.get("start")) or [0], {"type": kind, "dtype": "int64"}
    if kind == "Discrete":
        return {**space, "shape": (), "n": _whole(attributes["n"])[0], "start": start[0]}
    if kind == "MultiDiscrete":
        counts = _whole(attributes["nvec"])
        return {**space, "shape": [len(counts)], "n": counts, "start": start}
    shape = _whole(attributes["shape"])[: MAX_DEPTH + 1]
    if kind == "MultiBinary":
        return {**space, "shape": shape, "n": shape[0] if len(shape) == 1 else shape}
    if kind != "Box" or attributes["dtype"] not in DTYPE_NAMES:
        raise ValueError(
            f"a space of the kind {kind[:50]!r} and {attributes.get('dtype')!r:.50} is not supported"
        )
    dtype = np.dtype(attributes["dtype"])
    bounds = {side: _bound(attributes[side], math.prod(shape), dtype, side) for side in ("low", "high")}
    return {**space, "shape": shape, "dtype": dtype.name, **bounds}


def _bound(text: str, size: int, dtype: np.dtype[Any], side: str) -> list[Any]:
    """Where NumPy shortened the text and the rest is not all one number, the widest that `dtype` allows."""
    values, widest = np.array(_numbers(text)), -np.inf if side == "low" else np.inf
    if values.size != size:
        values = np.array([values[0] if len(set(values)) == 1 else widest])
    if dtype.kind in "iu":  # Short of the very end, which a float may round past.
        limits = np.iinfo(dtype)
        values = values.clip(limits.min, min(limits.max, 2**62))
    with np.errstate(over="ignore"):
        return [None if value == widest else value for value in values.astype(dtype).tolist()]
