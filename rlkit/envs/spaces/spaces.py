"""Translates between an env's observations and actions and the agent's arrays and indices."""

from copy import copy
from dataclasses import replace
from math import isfinite
from reprlib import repr as brief
from typing import Any

import gymnasium
import numpy as np

from rlkit.core.errors import EnvError
from rlkit.core.layout import PLAIN, Layout
from rlkit.envs.spaces.actions import MASK_KEY, Actions
from rlkit.envs.spaces.as_json import SpaceReader, space_to_json
from rlkit.envs.spaces.fields import SMALL, Field, Path, fields_of
from rlkit.envs.spaces.guards import Violation, numbers

_FLOAT32 = np.dtype(np.float32)


class Spaces:
    """The Gymnasium spaces of one env, and their `Layout`. It needs no env.

    `stack_axis` is the axis along which the env stacks the frames of its images, if it is known to.
    With `bounded`, a whole number outside its Box is refused.
    """

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        masked: bool = False,
        stack_axis: int | None = None,
        bounded: bool = False,
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.stack_axis, self.bounded = stack_axis, bounded
        self.actions = Actions(action_space)
        self.fields = fields_of(observation_space, stack_axis, bounded)
        self.has_mask_key = any(field.path[:1] == (MASK_KEY,) for field in self.fields.values())
        leaves = {name: field.leaf for name, field in self.fields.items()}
        self.layout = Layout(leaves, self.actions.count, masked or self.has_mask_key)
        plain = leaves.get(PLAIN)
        is_short = (
            plain and plain.dtype == "float32" and plain.size < SMALL and not self.fields[PLAIN].bounded
        )
        self._short_shape = plain.shape if plain and is_short else None
        self._label_count = int(plain.high) + 1 if plain and plain.categorical and not plain.shape else 0

    def with_masks(self, masked: bool) -> "Spaces":
        if masked == self.layout.masked:
            return self
        other = copy(self)
        other.layout = replace(self.layout, masked=masked)
        return other

    def encode(self, obs: Any, mask: Any = None) -> tuple[dict[str, np.ndarray], np.ndarray | None, bool]:
        """Leaves `[B, ...]`, the mask `[B, A]` if there is one, and whether `obs` was a batch.

        `obs` is one observation, a list of them, or a vector env's batch. The leaves may share its memory.
        """
        leaves, count = self._quickly(obs), None
        if leaves is None:
            if isinstance(obs, list | np.ndarray) and PLAIN not in self.fields and (rows := self._each(obs)):
                leaves = {name: np.concatenate([row[name] for row in rows]) for name in self.fields}
                count = len(rows)
                if mask is None and self.has_mask_key:
                    mask = [one[MASK_KEY] for one in obs]
            else:
                first = next(iter(self.fields.values()))
                array = numbers(first.pick(obs), first.label)
                count = len(array) if array.ndim == len(first.leaf.shape) + 1 else None
                leaves = self._convert(obs, count)
        if mask is None:
            if not self.has_mask_key:
                return leaves, None, count is not None
            mask = obs[MASK_KEY]
        legal = self.actions.mask(mask)[None] if count is None else self.actions.masks(mask, count)
        return leaves, legal, count is not None

    def _quickly(self, obs: Any) -> dict[str, np.ndarray] | None:
        """The two commonest cases, when they are plainly right: a short float32 array, and a label."""
        if type(obs) is np.ndarray:
            if (
                obs.dtype is _FLOAT32
                and obs.shape == self._short_shape
                and isfinite(sum(obs.ravel().tolist()))
            ):
                return {PLAIN: np.ascontiguousarray(obs[None])}
        elif self._label_count and type(obs) in (int, np.int64):
            label = int(obs) - int(self.fields[PLAIN].start)
            if 0 <= label < self._label_count:
                return {PLAIN: np.array([label], np.int64)}
        return None

    def _convert(self, obs: Any, count: int | None) -> dict[str, np.ndarray]:
        space = self.observation_space
        if (
            isinstance(space, gymnasium.spaces.Tuple)
            and isinstance(obs, tuple | list)
            and len(obs) > len(space)
        ):
            raise Violation(f"the observation has {len(obs)} parts, but its space has {len(space)}")
        return {
            name: np.ascontiguousarray(field.convert(field.pick(obs), count))
            for name, field in self.fields.items()
        }

    def _each(self, observations: Any) -> list[dict[str, np.ndarray]] | None:
        """The leaves of each observation in a list, or None if the list is one Tuple observation."""
        try:
            return [self._convert(one, None) for one in observations]
        except Violation:
            space = self.observation_space
            if isinstance(space, gymnasium.spaces.Tuple) and len(observations) == len(space):
                first = next(iter(self.fields.values()))
                if numbers(first.pick(observations), first.label).shape == first.leaf.shape:
                    return None
            raise

    def decode(self, indices: np.ndarray, batched: bool) -> Any:
        """What the env's `step` takes for `indices` `[B]`: a batch of actions, or else the only one."""
        return self.actions.table[indices] if batched else self.actions.one(indices.item(0))

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": space_to_json(self.observation_space),
            "action": space_to_json(self.action_space),
            "masked": self.layout.masked,
            "stack_axis": self.stack_axis,
        }

    @classmethod
    def from_json(cls, data: Any, bounded: bool = False) -> "Spaces":
        try:
            masked, stack_axis = data["masked"], data["stack_axis"]
            if type(masked) is not bool or type(stack_axis) not in (int, type(None)):
                raise ValueError("a bad 'masked' or 'stack_axis'")
            observation_space, action_space = (
                SpaceReader().read(data[key]) for key in ("observation", "action")
            )
            return cls(observation_space, action_space, masked=masked, stack_axis=stack_axis, bounded=bounded)
        except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
            raise EnvError(f"The saved spaces are not valid: {str(error)[:200]}") from error

    def require_same(self, other: "Spaces") -> None:
        """Raises unless an agent made for these spaces can act in an env with the `other` ones."""
        ours, theirs = self._by_path(), other._by_path()
        for path in {**ours, **theirs}:
            mine, yours = ours.get(path), theirs.get(path)
            if not (mine and yours and _signature(mine) == _signature(yours)):
                label = {**ours, **theirs}[path].label
                raise _mismatch(label, mine.space if mine else "absent", yours.space if yours else "absent")
        if not np.array_equal(self.actions.table, other.actions.table):
            raise _mismatch("the action space", self.action_space, other.action_space)

    def _by_path(self) -> dict[Path, Field]:
        return {field.path: field for field in self.fields.values()}


def _signature(field: Field) -> tuple[Any, ...]:
    leaf = field.leaf
    labels = (np.asarray(field.start).tolist(), leaf.high.tolist()) if leaf.categorical else None
    return leaf.shape, leaf.dtype, labels


def _mismatch(what: str, ours: Any, theirs: Any) -> EnvError:
    return EnvError(
        f"The env does not fit the agent: {what} is {_shown(theirs)} in the env, but {_shown(ours)} in the "
        "agent. Use the env that the agent was made for, with the same wrappers."
    )


def _shown(space: Any) -> str:
    if isinstance(space, gymnasium.spaces.Box):
        return f"a {space.dtype} Box of shape {brief(space.shape)}"
    return str(space)
