"""Hands the replay what a `VecNormalize` was given, while the agent acts on what comes out of it."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnvWrapper

from rlkit.core.data import leaves_of
from rlkit.core.errors import EnvError
from rlkit.core.layout import PLAIN
from rlkit.sb3.images import space_of, subspaces
from rlkit.sb3.normalizing import NormalizingBuffer


class RawSteps(VecEnvWrapper):
    """Goes around the user's VecEnv, which holds `normalizer`. Only the agent steps it."""

    def __init__(self, venv: Any, normalizer: Any) -> None:
        self._normalizer = normalizer
        self.buffer: NormalizingBuffer | None = None
        self.names = tuple(self._statistics())
        """The leaves that are normalised."""
        outer, inner = subspaces(venv.observation_space), subspaces(normalizer.observation_space)
        if any(name not in outer or outer[name].shape != inner[name].shape for name in self.names):
            raise EnvError(
                "a wrapper around VecNormalize reshapes its observations, so the replay cannot keep raw "
                "ones. Make VecNormalize the outer one, as in VecNormalize(VecFrameStack(env, 4))"
            )
        # VecNormalize keeps a space of whole numbers, though it gives fractions.
        whole = [name for name in self.names if outer[name].dtype.kind != "f"]
        floats = {name: spaces.Box(-np.inf, np.inf, outer[name].shape) for name in whole}
        super().__init__(venv, space_of({**outer, **floats}) if floats else venv.observation_space)

    def _statistics(self) -> dict[str, Any]:
        statistics = vars(self._normalizer).get("obs_rms", {})
        return statistics if isinstance(statistics, dict) else {PLAIN: statistics}

    def _copies(self, obs: Any) -> list[np.ndarray]:
        leaves = leaves_of(obs)
        return [np.array(leaves[name], np.float32) for name in self.names]

    def reset(self) -> Any:
        obs = self.venv.reset()
        self._standing = self._copies(self._normalizer.old_obs)
        return obs

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        normalizer, buffer, before = self._normalizer, self.buffer, self._standing
        assert buffer is not None
        self._standing = after = self._copies(normalizer.old_obs)
        for row in dones.nonzero()[0] if self.names else ():
            if "terminal_observation" in infos[row]:
                after = self._copies(normalizer.old_obs) if after is self._standing else after
                final = leaves_of(normalizer.unnormalize_obs(infos[row]["terminal_observation"]))
                for name, leaf in zip(self.names, after, strict=True):
                    leaf[row] = final[name]
        buffer.feed(before, after, normalizer.old_reward)
        self._refresh(buffer)
        return obs, rewards, dones, infos

    def _refresh(self, buffer: NormalizingBuffer) -> None:
        """Everything is read anew, since scripts switch flags and swap statistics at any time."""
        normalizer, statistics = self._normalizer, self._statistics()
        for name, scale in buffer.scales.items():
            if normalizer.norm_obs:
                own = statistics[name]
                scale.set(own.mean, own.var + normalizer.epsilon, normalizer.clip_obs)
            else:
                scale.set()
        if normalizer.norm_reward:
            buffer.reward_scale.set(
                0.0, float(normalizer.ret_rms.var) + normalizer.epsilon, normalizer.clip_reward
            )
        else:
            buffer.reward_scale.set()
