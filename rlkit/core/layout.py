"""What an agent knows about an env: arrays and action indices, with no Gymnasium in them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

PLAIN = ""
"""The name of the only leaf of a space that is not a Dict or a Tuple."""
_MOST_LOOSE_LEAVES = 16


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

    @cached_property
    def bundles(self) -> dict[str, list[str]]:
        """The leaves that are kept flat and side by side in one array, under the name of the first.

        Compiling takes time for each array, so where there are many, each dtype has one. Images stay apart.
        """
        small = {name: leaf for name, leaf in self.leaves.items() if leaf.image_axes is None}
        by_dtype: dict[str, list[str]] = {}
        for name, leaf in small.items() if len(small) > _MOST_LOOSE_LEAVES else ():
            by_dtype.setdefault(leaf.dtype, []).append(name)
        return {names[0]: names for names in by_dtype.values()}

    @cached_property
    def arrays(self) -> dict[str, Leaf]:
        """What is stored and computed on: each bundle, and each leaf that is in none."""
        return {
            name: _joined([self.leaves[one] for one in self.bundles[name]]) if name in self.bundles else leaf
            for name, leaf in self.leaves.items()
            if name in self.bundles or not self.bundles or leaf.image_axes is not None
        }


def _joined(leaves: list[Leaf]) -> Leaf:
    low, high = (
        np.concatenate([np.broadcast_to(getattr(leaf, side), leaf.shape).ravel() for leaf in leaves])
        for side in ("low", "high")
    )
    return Leaf(low.shape, leaves[0].dtype, low, high, categorical=leaves[0].categorical)
