"""How to talk to Gymnasium's vector envs and to Stable-Baselines3's, which is never imported."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from rlkit.core.errors import EnvError
from rlkit.envs.drivers.driver import MASK_METHOD, find_stack_axis, keeps_observations, layer_names
from rlkit.envs.drivers.vector import Outcome
from rlkit.envs.spaces.actions import MASK_KEY
from rlkit.envs.spaces.guards import Violation


class GymnasiumDialect:
    def __init__(self, env: VectorEnv) -> None:
        self.source, self.n_envs = env, env.num_envs
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self._core: Any = env.unwrapped
        self._has_members = isinstance(self._core, SyncVectorEnv | AsyncVectorEnv)
        self.is_remote = isinstance(self._core, AsyncVectorEnv)
        self.layers = []
        while isinstance(env, VectorWrapper):
            self.layers.append(type(env).__name__)
            env = env.env
        core_name = type(self._core).__name__
        self.layers += layer_names(self.call("__str__")[0]) if self._has_members else [core_name]
        self.stack_axis = find_stack_axis(self.layers)
        limit = "_max_episode_steps" if self._has_members else "max_episode_steps"
        self.time_limit = getattr(self._core, limit, None)
        if self._has_members and self.has(limit):
            self.time_limit = self.call(limit)[0]
        # The attribute comes first, because ALE overwrites the metadata that other vector envs share.
        declared = self.source.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(self._core, "autoreset_mode", declared))
        # Other native envs, and many wrappers, take a reset of one env for a reset of all.
        self.can_restart = self.source is self._core and (self._has_members or core_name == "AtariVectorEnv")
        if getattr(self._core, "batch_size", self.n_envs) != self.n_envs:
            raise EnvError(f"{core_name} steps only some of its envs at a time. Make it without batch_size.")
        in_process = isinstance(self._core, SyncVectorEnv) and self.mode is AutoresetMode.SAME_STEP
        self._step = _keeping_finals(self.source.step, self._core) if in_process else self.source.step

    def has(self, name: str) -> bool:
        if self._has_members:
            return all(self._core.call("has_wrapper_attr", name))
        return hasattr(self._core, name)

    def call(self, name: str) -> Any:
        return self._core.call(name) if self._has_members else getattr(self._core, name)()

    def reset(self, seed: int) -> tuple[Any, Any]:
        return self.source.reset(seed=seed)

    def reset_one(self, env: int, seed: int | None) -> tuple[Any, Any]:
        # A single seed is offset by the env's index in Gymnasium's own vector envs, but not in ALE's.
        seeds: Any = [seed] * self.n_envs if self._has_members and seed is not None else seed
        obs, infos = self.source.reset(seed=seeds, options={"reset_mask": np.arange(self.n_envs) == env})
        return _row(obs, env), _info(infos, env, MASK_KEY)

    def step(self, actions: np.ndarray) -> Outcome:
        obs, reward, terminated, truncated, infos = self._step(actions)
        if self.mode is not AutoresetMode.SAME_STEP and "final_obs" in infos:
            raise Violation("it gives info['final_obs'], but its metadata['autoreset_mode'] is not SAME_STEP")
        return Outcome(obs, reward, reward, terminated, truncated, infos)

    def info_masks(self, infos: Any, restarted: list[int]) -> Any:
        if isinstance(infos, dict) and MASK_KEY not in infos:
            return None
        return _unless_all_none([_info(infos, env, MASK_KEY) for env in range(self.n_envs)])

    def final(self, infos: Any, env: int) -> tuple[Any, Any]:
        obs = _info(infos, env, "final_obs")
        if obs is None:
            raise Violation("it resets in the same step, but info['final_obs'] is missing", env)
        return obs, (_info(infos, env, "final_info") or {}).get(MASK_KEY)

    def report(self, infos: Any, env: int) -> Any:
        return (_info(infos, env, "final_info") or {}).get("episode") or _info(infos, env, "episode")

    def render(self) -> Any:
        frames = self.source.render()
        return frames[0] if frames is not None else None


class SB3Dialect:
    mode = AutoresetMode.SAME_STEP

    def __init__(self, env: Any) -> None:
        self.source, self.n_envs = env, env.num_envs
        self.observation_space, self.action_space = env.observation_space, env.action_space
        wrappers = []
        while "venv" in vars(env):
            wrappers.append(env)
            env = env.venv
        self._core = env
        names = [type(wrapper).__name__ for wrapper in wrappers]
        kinds = [kind.__name__ for kind in type(env).__mro__]
        in_process, self.is_remote = "DummyVecEnv" in kinds, "SubprocVecEnv" in kinds
        self._has_members = in_process or self.is_remote
        self.layers = names + (layer_names(self.call("__str__")[0]) if self._has_members else kinds[:1])
        self.stack_axis = self._stack_axis(wrappers)
        self.time_limit = env.get_attr("_max_episode_steps")[0] if self.has("_max_episode_steps") else None
        strict = self.has("allow_early_resets") and not all(env.get_attr("allow_early_resets"))
        self.can_restart = self._has_members and not wrappers and not strict
        self._normalizer = next((w for w in wrappers if hasattr(type(w), "get_original_reward")), None)
        above = names[: wrappers.index(self._normalizer)] if self._normalizer else []
        self._reports_are_true = "VecMonitor" not in above
        self._step = _keeping_finals(self.source.step, env) if in_process else self.source.step

    def _stack_axis(self, wrappers: list[Any]) -> int | None:
        transposed = False
        for wrapper in wrappers:
            name = type(wrapper).__name__
            if name == "VecTransposeImage":
                transposed = not wrapper.skip
            elif name == "VecFrameStack":
                frame = wrapper.venv.observation_space.shape
                axis = 0 if frame and wrapper.stacked_obs.channels_first else -1
                return (0 if transposed else axis) if frame and frame[axis] == 1 else None
            elif not keeps_observations(name):
                return None
        return None if transposed else find_stack_axis(self.layers[len(wrappers) :])

    def has(self, name: str) -> bool:
        if self._has_members:  # a worker dies if it is asked for an attribute that it lacks
            return all(self._core.env_method("has_wrapper_attr", name))
        try:
            return all(value is not None for value in self._core.get_attr(name))
        except (AttributeError, NotImplementedError):
            return False

    def call(self, name: str) -> Any:
        return self._core.env_method(name)

    def reset(self, seed: int) -> tuple[Any, Any]:
        self.source.seed(seed)
        return self.source.reset(), list(self._core.reset_infos)

    def reset_one(self, env: int, seed: int | None) -> tuple[Any, Any]:
        [(obs, info)] = self._core.env_method("reset", seed=seed, indices=[env])
        return obs, info.get(MASK_KEY)

    def step(self, actions: np.ndarray) -> Outcome:
        obs, reward, over, infos = self._step(actions)
        truncated = over & np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        score = self._normalizer.get_original_reward() if self._normalizer else reward
        return Outcome(obs, reward, score, over & ~truncated, truncated, infos)

    def info_masks(self, infos: Any, restarted: list[int]) -> Any:
        masks = [info.get(MASK_KEY) for info in infos]
        for env in restarted:
            masks[env] = self._core.reset_infos[env].get(MASK_KEY)
        return _unless_all_none(masks)

    def final(self, infos: Any, env: int) -> tuple[Any, Any]:
        if "terminal_observation" not in infos[env]:
            raise Violation("an episode ended, but info['terminal_observation'] is missing", env)
        return infos[env]["terminal_observation"], infos[env].get(MASK_KEY)

    def report(self, infos: Any, env: int) -> Any:
        return infos[env].get("episode") if self._reports_are_true else None

    def render(self) -> Any:
        return self.source.render()


def _unless_all_none(values: list[Any]) -> list[Any] | None:
    return values if any(value is not None for value in values) else None


def _row(batch: Any, env: int) -> Any:
    if isinstance(batch, dict):
        return {key: _row(part, env) for key, part in batch.items()}
    return tuple(_row(part, env) for part in batch) if isinstance(batch, tuple) else batch[env]


def _info(infos: Any, env: int, key: str) -> Any:
    """One env's entry in Gymnasium's infos, where `_key` says which envs have `key`."""
    if not isinstance(infos, dict):
        return infos[env].get(key)
    if key not in infos or (f"_{key}" in infos and not infos[f"_{key}"][env]):
        return None
    return _row(infos[key], env)


class _KeepFinal(gymnasium.Wrapper):
    """Takes what is needed of an episode's last state before the reset that may overwrite it."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            obs, info = deepcopy(obs), dict(info)
            if MASK_KEY in info:
                info[MASK_KEY] = deepcopy(info[MASK_KEY])
            elif self.has_wrapper_attr(MASK_METHOD):
                info[MASK_KEY] = deepcopy(self.get_wrapper_attr(MASK_METHOD)())
        return obs, reward, terminated, truncated, info


def _keeping_finals(step: Callable[[Any], Any], core: Any) -> Callable[[Any], Any]:
    """`step`, with the envs of `core` inside `_KeepFinal` for just as long as it runs."""
    members = core.envs
    keepers = [_KeepFinal(env) for env in members]

    def step_with_keepers(actions: Any) -> Any:
        core.envs = keepers
        try:
            return step(actions)
        finally:
            core.envs = members

    return step_with_keepers
