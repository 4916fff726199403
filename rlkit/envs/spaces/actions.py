"""Numbers the actions of a discrete space 0 .. A - 1, and reads the forms that their masks take."""

import math
from collections.abc import Callable
from reprlib import repr as brief
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.core.errors import EnvError
from rlkit.envs.spaces.guards import Violation, numbers, require

MASK_KEY = "action_mask"
MAX_ACTIONS = 65_536
MAX_PARTS = 64
EMPTY_MASK = "the action mask allows no action, but a state that is not final needs at least one"
_MASK = "the action mask"


class Actions:
    """A MultiDiscrete or MultiBinary space counts as the product of its parts, the last varying fastest."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.sizes = _sizes(space)
        if len(self.sizes) > MAX_PARTS or math.prod(self.sizes) > MAX_ACTIONS:
            raise EnvError(
                f"The action space {space} has more than {MAX_ACTIONS:,} actions or {MAX_PARTS} parts, "
                "and each action needs a Q-value. Offer fewer with gymnasium.wrappers.TransformAction."
            )
        self.count = math.prod(self.sizes)
        self.is_product = not isinstance(space, spaces.Discrete)
        self.start = 0 if self.is_product else int(space.start)  # type: ignore[attr-defined]
        self.table = np.arange(self.count) + self.start
        """`[A, ...]`: the env's action for each index."""
        if self.is_product:
            sizes = np.array(self.sizes)
            parts = self.table[:, None] // (self.count // sizes.cumprod()) % sizes
            self.table = parts.reshape(self.count, *space.shape or ()) + getattr(space, "start", 0)
            # Where each action's parts are in the parts' masks, laid end to end.
            self._places = parts + (sizes.cumsum() - sizes)
        self.table = self.table.astype(space.dtype)
        self.one: Callable[[int], Any] = self._copy if self.is_product else list(self.table).__getitem__
        """The env's action for an index, in the space's own type."""

    def _copy(self, index: int) -> np.ndarray:
        return self.table[index].copy()

    def index(self, action: Any) -> int:
        """The inverse of `one`."""
        if type(action) in (np.int64, int) and not self.is_product:
            index = int(action) - self.start
            if 0 <= index < self.count:
                return index
        parts = numbers(action, "the action")
        if parts.shape == self.table.shape[1:]:
            parts = (parts.astype(float) - self.table[0]).ravel()
            if ((parts >= 0) & (parts < self.sizes) & (parts == np.floor(parts))).all():
                return int(np.ravel_multi_index(tuple(parts.astype(int)), self.sizes))
        raise Violation(f"the action is {brief(action)}, but must be one of {self.space}")

    def mask(self, value: Any) -> np.ndarray:
        """One state's mask, in any of its forms, as bool `[A]`."""
        by_part = self.is_product and _is_nested(value)
        array = numbers(_flattened(value) if by_part else value, _MASK)
        if (
            isinstance(self.space, spaces.MultiBinary)
            and array.shape == self.space.shape
            and array.dtype != bool
        ):
            # Gymnasium's form: 0 or 1 fixes a switch, and 2 leaves it free.
            require(np.isin(array, (0, 1, 2))[None], array[None], _MASK, "0, 1 or 2")
            array = np.stack([array != 1, array != 0], axis=-1)
        if array.dtype != bool:
            require(((array == 0) | (array == 1))[None], array[None], _MASK, "1 (legal) or 0")
        legal = array.astype(bool).ravel()
        if self.is_product and legal.size == sum(self.sizes):
            return legal[self._places].all(axis=1)
        if array.shape == (self.count,) or (self.is_product and array.shape == self.sizes):
            return legal
        parts = f", or {sum(self.sizes)} for its parts one after another" if self.is_product else ""
        raise Violation(
            f"{_MASK} has shape {array.shape}, but {self.space} needs {self.count} entries{parts}"
        )

    def masks(self, values: Any, count: int) -> np.ndarray:
        """The masks of `count` states as bool `[count, A]`."""
        if not self.is_product and type(values) is np.ndarray and values.shape == (count, self.count):
            legal = values.astype(bool)
            if (legal == values).all():
                return legal
        if isinstance(values, tuple) and self.is_product:
            values = list(zip(*values, strict=True))  # a batch of a Tuple space
        if not hasattr(values, "__len__") or len(values) != count:
            raise Violation(f"{_MASK} must have one row for each of the {count} observations")
        legal = np.empty((count, self.count), bool)
        for row, value in enumerate(values):
            try:
                legal[row] = self.mask(value)
            except Violation as violation:
                raise Violation(str(violation), row) from None
        return legal


def _sizes(space: spaces.Space) -> tuple[int, ...]:
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape)
    if isinstance(space, spaces.Box):
        raise EnvError(
            f"The action space {space} is continuous, and value-based agents choose among discrete actions. "
            "Wrap the env in gymnasium.wrappers.DiscretizeAction(env, bins=5)."
        )
    raise EnvError(
        f"The action space {space} is not supported. Turn it into Discrete, MultiDiscrete or MultiBinary "
        "with gymnasium.wrappers.TransformAction."
    )


def _is_nested(value: Any) -> bool:
    return isinstance(value, tuple | list) and any(isinstance(v, tuple | list | np.ndarray) for v in value)


def _flattened(value: Any) -> np.ndarray:
    if _is_nested(value):
        return np.concatenate([_flattened(part) for part in value])
    return numbers(value, _MASK).ravel()
