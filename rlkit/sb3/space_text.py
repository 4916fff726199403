"""Gymnasium spaces from the text that a Stable-Baselines3 archive keeps beside their pickles."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.spaces.fields import MAX_NUMBERS

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf)|True|False")
_DICT_ENTRY = re.compile(r"""(?:'([^']{0,1000})'|"([^"]{0,1000})")[:,] ([A-Za-z]+)\(""")


def read_space(entry: Mapping[str, Any]) -> spaces.Space:
    """Raises `ValueError` or `LookupError` for what it cannot read."""
    kind = entry[":type:"].rpartition(".")[2].rstrip("'>")
    if kind != "Dict":
        return _space(kind, {**entry, "shape": entry.get("_shape", entry.get("shape"))})
    text = entry["spaces"]
    heads = list(_DICT_ENTRY.finditer(text))
    ends = [*(head.start() for head in heads[1:]), len(text)]
    return spaces.Dict(
        [
            (head[1] or head[2], _space(head[3], _attributes(head[3], text[head.end() : end])))
            for head, end in zip(heads, ends, strict=True)
        ]
    )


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


def _space(kind: str, attributes: Mapping[str, Any]) -> spaces.Space:
    start = _whole(attributes.get("start"))
    if kind == "Discrete":
        return spaces.Discrete(_whole(attributes["n"])[0], start=start[0] if start else 0)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(_whole(attributes["nvec"]), start=start or None)
    shape = tuple(_whole(attributes["shape"]))
    if math.prod(shape) > MAX_NUMBERS:
        raise ValueError(f"an observation has more than {MAX_NUMBERS:,} numbers")
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind != "Box":
        raise ValueError(f"a space of the kind {kind[:50]!r} is not supported")
    dtype = np.dtype(attributes["dtype"])
    low, high = (_bound(attributes[side], shape, dtype, side) for side in ("low", "high"))
    return spaces.Box(low, high, shape, dtype.type)


def _bound(text: str, shape: tuple[int, ...], dtype: np.dtype[Any], side: str) -> np.ndarray:
    """Where NumPy shortened the text and the rest is not all one number, the widest that `dtype` allows."""
    values = np.array(_numbers(text))
    if values.size == math.prod(shape):
        values = values.reshape(shape)
    else:
        widest = -np.inf if side == "low" else np.inf
        values = np.full(shape, values[0] if len(set(values)) == 1 else widest)
    if dtype.kind in "iu":  # Short of the very end, which a float may round past.
        limits = np.iinfo(dtype)
        values = values.clip(limits.min, min(limits.max, 2**62))
    with np.errstate(over="ignore"):
        return values.astype(dtype)
