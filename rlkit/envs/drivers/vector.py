"""Drives a vector env: it steps all its envs in one call, and may reset them by itself."""

import logging
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode

from rlkit.envs.drivers.driver import LATE_MASK, MASK_METHOD, EnvFacts, MaskSource, find_mask_source
from rlkit.envs.spaces.actions import MASK_KEY
from rlkit.envs.spaces.guards import Violation, checked_rewards

if TYPE_CHECKING:
    from rlkit.envs.envs import Envs

# If the first so many cut-off episodes all end where the next begins, the env seems to reuse its array.
_SUSPICIOUS_ENDINGS = 8


class Outcome(NamedTuple):
    obs: Any
    reward: Any
    """To learn from."""
    score: Any
    """To report: the reward before any clipping or normalising."""
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Any


class Dialect(EnvFacts, Protocol):
    """What differs between Gymnasium's vector envs and Stable-Baselines3's."""

    mode: AutoresetMode
    is_remote: bool
    """Whether the envs are in other processes."""

    def has(self, name: str) -> bool: ...

    def call(self, name: str) -> Any:
        """The results of a method of each env."""

    def reset(self, seed: int) -> tuple[Any, Any]: ...

    def reset_one(self, env: int, seed: int | None) -> tuple[Any, Any]:
        """One env's observation, and its `info["action_mask"]` or None."""

    def step(self, actions: np.ndarray) -> Outcome: ...

    def info_masks(self, infos: Any, restarted: list[int]) -> Any:
        """Each env's `info["action_mask"]` for the observations last returned. None if no env has one."""

    def final(self, infos: Any, env: int) -> tuple[Any, Any]:
        """The observation and the `info["action_mask"]` with which a same-step env's episode ended."""

    def report(self, infos: Any, env: int) -> Any:
        """The `info["episode"]` with which an episode ended, or None."""

    def render(self) -> Any: ...


