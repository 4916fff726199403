"""PQN (Gallici et al., 2025): Q(lambda) with LayerNorm, and with no replay and no target network."""

from rlkit.parts import Contribution, hookimpl
from rlkit_pqn.learner import Pqn

__all__ = ["Pqn"]

_PRESET = {
    "network": {"kind": "auto", "hidden": [64, 64], "layer_norm": True, "standardize_steps": "all"},
    "learner": {
        "kind": "pqn.pqn",
        "learning_rate": {"kind": "linear", "start": 1e-3, "end": 1e-5, "duration": 500_000},
    },
    "exploration": {"kind": "linear", "start": 1.0, "end": 0.1, "duration": 100_000},
    "scale_rewards": True,
}


@hookimpl
def rlkit_contribute() -> Contribution:
    return Contribution(parts=[Pqn], presets={"pqn.pqn": _PRESET})
