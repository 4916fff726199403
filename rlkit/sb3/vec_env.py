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
        own = self.env.observation_space
        self.view = own if self._wrapper("VecTransposeImage") else view_of(own)
        self._episodes: list[list[Any]] = [[], [], []]

    def open(self, seed: int, is_new: bool) -> Envs:
        """Only a new model gives a seed to an env that has had one.

        Masks outside the observation are ignored: `predict` never sees them, and would pick untried actions.
        """
        if self._envs is None:
            self._envs = open_envs(self.env, seed=seed, reseed=is_new, obey_masks=False)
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
        if self._envs and self._envs.steps and is_allowed:
            self._envs.disturb()

    def lend(self) -> Any:
        if self._envs and not self._envs.is_shared:
            self._envs.is_shared = True
            self._envs.leave()
        return self.vec_env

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
                member = monitor.Monitor(member)
                # Training goes around this monitor, so it is told of those episodes.
                member.episode_returns, member.episode_lengths, member.episode_times = self._episodes
            env = vec_env.DummyVecEnv([lambda: member])
        return env if self.view is self.env.observation_space else vec_env.VecTransposeImage(env)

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
