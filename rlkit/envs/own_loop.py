"""The steps of a loop that the user runs: checked, and written as an env's would be.

A call that is refused changes nothing: it writes only to arrays that the next call would fill again.
"""

from reprlib import repr as brief
from typing import Any

import numpy as np

from rlkit.core.errors import SpecError
from rlkit.envs.record import StepRecord
from rlkit.envs.spaces.actions import MASK_KEY
from rlkit.envs.spaces.guards import FLOAT32_MAX, Violation, checked_reward, numbers

_RESET_STEP = (
    "this looks like the step on which a Gymnasium vector env resets, which is no transition: it starts at "
    "an episode's last observation, and has no reward. Pass live=~(terminated | truncated) of the step "
    "before; or live=True if you reset the envs yourself"
)


class OwnLoop:
    def __init__(self, record: StepRecord, masked: bool) -> None:
        self.record, self.masked, arrays = record, masked, record.arrays
        self.finished, self.is_waiting = record.finished, False
        """True between `act` and `observe`."""
        self._spaces, self._rows = record.spaces, range(arrays.n_envs)
        self._is_batch = arrays.n_envs > 1
        self._given: Any = None
        self._ended: set[int] = set()
        """The envs whose last step ended an episode, and which have shown no other observation since."""
        self._resets_itself = False
        """Whether the user's loop is known to start each episode before it acts."""
        self._now, self._after = arrays.now.memory, arrays.after.memory
        self._write_one, self._index = record.after.rows[0], self._spaces.actions.index
        self._columns: Any = [
            array.data for array in (arrays.action, arrays.reward, arrays.terminated, arrays.truncated)
        ]
        self._first, self._live = arrays.first.data, arrays.live.data
        self._totals: Any = record.returns.data, record.lengths.data
        self._rewards = [0.0] * arrays.n_envs

    def start_step(self, obs: Any, masks: Any, episode_start: Any) -> None:
        """Take the observations to act on."""
        starts = None if episode_start is None else self._flags("episode_start", episode_start)
        if self.is_waiting and not (starts and all(starts)):
            raise SpecError(
                "act was called twice with no observe between. Report the step with observe, or drop it with "
                "act(obs, episode_start=True). To choose without learning, use predict"
            )
        is_batch, masks = self._write(obs, masks)
        moved = self._moved() if self._after != self._now else ()
        if masks is not None or self.masked:
            self._write_masks(masks, "action_masks", self._ended.difference(moved) if is_batch else ())
        for row in moved:
            self._resets_itself |= row in self._ended
        if starts:
            moved = [row for row in self._rows if starts[row] or row in moved]
        for row in moved:
            self._ended.discard(row)
            self.record.start_episode(row)
        self._now[:] = self._after
        self._given, self._is_batch, self.is_waiting = obs, is_batch, True

    def proposal(self) -> Any:
        if self._is_batch:
            return self._spaces.decode(self.record.arrays.action, True)
        return self._spaces.actions.one(self._columns[0][0])

    def end_step(self, obs: Any, step: tuple[Any, ...], next_obs: Any, masks: Any, live: Any) -> int:
        """Take what followed, where `step` is the action, the reward and the two flags. Counts the steps."""
        if obs is not self._given and (self._write(obs, None)[0] != self._is_batch or self._moved()):
            raise Violation(
                "observe was given another obs than act was. Its order is obs, action, reward, next_obs"
            )
        if self._is_batch or live is not None:
            self._take_rows(step, live)
        else:
            self._take(0, True, *step)
        is_batch, masks = self._write(next_obs, masks)
        if is_batch != self._is_batch:
            raise Violation("one of obs and next_obs is a batch, and the other is not")
        _, _, terminated, truncated = self._columns
        if masks is not None or self.masked:
            # A cut-off episode is valued by the best legal action, so only a termination needs no mask.
            final = [row for row in self._rows if terminated[row] or (truncated[row] and masks is not None)]
            self._write_masks(masks, "next_action_masks", final)

        self._now[:], self._given, self.is_waiting = self._after, None, False
        (returns, lengths), count = self._totals, 0
        self._ended.clear()
        for row in self._rows:
            self._first[row] = not self._live[row]
            if self._live[row]:
                count += 1
                returns[row] += self._rewards[row]
                lengths[row] += 1
                if terminated[row] or truncated[row]:
                    self.record.end_episode(row, {})
                    self._ended.add(row)
        return count

    def _take_rows(self, step: tuple[Any, ...], live: Any) -> None:
        names = ("action", "reward", "terminated", "truncated")
        columns = list(map(self._column, names, step)) if self._is_batch else [[value] for value in step]
        lives = [True] * len(self._rows) if live is None else self._flags("live", live)
        for row, values in enumerate(zip(lives, *columns, strict=True)):
            try:
                self._take(row, *values)
            except Violation as violation:
                raise Violation(f"in row {row}, {violation}") from None
        _, rewards, terminated, truncated = self._columns
        for row in () if live is not None or self._resets_itself else self._ended:
            if not (rewards[row] or terminated[row] or truncated[row]):
                raise Violation(f"in row {row}, {_RESET_STEP}")

    def _take(self, row: int, live: bool, action: Any, reward: Any, terminated: Any, truncated: Any) -> None:
        actions, rewards, terminations, truncations = self._columns
        actions[row] = index = self._index(action)
        if self.masked and live and not self.record.arrays.now.mask[row, index]:
            raise Violation(f"the action is {action}, which the mask that act was given does not allow")
        if type(reward) is not float or not -FLOAT32_MAX <= reward <= FLOAT32_MAX:
            reward = checked_reward(reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
        self._rewards[row] = rewards[row] = reward
        terminations[row], truncations[row] = live and terminated, live and truncated and not terminated
        self._live[row] = live

    def _write(self, obs: Any, masks: Any) -> tuple[bool, Any]:
        """Into the arrays of the state after a step. Returns whether it was a batch, and its masks."""
        if not self._is_batch:
            try:
                self._write_one(obs)
            except Violation:
                pass  # It may be a batch of one. If not, it is refused again below.
            else:
                return False, obs[MASK_KEY] if masks is None and self._spaces.has_mask_key else masks
        leaves, own_masks, is_batch = self._spaces.encode(obs)
        if (count := len(next(iter(leaves.values())))) != len(self._rows):
            raise Violation(f"the agent has n_envs={len(self._rows)}, but was given {count} observations")
        for name, leaf in leaves.items():
            self.record.after.leaves[name][...] = leaf
        if masks is None:
            return is_batch, own_masks if is_batch or own_masks is None else own_masks[0]
        return is_batch, self._spaces.actions.masks(masks, count) if is_batch else masks

    def _write_masks(self, masks: Any, name: str, final: Any) -> None:
        if not self.masked:
            raise Violation(f"{name} is given, but this agent began to learn without masks. Leave it out")
        if masks is None and len(final) < len(self._rows):
            raise Violation(f"this agent learns with masks, so it needs {name}")
        is_batch = isinstance(masks, np.ndarray) and masks.shape == self.record.after.mask.shape
        for row in self._rows:
            self.record.after.write_mask(row, masks[row] if is_batch else masks, row in final)

    def _moved(self) -> list[int]:
        """The envs whose observation just written is not the one where they stand."""
        now, after = self.record.arrays.now.arrays, self.record.arrays.after.arrays
        differs = [(now[name] != after[name]).reshape(len(self._rows), -1).any(1) for name in now]
        return np.any(differs, axis=0).nonzero()[0].tolist()

    def _column(self, name: str, values: Any) -> list[Any]:
        array = numbers(values, name)
        if array.shape[:1] != (len(self._rows),):
            raise Violation(
                f"{name} has shape {array.shape}, but needs a row for each of {len(self._rows)} envs"
            )
        return array.tolist()

    def _flags(self, name: str, values: Any) -> list[bool]:
        column = self._column(name, values) if np.ndim(values) else [values] * len(self._rows)
        return [_flag(name, value) for value in column]

    def state_dict(self) -> dict[str, Any]:
        flags = {"waiting": self.is_waiting, "batch": self._is_batch, "resets_itself": self._resets_itself}
        return {**flags, "ended": sorted(self._ended)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_waiting, self._is_batch, self._resets_itself = (
            bool(state[key]) for key in ("waiting", "batch", "resets_itself")
        )
        self._ended = set(state["ended"]).intersection(self._rows)


def _flag(name: str, value: Any) -> bool:
    if not (isinstance(value, int | float | np.generic) or np.shape(value) == ()) or value not in (0, 1):
        raise Violation(f"{name} is {brief(value)}, but must be True or False")
    return bool(value)
