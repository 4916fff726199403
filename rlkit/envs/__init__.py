"""The sources of steps that speak Gymnasium: envs of every kind, and a loop of the user's own."""

from rlkit.core.step_arrays import Episode
from rlkit.envs.envs import Envs
from rlkit.envs.opening import open_envs
from rlkit.envs.own_loop import OwnLoop
from rlkit.envs.recipe import Recipe
from rlkit.envs.record import StepRecord
from rlkit.envs.spaces.spaces import Spaces

__all__ = ["Envs", "Episode", "OwnLoop", "Recipe", "Spaces", "StepRecord", "open_envs"]
