"""What an agent knows about an env: arrays and action indices, with no Gymnasium in them."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

PLAIN = ""
"""The name of the only leaf of a space that is not a Dict or a Tuple."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of an observation, without its batch axis."""

    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8", "bool", "int64"]
    low: np.ndarray
    """Lower bounds, broadcastable to `shape`; may be infinite."""
    high: np.ndarray
    """Upper bounds, inclusive."""
    integral: bool = False
    """Whether it takes whole values only."""
    categorical: bool = False
    """Whether its values are labels 0 .. high (int64) and not quantities."""
    image_axes: tuple[int, int] | None = None
    """The axes of height and width, if it is an image. Every other axis holds channels."""
    stack_axis: int | None = None
    """The axis along which the env stacks its latest frames, oldest first, if it does."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, eq=False)
class Layout:
    """The leaves of an observation by dotted path, in a fixed order, and the actions 0 .. n_actions - 1."""

    leaves: dict[str, Leaf]
    n_actions: int
    masked: bool = False
    """Whether the env says which actions are legal."""
