"""ALE's native vector env, with the standard preprocessing (Mnih et al., 2015; Machado et al., 2018)."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from rlkit.envs.drivers.vector_apis import GymnasiumApi, Outcome

_FRAME_SKIP = 4


def reseed_interval(n_envs: int) -> int:
    """Seeding one game reloads its ROM while all the others wait, so many games are seeded less often."""
    return min(10_000 * math.isqrt(n_envs), 60_000)


class AtariApi(GymnasiumApi):
    """Learns from the sign of each reward, and reports the game's own score.

    The native env shows no generator, so only a seed can fix an episode. To keep a resume's replay short,
    these games, which rlkit makes and nobody else holds, get a new one now and then.
    """

    def __init__(self, spec: EnvSpec, n_envs: int, render_mode: str | None, options: dict[str, Any]) -> None:
        settings = {**spec.kwargs, "frameskip": _FRAME_SKIP, "reward_clipping": False, **options}
        super().__init__(_make(n_envs, settings))
        self.source.metadata.update(_Screen.metadata)
        limit = settings["max_num_frames_per_episode"] // settings["frameskip"]
        self.facts = self.facts._replace(time_limit=limit)
        self.reseed_interval = reseed_interval(n_envs)
        self._screen: gymnasium.Env | None = None
        if render_mode:
            self._screen = _Screen(settings)
            if render_mode == "human":
                self._screen = gymnasium.wrappers.HumanRendering(self._screen)

    def reset(self, seed: int | None) -> tuple[Any, Any]:
        if self._screen:
            self._screen.reset(seed=seed)
        return super().reset(seed)

    def step(self, actions: np.ndarray) -> Outcome:
        if self._screen:
            self._screen.step(actions[:1])
        outcome = super().step(actions)
        return outcome._replace(reward=np.sign(outcome.score))

    def render(self) -> Any:
        return self._screen.render() if self._screen else None


class _Screen(gymnasium.Env):
    """The native env cannot render, so a twin of the first game plays along in colour and at full size."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // _FRAME_SKIP}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, settings: dict[str, Any]) -> None:
        self._twin = _make(
            1, {**settings, "grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._frames, info = self._twin.reset(seed=seed)
        return self._frames, info

    def step(self, action: Any) -> Any:
        self._frames, *rest = self._twin.step(action)
        return self._frames, *rest

    def render(self) -> Any:
        return self._frames[0, 0].copy()


def _make(n_envs: int, settings: dict[str, Any]) -> VectorEnv:
    from ale_py.vector_env import AtariVectorEnv

    # The constructor writes its mode into the metadata that all vector envs share, unless it has its own.
    env = AtariVectorEnv.__new__(AtariVectorEnv)
    env.metadata = {}
    AtariVectorEnv.__init__(env, num_envs=n_envs, autoreset_mode=AutoresetMode.SAME_STEP, **settings)
    return env
