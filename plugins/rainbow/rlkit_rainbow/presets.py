"""The presets, as the fields of an `AgentSpec`. They are sized for small observations."""

from typing import Any

_NETWORK: dict[str, Any] = {
    "kind": "auto",
    "hidden": [64, 64],
    "layer_norm": True,
    "standardize_steps": "all",
}

_SHARED: dict[str, Any] = {
    "network": _NETWORK,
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

PRESETS: dict[str, dict[str, Any]] = {
    "rainbow.c51": {**_SHARED, "value": "rainbow.c51"},
    "rainbow.qr-dqn": {**_SHARED, "value": "rainbow.quantile"},
    "rainbow.iqn": {
        **_SHARED,
        "network": {**_NETWORK, "head_hidden": [32]},
        "value": {"kind": "rainbow.iqn", "n_quantiles": 8, "n_cosines": 16, "kappa": 10.0},
        "target": "double",
    },
    "rainbow.rainbow": {
        **_SHARED,
        "network": {**_NETWORK, "head": "dueling", "layer": "rainbow.noisy"},
        "value": "rainbow.c51",
        "target": "double",
        "buffer": "rainbow.prioritized",
        "exploration": 0.0,
    },
}