class VectorDriver:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.source, self.n_envs, self.layers = dialect.source, dialect.n_envs, dialect.layers
        self.observation_space, self.action_space = dialect.observation_space, dialect.action_space
        self.stack_axis, self.time_limit = dialect.stack_axis, dialect.time_limit
        self.can_restart = dialect.can_restart
        self.mask_source: MaskSource = None
        self._resetting = np.zeros(self.n_envs, bool)
        """The next-step envs whose coming step only resets them."""
        self._watching_finals = dialect.is_remote
        self._unchanged_endings = 0

    def attach(self, envs: "Envs") -> None:
        envs.returns, envs.lengths = np.zeros(self.n_envs), np.zeros(self.n_envs, np.int64)

    def reset(self, envs: "Envs", seed: int) -> None:
        dialect, everyone = self._dialect, list(range(self.n_envs))
        obs, envs.infos = dialect.reset(seed)
        envs.now.write_all(obs)
        in_info = dialect.info_masks(envs.infos, everyone) is not None
        self.mask_source = find_mask_source(envs.spaces.has_mask_key, in_info, dialect.has(MASK_METHOD))
        masks = self._masks(obs, envs.infos, everyone)
        for row in everyone:
            if masks is not None:
                envs.now.write_mask(row, masks[row])
            self._note_started(envs, row, seeded=True)

    def restart(self, envs: "Envs", env: int, seed: int | None) -> None:
        obs, mask = self._dialect.reset_one(env, seed)
        try:
            envs.now.writers[env](obs)
        except Violation as violation:
            raise Violation(f"on reset, {violation}", env) from None
        if self.mask_source == "method":
            mask = self._dialect.call(MASK_METHOD)[env]
        if self.mask_source:
            envs.now.write_mask(env, obs[MASK_KEY] if self.mask_source == "key" else mask)
        self._note_started(envs, env, seeded=seed is not None)

    def _note_started(self, envs: "Envs", row: int, seeded: bool) -> None:
        envs.first[row] = True
        # Without shared memory, Gymnasium's workers still autoreset after being reset by hand.
        self._resetting[row] &= not getattr(self.source.unwrapped, "shared_memory", True)
        if seeded:
            envs.note_seeded(row)

    def _masks(self, obs: Any, infos: Any, restarted: list[int]) -> Any:
        """Each env's mask for the observations `obs`, or None if there are no masks."""
        if self.mask_source == "key":
            masks = obs[MASK_KEY]
            return list(zip(*masks, strict=True)) if isinstance(masks, tuple) else masks
        if self.mask_source == "method":
            return self._dialect.call(MASK_METHOD)
        masks = self._dialect.info_masks(infos, restarted)
        if self.mask_source is None and masks is not None:
            raise Violation(LATE_MASK)
        return [None] * self.n_envs if self.mask_source and masks is None else masks

    def step(self, envs: "Envs") -> int:
        dialect = self._dialect
        obs, reward, score, terminated, truncated, infos = dialect.step(envs.spaces.decode(envs.action, True))
        envs.infos = infos
        live = np.logical_not(self._resetting, out=envs.live)
        np.logical_and(terminated, live, out=envs.terminated)
        np.logical_and(truncated, live & ~envs.terminated, out=envs.truncated)
        over = envs.terminated | envs.truncated
        ended = over.nonzero()[0].tolist()
        rewards = checked_rewards(reward, self.n_envs) * live
        envs.reward[:] = rewards
        envs.returns += rewards if score is reward else checked_rewards(score, self.n_envs) * live
        envs.lengths += live

        same_step = dialect.mode is AutoresetMode.SAME_STEP
        envs.now.write_all(obs)
        masks = self._masks(obs, infos, ended if same_step else [])
        for row in range(self.n_envs) if masks is not None else ():
            envs.now.write_mask(row, masks[row], final=not same_step and row in ended)
        envs.after.memory[:] = envs.now.memory
        for row in ended:
            if same_step:
                self._write_final(envs, row, *dialect.final(infos, row))
            envs.end_episode(row, dialect.report(infos, row))

        if dialect.mode is AutoresetMode.NEXT_STEP:
            envs.first[:], self._resetting = self._resetting, over
        else:
            envs.first[:] = over
        for row in envs.first.nonzero()[0].tolist():
            seed = envs.journal.seed_if_due(row)
            if seed is not None or dialect.mode is AutoresetMode.DISABLED:
                self.restart(envs, row, seed)
        return int(np.count_nonzero(live))

    def _write_final(self, envs: "Envs", row: int, obs: Any, mask: Any) -> None:
        try:
            envs.after.writers[row](obs)
        except Violation as violation:
            raise Violation(f"at the episode's end, {violation}", row) from None
        if self.mask_source:
            envs.after.write_mask(row, obs[MASK_KEY] if self.mask_source == "key" else mask, final=True)
        if envs.truncated[row] and self._watching_finals:
            self._check_remote_final(envs, row, mask)

    def _check_remote_final(self, envs: "Envs", row: int, mask: Any) -> None:
        """A worker resets its env before we can look at the state that a cut-off episode bootstraps from."""
        unchanged = all(
            np.array_equal(envs.obs[name][row], final[row]) for name, final in envs.next_obs.items()
        )
        self._unchanged_endings += unchanged
        if self.mask_source == "method" and mask is None:
            problem = f"hides the masks of final states. Return the mask in info[{MASK_KEY!r}]"
        elif self._unchanged_endings >= _SUSPICIOUS_ENDINGS:
            problem = "seems to overwrite final observations. Have the env return a new array each time"
        else:
            self._watching_finals = unchanged
            return
        self._watching_finals = False
        logging.getLogger("rlkit").warning("%s resets in another process, which %s.", envs.name, problem)

    def render(self) -> Any:
        return self._dialect.render()

    def close(self) -> None:
        self.source.close()
