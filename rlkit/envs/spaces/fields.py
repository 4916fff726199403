"""Takes an observation space apart into leaves, and checks the values of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from reprlib import repr as brief
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.core.errors import EnvError
from rlkit.core.layout import PLAIN, Leaf
from rlkit.envs.spaces.guards import Violation, all_true, numbers, require

Path = tuple[str | int, ...]

# Below this many numbers, Python's sum over a memoryview finds a NaN or an infinity sooner than NumPy does.
SMALL = 48
MAX_NUMBERS = 2**24
MAX_LEAVES = 10_000
MAX_DEPTH = 32
_MIN_SIDE = 5
_MIN_SIDE_WITHOUT_CHANNELS = 16


@dataclass(frozen=True, eq=False)
class Field:
    """A leaf, and where it is in the env's observations."""

    path: Path
    space: spaces.Space
    leaf: Leaf
    bounded: bool = False
    """Whether a value outside the bounds of a Box of whole numbers is refused."""

    @cached_property
    def label(self) -> str:
        return _label(self.path)

    @cached_property
    def start(self) -> Any:
        """The env's own value for label 0."""
        return np.asarray(getattr(self.space, "start", 0), np.int64)

    def pick(self, obs: Any) -> Any:
        """This leaf's part of one observation, or of a batch in a vector env's form."""
        try:
            for key in self.path:
                obs = obs[key]
        except (LookupError, TypeError):
            raise Violation(f"{self.label} is missing from {brief(obs)}") from None
        return obs

    def cast(self, value: Any, count: int | None = None) -> Any:
        """`value` as an array of the space would hold it. What fits no such array is left for `convert`."""
        array, dtype = numbers(value, self.label), np.dtype(self.space.dtype)
        shape = self.leaf.shape if count is None else (count, *self.leaf.shape)
        if array.shape == shape and (array.dtype == dtype or dtype.kind == "f"):
            return array
        held = np.empty(shape, dtype if dtype.kind != "f" and np.isfinite(array).all() else array.dtype)
        try:
            with np.errstate(invalid="ignore"):
                if count is None:
                    held[...] = array
                else:  # Row by row, or one number for each env would be spread over every env's row.
                    for row, own in zip(range(count), array, strict=True):
                        held[row, ...] = own
        except (TypeError, ValueError):
            return array
        return held

    def convert(self, value: Any, count: int | None = None) -> np.ndarray:
        """One value, or a batch of `count`, checked and as `[B, ...]` in the leaf's dtype. May alias it."""
        leaf, array = self.leaf, numbers(value, self.label)
        shape = leaf.shape if count is None else (count, *leaf.shape)
        if array.shape != shape:
            raise Violation(f"{self.label} has shape {array.shape}, but its space needs {shape}")
        if count is None:
            array = array[None]
        if self.bounded:
            box: Any = self.space
            good = (array >= box.low) & (array <= box.high) & (array == np.floor(array))
            require(good, array, self.label, f"a whole number within {box}, as a table has no row for others")
        if leaf.dtype == "float32":
            cast = array
            if array.dtype != np.float32:
                with np.errstate(over="ignore"):
                    cast = array.astype(np.float32)
            require(np.isfinite(cast), array, self.label, "finite in float32")
            return cast
        if not leaf.categorical and array.dtype == leaf.dtype:
            return array
        top = leaf.high if leaf.categorical else 1 if leaf.dtype == "bool" else 255
        good = (array >= self.start) & (array <= self.start + top)
        if array.dtype.kind == "f":
            good &= array == np.floor(array)
        if not all_true(good):
            require(good, array, self.label, f"a whole number within {self.space}")
        return array.astype(np.int64) - self.start if leaf.categorical else array.astype(leaf.dtype)


