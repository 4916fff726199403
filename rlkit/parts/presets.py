"""The built-in presets, as the fields of an `AgentSpec`."""

from typing import Any

_TABULAR: dict[str, Any] = {
    "network": "table",
    "learner": {
        "kind": "tabular",
        "learning_rate": {"kind": "linear", "start": 0.5, "end": 0.05, "duration": 50_000},
    },
    "exploration": 0.1,
}

_REPLAY: dict[str, Any] = {
    "kind": "replay",
    "batch_size": 64,
    "learning_rate": {"kind": "linear", "start": 5e-4, "end": 5e-5, "duration": 50_000},
}

_NATURE: dict[str, Any] = {
    "network": {
        "kind": "auto",
        "hidden": [64, 64],
        "activation": "silu",
        "layer_norm": True,
        "standardize_steps": "all",
    },
    "gamma": 0.995,
    "scale_rewards": True,
    "average_steps": 2000,
    "learner": {**_REPLAY, "target_sync": {"kind": "periodic", "every": 250}},
    "exploration": {"kind": "linear", "start": 1.0, "end": 0.05, "duration": 10_000},
}

_FALLING: dict[str, Any] = {"kind": "hyperbolic", "unit": "rewarded_steps"}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "network": {
            "kind": "auto",
            "hidden": [128, 128],
            "activation": "silu",
            "layer_norm": True,
            "standardize_steps": "all",
            "head": "dueling",
        },
        "target": "double",
        "learner": {
            "kind": "replay",
            "batch_size": 32,
            "learning_starts": 200,
            "learning_rate": {**_FALLING, "start": 1e-3, "end": 3e-5, "duration": 600_000},
            "target_sync": {"kind": "polyak", "tau": 0.01},
        },
        "exploration": {**_FALLING, "start": 1.0, "end": 0.02, "duration": 20_000, "bend": 40},
        "buffer": {"kind": "uniform", "recent_share": 0.4},
        "gamma": 0.995,
        "n_steps": 3,
        "average_steps": 50_000,
        "scale_rewards": True,
    },
    "atari": {
        "network": {"kind": "auto", "hidden": [512], "standardize_steps": "all", "head": "dueling"},
        "value": {"kind": "scalar", "criterion": "huber"},
        "target": "double",
        "learner": {
            "kind": "replay",
            "optimizer": {"kind": "adam", "eps": 1.5e-4},
            "learning_rate": 1e-4,
            "batch_size": 32,
            "learning_starts": 20_000,
            "train_every": 4,
            "target_sync": {"kind": "periodic", "every": 2000},
        },
        "buffer": {"kind": "uniform", "capacity": 1_000_000},
        "exploration": {"kind": "linear", "start": 1.0, "end": 0.01, "duration": 250_000},
        "n_steps": 3,
        "scale_rewards": True,
    },
    "minatar": {
        "network": {
            "kind": "auto",
            "hidden": [128],
            "layer_norm": True,
            "standardize_steps": "all",
            "head": "dueling",
        },
        "target": "double",
        "learner": {
            "kind": "replay",
            "learning_rate": {"kind": "linear", "start": 5e-4, "end": 5e-5, "duration": 1_000_000},
            "batch_size": 32,
            "learning_starts": 5000,
            "train_every": 4,
            "target_sync": {"kind": "periodic", "every": 1000},
        },
        "buffer": {"kind": "uniform", "capacity": 200_000},
        "exploration": {"kind": "linear", "start": 1.0, "end": 0.01, "duration": 100_000},
        "n_steps": 3,
        "scale_rewards": True,
    },
    "q-learning": _TABULAR,
    "sarsa": {**_TABULAR, "target": "sarsa"},
    "expected-sarsa": {**_TABULAR, "target": "expected-sarsa"},
    "double-q-learning": {
        **_TABULAR,
        "network": {"kind": "table", "tables": 2},
        "target": "double",
        # Its values err low, and only trying an action again mends that.
        "exploration": {"kind": "linear", "start": 1.0, "end": 0.1, "duration": 50_000},
    },
    "dqn": {**_NATURE, "learner": {**_REPLAY, "target_sync": "none"}},
    "nature-dqn": _NATURE,
    "double-dqn": {**_NATURE, "target": "double"},
    "dueling-dqn": {**_NATURE, "network": {**_NATURE["network"], "head": "dueling"}, "target": "double"},
}
