"""Checks of the plain arguments that users pass."""

import math
import os
import secrets
from numbers import Integral, Real
from typing import Any

from rlkit.core.errors import SpecError


def require_count(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int. `1e6` is a whole number; `True` is not."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise SpecError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def require_path(name: str, value: Any) -> str:
    """`value` as text, with a leading `~` as the home folder."""
    if not isinstance(value, str | os.PathLike):
        raise SpecError(f"{name} must be the path of a file, not {value!r}")
    return os.path.expanduser(value)


def require_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise SpecError(f"{name} must be a number, not {value!r}")
    return float(value)


def resolve_seed(seed: Any) -> int:
    """A fresh seed for None."""
    if seed is None:
        return secrets.randbits(31)
    if (seed := require_count("seed", seed)) >= 2**63:
        raise SpecError(f"seed must be below 2**63, not {seed}")
    return seed