def fields_of(space: spaces.Space, stack_axis: int | None, bounded: bool = False) -> dict[str, Field]:
    """The leaves by dotted path, in the space's own order. A name already taken gains underscores."""
    fields: dict[str, Field] = {}
    for path, part in _walk(space, ()):
        name = ".".join(map(str, path))
        while name in fields or (path and name == PLAIN):
            name += "_"
        leaf = _leaf(path, part, stack_axis)
        fields[name] = Field(path, part, leaf, bounded and leaf.integral and isinstance(part, spaces.Box))
    if len(fields) > MAX_LEAVES or sum(field.leaf.size for field in fields.values()) > MAX_NUMBERS:
        raise EnvError(
            f"An observation has more than {MAX_LEAVES:,} parts or {MAX_NUMBERS:,} numbers. Make it smaller."
        )
    if not fields:
        raise EnvError(f"The observation space {space} is empty. Give the agent something to observe.")
    return fields


def _walk(space: spaces.Space, path: Path) -> Iterator[tuple[Path, spaces.Space]]:
    if len(path) > MAX_DEPTH:
        raise EnvError(f"The observation space is nested more than {MAX_DEPTH} deep. Make it flatter.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            if not isinstance(key, str | int):
                raise EnvError(f"The observation space has the key {key!r}. Use strings as keys.")
            yield from _walk(part, (*path, key))
    elif 0 not in (getattr(space, "shape", None) or ()):
        yield path, space


def _label(path: Path) -> str:
    return "the observation" + "".join(f"[{key!r}]" for key in path)


def _leaf(path: Path, space: spaces.Space, stack_axis: int | None) -> Leaf:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int64)
        high = np.asarray(counts - 1)
        return Leaf(counts.shape, "int64", np.zeros_like(high), high, integral=True, categorical=True)
    if isinstance(space, spaces.MultiBinary):
        return Leaf(space.shape, "bool", np.zeros((), np.float32), np.ones((), np.float32), integral=True)
    if not isinstance(space, spaces.Box):
        keeping = "Keep only the other keys with gymnasium.wrappers.FilterObservation(env, keys), or turn"
        raise EnvError(
            f"rlkit cannot use {_label(path)}, a {type(space).__name__}. {keeping if path else 'Turn'} it "
            "into a Box, Discrete, MultiDiscrete or MultiBinary with gymnasium.wrappers.TransformObservation."
        )
    with np.errstate(over="ignore"):
        low, high = (
            compact(np.where(bounded, bound, infinity).astype(np.float32))
            for bound, bounded, infinity in (
                (space.low, space.bounded_below, -np.inf),
                (space.high, space.bounded_above, np.inf),
            )
        )
    kind = space.low.dtype.kind
    dtype: Any = str(space.dtype) if space.dtype in (np.uint8, np.bool_) else "float32"
    is_pixels = dtype != "float32" or (kind == "f" and (low >= 0).all() and (high <= 1).all())
    axes = _image_axes(space.shape, stack_axis) if is_pixels else None
    return Leaf(
        space.shape,
        dtype,
        low,
        high,
        integral=kind != "f" and space.is_bounded(),
        image_axes=axes,
        stack_axis=stack_axis % len(space.shape) if axes and stack_axis is not None else None,
    )


def compact(values: np.ndarray) -> np.ndarray:
    """One number in place of an array that only repeats it."""
    if values.size and (values == values.flat[0]).all():
        return np.asarray(values.flat[0])
    return values


def _image_axes(shape: tuple[int, ...], stack_axis: int | None) -> tuple[int, int] | None:
    if not 2 <= len(shape) <= 4:
        return None
    axes = list(range(len(shape)))
    if stack_axis is not None or len(axes) == 4:
        del axes[stack_axis or 0]
    if len(axes) == 3:
        first, middle, last = (shape[axis] for axis in axes)
        # A square pair is the picture (MinAtar has 10x10x10); otherwise the shorter end holds the channels.
        channels_last = first == middle or (middle != last and last <= first)
        del axes[2 if channels_last else 0]
    min_side = _MIN_SIDE_WITHOUT_CHANNELS if len(shape) == 2 else _MIN_SIDE
    if len(axes) != 2 or min(shape[axis] for axis in axes) < min_side:
        return None
    return axes[0], axes[1]
