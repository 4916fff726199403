"""The env that a model was given. The agent steps it directly, and `get_env` shows it as a VecEnv."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from rlkit.core.errors import EnvError
from rlkit.envs import Envs, Recipe, ids, open_envs
from rlkit.envs.resuming.layers import layers_of
from rlkit.sb3.images import view_of


class OneEnv:
    """What `get_env` gives where Stable-Baselines3 is not installed: one env behind its VecEnv's calls."""

    num_envs = 1

    def __init__(self, env: gymnasium.Env) -> None:
        self.envs, self._seed = [env], None
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.close = env.close

    def _batch(self, obs: Any) -> Any:
        empty: Any = create_empty_array(self.observation_space)
        return concatenate(self.observation_space, [obs], empty)

    def seed(self, seed: Any = None) -> None:
        self._seed = seed

    def reset(self) -> Any:
        seed, self._seed = self._seed, None
        return self._batch(self.envs[0].reset(seed=seed)[0])

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        obs, reward, terminated, truncated, info = self.envs[0].step(actions[0])
        info = {**info, "TimeLimit.truncated": truncated and not terminated}
        if over := terminated or truncated:
            info["terminal_observation"] = obs
        batch = self.reset() if over else self._batch(obs)
        return batch, np.array([reward], np.float32), np.array([over]), [info]

    def render(self, mode: str | None = None) -> Any:
        if mode not in (None, self.envs[0].render_mode):
            raise EnvError(f"the env cannot render as {mode!r}. Make it with render_mode={mode!r}")
        return self.envs[0].render()


class Source:
    def __init__(self, env: Any) -> None:
        self.recipe = Recipe(env) if isinstance(env, str) else None
        self._envs: Envs | None = None
        if isinstance(env, str):
            env = _make(env)
        self.env: Any = env.envs[0] if isinstance(env, OneEnv) else env
        self.is_plain = isinstance(self.env, gymnasium.Env)
        if not (self.is_plain or _is_a(self.env, "VecEnv")):
            raise EnvError(
                f"DQN takes an id, a gymnasium.Env or a VecEnv of Stable-Baselines3, not {env!r}. "
                "rlkit.Agent also takes functions and Gymnasium's vector envs"
            )
        self.normalizer = self._wrapper("VecNormalize")
        self.raw_steps: Any = None
        if self.normalizer is not None:
            from rlkit.sb3.raw_steps import RawSteps  # It needs Stable-Baselines3.

            self.raw_steps = RawSteps(self.env, self.normalizer)
        self._stepped = self.raw_steps or self.env
        own = self._stepped.observation_space
        self.view = own if self._wrapper("VecTransposeImage") else view_of(own)
        self._episodes: list[list[Any]] = [[], [], []]
        self._is_bypassed = self.is_plain or type(self.env).__name__ == "DummyVecEnv"
        self._core: Any = None if self.is_plain else self.env.unwrapped
        """The innermost VecEnv, once there is one."""
        self._monitor: Any = None
        self._counted = 0

    def open(self, seed: int, is_new: bool) -> Envs:
        """Only a new model gives a seed to an env that has had one.

        Masks outside the observation are ignored: `predict` never sees them, and would pick untried actions.
        """
        if self._envs is None:
            self._envs = open_envs(self._stepped, seed=seed, reseed=is_new, obey_masks=False, cast=True)
            # Watching for a user's steps slows an env a little, and ours is out of reach until it is lent.
            self._envs.is_shared = self.recipe is None
        return self._envs

    def cut_episodes(self) -> None:
        if self._envs and not self._envs.first.all():
            self._envs.disturb()

    def start_anew(self) -> None:
        """Unless a monitor forbids it."""
        name = "allow_early_resets"
        members = [self.env] if self.is_plain else getattr(self.env.unwrapped, "envs", [])
        is_allowed = all(env.get_wrapper_attr(name) for env in members if env.has_wrapper_attr(name))
        has_options = any(getattr(self._core, "_options", ()))
        if has_options and self._is_bypassed:
            raise EnvError(
                "learn would not see set_options here. Call it on your VecEnv before you build the model, or "
                "give the model that VecEnv inside a VecMonitor"
            )
        if self._envs and (self._envs.steps or has_options) and is_allowed:
            self._envs.disturb()

    def show_step(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        """Callbacks read the last step from a `DummyVecEnv`, also from one that the agent goes around."""
        if self._is_bypassed and (core := self._core) is not None:
            core.buf_rews[...], core.buf_dones[...], core.buf_infos = rewards, dones, list(infos)
            self._count_steps()

    def _count_steps(self) -> None:
        if self._monitor is not None and self._envs:
            self._monitor.total_steps += self._envs.steps - self._counted
            self._counted = self._envs.steps

    def lend(self) -> Any:
        if self._envs and not self._envs.is_shared:
            self._envs.is_shared = True
            self._envs.leave()
        lent = self.vec_env
        self._count_steps()
        return lent

    def _wrapper(self, name: str) -> Any:
        return next((layer.itself for layer in layers_of(self.env) if _is_a(layer.itself, name)), None)

    @cached_property
    def vec_env(self) -> Any:
        """With the wrappers that Stable-Baselines3 would add."""
        try:
            from stable_baselines3.common import env_util, monitor, vec_env
        except ImportError:
            return OneEnv(self.env)
        env = member = self.env
        if self.is_plain:
            if not env_util.is_wrapped(member, monitor.Monitor):
                member = self._monitor = monitor.Monitor(member)
                # Training goes around this monitor, so it is told of those episodes.
                member.episode_returns, member.episode_lengths, member.episode_times = self._episodes
            env = self._core = vec_env.DummyVecEnv([lambda: member])
        return env if self.view is self._stepped.observation_space else vec_env.VecTransposeImage(env)

    def note_episode(self, report: dict[str, Any]) -> None:
        returns, lengths, times = self._episodes
        returns.append(report["r"])
        lengths.append(report["l"])
        times.append(report["t"])


def _is_a(env: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(env).__mro__)


def _make(env_id: str) -> gymnasium.Env:
    """As Stable-Baselines3 does: ready to give frames, and an Atari game with no preprocessing."""
    spec = ids.find_spec(env_id)
    try:
        return ids.make_env(spec, render_mode="rgb_array")
    except TypeError:
        return ids.make_env(spec)
