"""Stable-Baselines3's `DQN`, run by rlkit. That library is imported only to work with its own objects."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlkit.sb3.dqn import DQN

__all__ = ["DQN"]


def __getattr__(name: str) -> Any:
    # On first use, because listing the kinds in `parts` should not import the whole agent.
    if name != "DQN":
        raise AttributeError(f"rlkit.sb3 has only DQN. Import {name} from stable_baselines3")
    return import_module("rlkit.sb3.dqn").DQN
