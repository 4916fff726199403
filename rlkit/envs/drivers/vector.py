"""Drives a vector env: it steps all its envs in one call, and may reset them by itself."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rlkit.envs.drivers.driver import LATE_MASK, MASK_METHOD, MaskSource, Purpose, find_mask_source
from rlkit.envs.drivers.vector_apis import VectorApi, row_of
from rlkit.envs.record import StepRecord
from rlkit.envs.resuming.layers import Layer, layers_of
from rlkit.envs.resuming.stack import Stack
from rlkit.envs.resuming.vector import Journal, SavedStates, can_replay
from rlkit.envs.spaces.actions import MASK_KEY
from rlkit.envs.spaces.guards import Violation, checked_rewards


class VectorDriver:
    def __init__(self, api: VectorApi) -> None:
        self._api, self.source, self.facts = api, api.source, api.facts
        self._n_envs = api.facts.n_envs
        self.mask_source: MaskSource = None
        self.infos: Any = None
        self.last = [False] * self._n_envs
        self._resetting = np.zeros(self._n_envs, bool)
        """The next-step envs whose coming step only resets them."""
        self._journal: Journal | None = None

    def attach(self, record: StepRecord, purpose: Purpose) -> None:
        self._record, self._purpose, api, layers = record, purpose, self._api, layers_of(self.source)
        members = [Stack(one) for one in api.members()] if purpose.trains else []
        self._states = SavedStates(Stack(layers, may_replay=False), members, self._resetting, api.is_remote)
        if purpose.trains and can_replay(Stack(layers), members):
            self._journal = Journal(self._n_envs, members, api.can_restart, api.reseed_interval)
        elif api.is_remote and api.can_restart and api.mode is AutoresetMode.NEXT_STEP:
            api.mode = AutoresetMode.DISABLED  # A worker's pending reset could not be saved.
        if api.mode is AutoresetMode.SAME_STEP and purpose.trains:
            api.keep_finals(purpose.obeys_masks)

    def reset(self, seed: int | None) -> None:
        api, record, everyone = self._api, self._record, list(range(self._n_envs))
        obs, self.infos = api.reset(self._journal.before_reset(seed) if self._journal else seed)
        self._batch, self._restarted = obs, dict[int, Any]()
        record.now.write_all(obs)
        in_info = api.info_masks(self.infos, everyone) is not None
        self.mask_source = find_mask_source(record, self._purpose, in_info, api.has(MASK_METHOD))
        masks = self._masks(obs, everyone)
        for row in everyone:
            if masks is not None:
                record.now.write_mask(row, masks[row])
            self._note_started(row)

    def _restart(self, row: int, seed: int | None) -> None:
        obs, mask = self._api.reset_one(row, seed)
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
        api, record, arrays, journal = self._api, self._record, self._record.arrays, self._journal
        if journal:
            journal.before_step(arrays.action)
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
            if journal:
                journal.after_next_step(resetting, over)
            self._resetting[:] = over
        for row in ended:
            if same_step:
                self._write_final(row, *api.final(self.infos, row))
            info = api.last_info(self.infos, row)
            record.end_episode(row, info, api.report(self.infos, row), self.facts.counts_lives)
            # Envs step together, so only one that is alone can be left at its last episode's end.
            is_ours = api.mode is AutoresetMode.DISABLED and not (self.last[row] and self._n_envs == 1)
            if is_ours or (journal and journal.is_due(row)):
                self._restart(row, journal.before_restart(row) if journal else None)
        return int(np.count_nonzero(live))

    def _write_final(self, row: int, obs: Any, mask: Any) -> None:
        after, arrays = self._record.after, self._record.arrays
        try:
            after.rows[row](obs)
        except Violation as violation:
            raise Violation(f"at the episode's end, {violation}", row) from None
        if self.mask_source:
            after.write_mask(row, obs[MASK_KEY] if self.mask_source == "key" else mask, final=True)
        if self.mask_source == "method" and mask is None and arrays.truncated[row] and self._purpose.trains:
            raise Violation(
                f"an episode was cut off, and the env was reset before {MASK_METHOD}() could be asked about "
                f"its last state, whose value is needed. Return the mask in info[{MASK_KEY!r}], or pass a "
                "function that makes one env, with env_workers=",
                row,
            )

    def observation(self, env: int) -> Any:
        return self._restarted[env] if env in self._restarted else row_of(self._batch, env)

    def state_dict(self) -> dict[str, Any]:
        return (self._journal or self._states).state_dict()

    def decline(self, state: dict[str, Any]) -> str | None:
        return (self._journal or self._states).decline(state)

    def restore(self, state: dict[str, Any]) -> None:
        if (journal := self._journal) is None:
            self._states.load_state_dict(state)
            return
        arrays = self._record.arrays

        def step(actions: np.ndarray) -> None:
            arrays.action[:] = np.where(actions < 0, arrays.now.mask.argmax(1), actions)
            self.step()

        self._journal = None  # So that no env takes a new origin on the way.
        try:
            journal.replay(state, self.reset, self._restart, step)
            journal.after_next_step(np.zeros(0), self._resetting)
        finally:
            self._journal = journal
            self._record.finished.clear()

    def layers(self) -> list[list[Layer]]:
        """Those of each env, after the vector env's own."""
        return [layers_of(self.source) + member for member in self._api.members() or [[]]]

    def render(self) -> Any:
        return self._api.render()

    def close(self) -> None:
        self.source.close()
