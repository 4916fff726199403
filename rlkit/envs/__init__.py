"""Turns every kind of env into the same transitions."""

from rlkit.envs.envs import Envs, Episode
from rlkit.envs.ids import is_safe_id
from rlkit.envs.opening import open_envs
from rlkit.envs.spaces.spaces import Spaces

__all__ = ["Envs", "Episode", "Spaces", "is_safe_id", "open_envs"]
