"""The guarded ways to write an env's observations and masks into arrays."""

from collections.abc import Callable
from math import isfinite
from operator import index, le
from typing import Any

import numpy as np

from rlkit.core.step_arrays import States
from rlkit.envs.spaces.actions import EMPTY_MASK, MASK_KEY
from rlkit.envs.spaces.fields import SMALL, Field
from rlkit.envs.spaces.guards import Violation, all_true
from rlkit.envs.spaces.spaces import Spaces

Writer = Callable[[Any], None]


class StateWriter:
    def __init__(self, spaces: Spaces, states: States, cast: bool = False) -> None:
        """With `cast`, an observation passes through `Field.cast` first."""
        self._cast = cast
        self._short = {
            name
            for name, field in spaces.fields.items()
            if np.dtype(field.space.dtype).kind == "f" and states.leaves[name].size < SMALL
        }
        """The leaves of floats that Python checks sooner than NumPy, for all envs together."""
        self._spaces, self.leaves, self.mask = spaces, states.leaves, states.mask
        self._n_envs, n_actions = self.mask.shape
        self._mask_rows = [row.view(np.uint8).data for row in self.mask]
        self._plain_mask_shape = None if spaces.actions.is_product else (n_actions,)
        self.rows = [self._writer(row) for row in range(self._n_envs)]
        """For each env, a function that checks one observation and writes it."""

    def _writer(self, row: int) -> Writer:
        fields = self._spaces.fields
        parts = [
            (field, _leaf_writer(field, self.leaves[name], row, self._cast)) for name, field in fields.items()
        ]
        if not parts[0][0].path:
            return parts[0][1]

        def write_parts(obs: Any) -> None:
            for field, write in parts:
                write(field.pick(obs))

        return write_parts

    def write_all(self, batch: Any) -> None:
        """Checks a vector env's batch of observations and writes it."""
        for name, field in self._spaces.fields.items():
            value, target = field.pick(batch), self.leaves[name]
            if not (
                name in self._short and _is_like(value, target) and isfinite(sum(value.ravel().tolist()))
            ):
                value = field.convert(field.cast(value, self._n_envs) if self._cast else value, self._n_envs)
            target[...] = value

    def write_mask(self, row: int, value: Any, final: bool = False) -> None:
        """A `final` state may have an empty mask or none. It gets a full one, over which a max is finite."""
        if value is None:
            if not final:
                raise Violation(f"info[{MASK_KEY!r}] is missing, but the first reset gave it", row)
            flags = b""
        elif type(value) is np.ndarray and value.shape == self._plain_mask_shape and _is_flags(value):
            flags = value.tobytes()
        else:
            try:
                flags = self._spaces.actions.mask(value).tobytes()
            except Violation as violation:
                raise Violation(str(violation), row) from None
        if 1 in flags:
            self._mask_rows[row][:] = flags
        elif final:
            self.mask[row] = True
        else:
            raise Violation(EMPTY_MASK, row)


def _leaf_writer(field: Field, array: np.ndarray, row: int, cast: bool) -> Writer:
    """Writes a value that is plainly right at once, and leaves every other to `Field.convert`."""
    leaf, target = field.leaf, array[row, ...]
    shape, is_small, flat = leaf.shape, leaf.size < SMALL, target.reshape(-1).data
    plain_kinds = "iu" if cast and np.dtype(field.space.dtype).kind != "f" else "fiu"

    def write_any(value: Any) -> None:
        target[...] = field.convert(field.cast(value) if cast else value)[0]

    def write_label(value: Any) -> None:
        try:
            label = index(value) - start
        except TypeError:
            label = -1
        if 0 <= label <= top:
            flat[0] = label
        else:
            write_any(value)

    def write_labels(value: Any) -> None:
        if type(value) is np.ndarray and value.dtype.kind == "i" and value.shape == shape:
            target[...] = value
            if all(map(le, unsigned, tops)):  # a negative label reads as a huge one
                return
        write_any(value)

    def write_floats(value: Any) -> None:
        if type(value) is np.ndarray and value.shape == shape and value.dtype.kind in plain_kinds:
            target[...] = value
            if isfinite(sum(flat)) if is_small else all_true(np.isfinite(target)):
                return
        write_any(value)

    def write_bytes(value: Any) -> None:
        if (
            type(value) is np.ndarray
            and value.shape == shape
            and (value.dtype is target.dtype or _is_flags(value))
        ):
            target[...] = value
        else:
            write_any(value)

    if field.bounded:
        return write_any
    if not leaf.categorical:
        return write_floats if leaf.dtype == "float32" else write_bytes
    if not shape:
        start, top = int(field.start), int(leaf.high)
        return write_label
    unsigned, tops = target.reshape(-1).view(np.uint64).data, leaf.high.ravel().tolist()
    return write_labels if is_small and not field.start.any() else write_any


def _is_like(value: Any, target: np.ndarray) -> bool:
    return type(value) is np.ndarray and value.dtype is target.dtype and value.shape == target.shape


def _is_flags(array: np.ndarray) -> bool:
    """Whether it holds bytes that are all 0 or 1, as int8 masks and MultiBinary observations do."""
    return array.itemsize == 1 and not array.tobytes().strip(b"\0\1")
