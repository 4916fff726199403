"""Target rules that soften the max, and Munchausen DQN."""

from rlkit.parts import Contribution, hookimpl
from rlkit_munchausen.rules import Mellowmax, Munchausen, Soft

__all__ = ["Mellowmax", "Munchausen", "Soft"]

_PRESET = {
    "network": {"kind": "auto", "hidden": [64, 64], "layer_norm": True, "standardize_steps": "all"},
    "target": "munchausen.munchausen",
    "learner": {
        "kind": "replay",
        "batch_size": 64,
        "train_every": 2,
        "learning_rate": {"kind": "linear", "start": 1e-3, "end": 5e-5, "duration": 100_000},
        "target_sync": {"kind": "polyak", "tau": 0.02},
    },
    "exploration": {"kind": "linear", "start": 1.0, "end": 0.02, "duration": 20_000},
    "n_steps": 3,
    "average_steps": 2000,
    "scale_rewards": True,
}


@hookimpl
def rlkit_contribute() -> Contribution:
    return Contribution(parts=[Munchausen, Soft, Mellowmax], presets={"munchausen.munchausen": _PRESET})
