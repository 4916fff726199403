"""Between the observations that users hold, the agent's leaves, and the tensors that `q_net` takes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.core.data import Observation, leaves_of, observation_of
from rlkit.envs import Spaces
from rlkit.sb3.images import arranged, images_of, subspaces


class Inputs:
    """`channels_last` are the agent's images that Stable-Baselines3 would show transposed."""

    def __init__(self, spaces: Spaces, channels_last: tuple[str, ...]) -> None:
        self.spaces, self._channels_last, space = spaces, channels_last, spaces.observation_space
        self._image_shapes = {name: subspaces(space)[name].shape for name in images_of(space)}
        self._starts = {name: field.start for name, field in spaces.fields.items() if field.start.any()}

    def arranged(self, observation: Any) -> Any:
        """A user's observation, with its images as the agent takes them."""
        return arranged(observation, self._image_shapes) if self._image_shapes else observation

    def shown(self, leaves: dict[str, np.ndarray]) -> Any:
        """A copy of the agent's own leaves `[B, ...]`, as a VecEnv's observations."""
        shown: dict[str, Any] = {}
        for name, field in self.spaces.fields.items():
            leaf = np.moveaxis(leaves[name], -1, 1) if name in self._channels_last else leaves[name]
            shown[name] = leaf + field.start if field.leaf.categorical else leaf.copy()
        return observation_of(shown)

    def tensors(self, observation: Any, device: torch.device) -> tuple[Observation, bool]:
        """What `q_net` takes, and whether `observation` was a batch."""
        leaves, _, batched = self.spaces.encode(self.arranged(observation))
        shown = leaves_of(self.shown(leaves))
        return observation_of({name: torch.as_tensor(x, device=device) for name, x in shown.items()}), batched

    def for_network(self, obs: Observation) -> Observation:
        """What `q_net` takes, as the agent's network takes it."""
        leaves: dict[str, Tensor] = dict(leaves_of(obs))
        for name in self._channels_last:
            leaves[name] = leaves[name].permute(0, 2, 3, 1)
        for name, start in self._starts.items():
            leaves[name] = leaves[name] - leaves[name].new_tensor(start)
        return observation_of(leaves)
