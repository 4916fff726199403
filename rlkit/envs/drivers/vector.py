"""Drives a vector env: it steps all its envs in one call, and may reset them by itself."""

import logging
from collections import deque
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rlkit.core.random import derive_seed
from rlkit.envs.drivers.driver import (
    LATE_MASK,
    MASK_METHOD,
    SEED_RANGE,
    MaskSource,
    Purpose,
    find_mask_source,
)
from rlkit.envs.drivers.vector_apis import VectorApi, row_of
from rlkit.envs.record import StepRecord
from rlkit.envs.resuming.layers import layers_of
from rlkit.envs.resuming.stack import MAX_REPLAY, TOO_LONG, Origin, Stack
from rlkit.envs.spaces.actions import MASK_KEY
from rlkit.envs.spaces.guards import Violation, checked_rewards

_MAX_ACTIONS_KEPT = 2**24
# If the first so many cut-off episodes all end where the next begins, the env seems to reuse its array.
_SUSPICIOUS_ENDINGS = 8


class VectorDriver:
    def __init__(self, api: VectorApi) -> None:
        self._api, self.source, self.facts = api, api.source, api.facts
        self._n_envs = api.facts.n_envs
        self.mask_source: MaskSource = None
        self.infos: Any = None
        self.last = [False] * self._n_envs
        self._resetting = np.zeros(self._n_envs, bool)
        """The next-step envs whose coming step only resets them."""
        self._unchanged_endings = 0
        self._origins: list[Origin | None] = [None] * self._n_envs
        self._ages = np.zeros(self._n_envs, np.int64)
        """How many rows of the log each env has stepped since its origin."""
        self._coming: dict[int, Origin] = {}

    def attach(self, record: StepRecord, purpose: Purpose) -> None:
        self._record, self._purpose = record, purpose
        layers = layers_of(self.source)
        members = self._api.members() if purpose.trains else []
        self._outer, self._members = Stack(layers, may_replay=False), [Stack(one) for one in members]
        self._replays = purpose.trains and _can_replay(Stack(layers), self._members)
        api = self._api
        if api.is_remote and api.can_restart and api.mode is AutoresetMode.NEXT_STEP and not self._replays:
            api.mode = AutoresetMode.DISABLED  # A worker's pending reset could not be saved.
        longest = min(MAX_REPLAY, _MAX_ACTIONS_KEPT // self._n_envs)
        self._log = deque[bytes](maxlen=longest if self._replays else 0)
        self._watching_finals = self._api.is_remote and purpose.trains

    def reset(self, seed: int | None) -> None:
        api, record, everyone = self._api, self._record, list(range(self._n_envs))
        self._ages[:] = 0
        if seed is None and self._api.reseed_interval and self._replays:
            seed = self._next_seed(0)
        self._origins = [self._origin(row) if seed is None else seed + row for row in everyone]
        obs, self.infos = api.reset(seed)
        self._batch, self._restarted = obs, dict[int, Any]()
        record.now.write_all(obs)
        in_info = api.info_masks(self.infos, everyone) is not None
        self.mask_source = find_mask_source(record, self._purpose, in_info, api.has(MASK_METHOD))
        masks = self._masks(obs, everyone)
        for row in everyone:
            if masks is not None:
                record.now.write_mask(row, masks[row])
            self._note_started(row)

    def _origin(self, row: int) -> Origin | None:
        """For a reset of our own. None if what it draws cannot be had again."""
        if self._replays and self._api.reseed_interval:
            return self._next_seed(row)
        return (
            self._members[row].origin() if self._replays and self._api.can_restart and self._members else None
        )

    def _next_seed(self, row: int) -> int:
        return derive_seed(0, f"after {self._origins[row]}") % SEED_RANGE

    def _restart(self, row: int, origin: Origin | None) -> None:
        obs, mask = self._api.reset_one(row, origin if isinstance(origin, int) else None)
        self._restarted[row] = obs
        try:
            self._record.now.rows[row](obs)
        except Violation as violation:
            raise Violation(f"on reset, {violation}", row) from None
        if self.mask_source == "method":
            mask = self._api.call(MASK_METHOD)[row]
        if self.mask_source:
            self._record.now.write_mask(row, obs[MASK_KEY] if self.mask_source == "key" else mask)
        self._note_started(row)
        if self._api.can_restart:
            self._origins[row], self._ages[row] = origin, 0

    def _note_started(self, row: int) -> None:
        self._record.start_episode(row)
        # Without shared memory, Gymnasium's workers still autoreset after being reset by hand.
        self._resetting[row] &= not getattr(self.source.unwrapped, "shared_memory", True)

    def _masks(self, obs: Any, restarted: list[int]) -> Any:
        """Each env's mask for the observations `obs`, or None if there are no masks."""
        if self.mask_source == "key":
            masks = obs[MASK_KEY]
            return list(zip(*masks, strict=True)) if isinstance(masks, tuple) else masks
        if self.mask_source == "method":
            return self._api.call(MASK_METHOD)
        masks = self._api.info_masks(self.infos, restarted) if self._purpose.obeys_masks else None
        if self.mask_source is None and masks is not None:
            raise Violation(LATE_MASK)
        return [None] * self._n_envs if self.mask_source and masks is None else masks

    def step(self) -> int:
        api, record, arrays = self._api, self._record, self._record.arrays
        self._log.append(arrays.action.tobytes())
        self._ages += 1
        outcome = api.step(record.spaces.decode(arrays.action, True))
        obs, reward, score, terminated, truncated, self.infos, was_reset = outcome
        self._batch, self._restarted = obs, {}
        next_step, same_step = api.mode is AutoresetMode.NEXT_STEP, api.mode is AutoresetMode.SAME_STEP
        resetting = was_reset if next_step and was_reset is not None else self._resetting
        live = np.logical_not(resetting, out=arrays.live)
        np.logical_and(terminated, live, out=arrays.terminated)
        np.logical_and(truncated, live & ~arrays.terminated, out=arrays.truncated)
        over = arrays.terminated | arrays.truncated
        ended = (over if was_reset is None else was_reset).nonzero()[0].tolist()
        rewards = checked_rewards(reward, self._n_envs) * live
        arrays.reward[:] = rewards
        record.returns += rewards if score is reward else checked_rewards(score, self._n_envs) * live
        record.lengths += live

        record.now.write_all(obs)
        masks = self._masks(obs, ended if same_step else [])
        for row in range(self._n_envs) if masks is not None else ():
            record.now.write_mask(row, masks[row], final=not same_step and row in ended)
        arrays.after.memory[:] = arrays.now.memory
        np.logical_or(over, resetting, out=arrays.first)
        if next_step:
            self._resetting = over
            if self._replays and api.can_restart and self._members:
                self._renew_origins(ended, resetting)
        for row in ended:
            if same_step:
                self._write_final(row, *api.final(self.infos, row))
            record.end_episode(row, api.report(self.infos, row), self.facts.counts_lives)
            is_due = self._replays and 0 < api.reseed_interval <= self._ages[row]
            if is_due or (api.mode is AutoresetMode.DISABLED and not self._is_done(row)):
                self._restart(row, self._origin(row))
        return int(np.count_nonzero(live))

    def _renew_origins(self, ended: list[int], reset: np.ndarray) -> None:
        """A next-step env shows its generator after its episode's last step, and resets in the next."""
        for row in self._coming.keys() & reset.nonzero()[0].tolist():
            self._origins[row], self._ages[row] = self._coming.pop(row), 0
        self._coming.update({row: self._members[row].origin() for row in ended})

    def _is_done(self, row: int) -> bool:
        """Envs step together, so only one that is alone can be left at its last episode's end."""
        return self.last[row] and self._n_envs == 1

    def _write_final(self, row: int, obs: Any, mask: Any) -> None:
        after, arrays = self._record.after, self._record.arrays
        try:
            after.rows[row](obs)
        except Violation as violation:
            raise Violation(f"at the episode's end, {violation}", row) from None
        if self.mask_source:
            after.write_mask(row, obs[MASK_KEY] if self.mask_source == "key" else mask, final=True)
        if not (arrays.truncated[row] and self._purpose.trains):
            return
        if self.mask_source == "method" and mask is None:
            raise Violation(
                f"an episode was cut off, and the env was reset before {MASK_METHOD}() could be asked about "
                f"its last state, whose value is needed. Return the mask in info[{MASK_KEY!r}], or pass a "
                "function that makes one env, with env_workers=",
                row,
            )
        if self._watching_finals:
            self._watching_finals = all(
                np.array_equal(arrays.now.arrays[name][row], final[row])
                for name, final in arrays.after.arrays.items()
            )
            self._unchanged_endings += self._watching_finals
            if self._unchanged_endings == _SUSPICIOUS_ENDINGS:
                self._watching_finals = False
                logging.getLogger("rlkit").warning(
                    "%s resets in another process, which seems to overwrite final observations. Have the env "
                    "return a new array each time.",
                    self.facts.layers[-1],
                )

    def observation(self, env: int) -> Any:
        return self._restarted[env] if env in self._restarted else row_of(self._batch, env)

    def state_dict(self) -> dict[str, Any]:
        if not self._replays:
            members = [stack.state_dict() for stack in self._members]
            return {
                "members": members,
                "vector": self._outer.state_dict(),
                "resetting": self._resetting.copy(),
            }
        log = np.frombuffer(b"".join(self._log), np.int64).reshape(-1, self._n_envs)
        members = []
        for row, (origin, age) in enumerate(zip(self._origins, self._ages, strict=True)):
            is_whole = origin is not None and age <= len(log)
            actions = log[len(log) - age :, row].astype(np.int32) if is_whole else None
            members.append({"origin": origin, "actions": actions})
        return {"members": members}

    def decline(self, state: dict[str, Any]) -> str | None:
        members = state["members"]
        if self._replays:
            logs = [member.get("actions") for member in members]
            if any(log is None or len(log) > MAX_REPLAY for log in logs):
                return f"{TOO_LONG}. Envs that rlkit makes from an id or a function have no such limit"
            origins = [member["origin"] for member in members]
            in_step = isinstance(origins[0], int) and all(len(log) == len(logs[0]) for log in logs)
            if self._api.can_restart or in_step:
                return None
            return "this kind of vector env cannot reset its envs one by one"
        obstacles = [stack.obstacle for stack in (self._outer, *self._members)]
        if "vector" not in state or any(stack.is_replayed for stack in self._members):
            obstacles.append("its wrappers and its envs cannot be restored in the same way")
        elif self._api.is_remote and state["resetting"].any():
            obstacles.append("an env in another process was about to reset")
        return next(filter(None, obstacles), None)

    def restore(self, state: dict[str, Any]) -> None:
        if self._replays:
            self._replay(state["members"])
            return
        for stack, saved in zip(self._members, state["members"], strict=True):
            stack.load_state_dict(saved)
        self._outer.load_state_dict(state["vector"])
        self._resetting[:] = state["resetting"]

    def _replay(self, members: list[dict[str, Any]]) -> None:
        """The envs step together, so one with a later origin idles until it is as far from the end."""
        arrays, ages = self._record.arrays, [len(member["actions"]) for member in members]
        actions = np.full((max(ages), self._n_envs), -1)
        for row, member in enumerate(members):
            actions[len(actions) - ages[row] :, row] = member["actions"]
        starts = len(actions) - np.array(ages if self._api.can_restart else [])
        self._replays = False  # So that no env takes a new origin on the way.
        try:
            self.reset(None if self._api.can_restart else members[0]["origin"])
            for time in range(len(actions) + 1):
                for row in np.flatnonzero(starts == time).tolist():
                    origin = members[row]["origin"]
                    self._restart(row, self._members[row].rewind(origin) if self._members else origin)
                if time < len(actions):
                    arrays.action[:] = np.where(actions[time] < 0, arrays.now.mask.argmax(1), actions[time])
                    self.step()
        finally:
            self._replays = True
            self._record.finished.clear()
        self._origins, self._ages[:] = [member["origin"] for member in members], ages
        if self._api.can_restart and self._members:
            self._coming = {row: self._members[row].origin() for row in self._resetting.nonzero()[0].tolist()}

    def render(self) -> Any:
        return self._api.render()

    def close(self) -> None:
        self.source.close()


def _can_replay(outer: Stack, members: list[Stack]) -> bool:
    is_declared = any(layer.replayable for layer in outer.layers)
    are_pure = outer.is_replayed and (is_declared or all(stack.is_replayed for stack in members))
    return are_pure and not any(stack.saves for stack in (outer, *members))
