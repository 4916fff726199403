"""Checks on the values that an env gives."""

from reprlib import repr as brief
from typing import Any

import numpy as np

from rlkit.core.errors import EnvError

FLOAT32_MAX = float(np.finfo(np.float32).max)
_FEW = 16
_SCALARS = (int, float, np.floating, np.integer)


class Violation(EnvError):
    """A value outside the env's contract. `Envs` adds the env's name and the step to the message."""

    def __init__(self, cause: str, row: int | None = None) -> None:
        super().__init__(cause)
        self.row = row


def numbers(value: Any, what: str) -> np.ndarray:
    """`value` as an array of bools, integers or floats."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array
    except (TypeError, ValueError):
        pass
    raise Violation(f"{what} is {brief(value)}, but must be a number or an array of numbers")


def all_true(flags: np.ndarray) -> bool:
    """`flags.all()`, in a tenth of the time for a short array."""
    return 0 not in flags.tobytes()


def require(good: np.ndarray, values: np.ndarray, what: str, rule: str) -> None:
    """Refuses the first of `values` `[B, ...]` that is not `good`."""
    if not all_true(good):
        place = tuple(np.argwhere(~good)[0].tolist())
        where = f" at {list(place[1:])}" if place[1:] else ""
        raise Violation(f"{what} is {values[place]}{where}, but must be {rule}", place[0])


def checked_rewards(values: Any, count: int) -> np.ndarray:
    """`count` rewards in float64, each of which is finite in float32."""
    array = numbers(values, "the reward")
    if array.size != count:
        raise Violation(f"the reward has shape {array.shape}, but must be one number for each env")
    array = array.reshape(count).astype(np.float64)
    if (
        count > _FEW or not sum(map(abs, array.tolist())) <= FLOAT32_MAX
    ):  # For a few envs, far quicker than NumPy.
        require(np.abs(array) <= FLOAT32_MAX, array, "the reward", "finite in float32")
    return array


def checked_reward(value: Any) -> float:
    if isinstance(value, _SCALARS) and -FLOAT32_MAX <= (reward := float(value)) <= FLOAT32_MAX:
        return reward
    return checked_rewards(value, 1).item()


def checked_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise Violation(f"reset returned {brief(result)}, but must return (observation, info)")
    return result
