"""The work that every library is given. Counts are in env steps, whatever `n_envs` is."""

from dataclasses import dataclass, replace

import gymnasium
import numpy as np

EPSILON = 0.05
LEARNING_RATE = 1e-4
LEARNING_STARTS = 256
SYNC_EVERY = 1024
CAPACITY = 100_000
ATOMS, QUANTILES, FRACTIONS, COSINES = 51, 32, 16, 64


@dataclass(frozen=True)
class Work:
    title: str
    peers: tuple[str, ...]
    env: str = "CartPole-v1"
    hidden: tuple[int, ...] = (64, 64)
    batch: int = 32
    train_every: int = 4
    updates: int = 1
    n_envs: int = 1
    algorithm: str = "dqn"


SMALL = Work("CartPole, 64x64, batch 32, 1 update in 4 steps", ("sb3", "sbx", "tianshou"))
LARGE = replace(SMALL, hidden=(256, 256))
FAMILY = {
    "c51": "C51",
    "qr-dqn": "QR-DQN",
    "iqn": "IQN",
    "rainbow": "Rainbow",
    "prioritized": "Prioritised DQN",
}

WORKS = {
    "small": SMALL,
    "shallow": Work(
        "CartPole, 100, batch 32, 1 update a step", ("sb3", "tianshou"), hidden=(100,), train_every=1
    ),
    "bursts": replace(
        LARGE,
        title="CartPole, 256x256, batch 64, 128 updates in 256 steps",
        batch=64,
        train_every=256,
        updates=128,
    ),
    "lander": replace(
        LARGE,
        title="LunarLander, 256x256, batch 128, 1 update a step",
        env="LunarLander-v3",
        batch=128,
        train_every=1,
    ),
    "8-envs": replace(SMALL, title="The first row on 8 envs", n_envs=8, train_every=8, updates=2),
    "64-envs": replace(SMALL, title="The first row on 64 envs", n_envs=64, train_every=64, updates=16),
    "dict": replace(SMALL, title="The first row with Dict observations", env="dict", peers=("sb3",)),
    "masks": replace(
        SMALL, title="Taxi, 64x64 (only rlkit applies the masks)", env="Taxi-v4", peers=("sb3",)
    ),
    "minatar": Work("MinAtar Breakout, 16 filters, 128", ("sb3",), env="MinAtar/Breakout-v1", hidden=(128,)),
    **{
        f"{algorithm}{suffix}": replace(
            size,
            title=f"{name}, {label}",
            algorithm=algorithm,
            peers=("tianshou", "sb3") if algorithm == "qr-dqn" else ("tianshou",),
        )
        for algorithm, name in FAMILY.items()
        for suffix, label, size in (
            ("", "64x64, batch 32", SMALL),
            ("-large", "256x256, batch 64", replace(LARGE, batch=64)),
        )
    },
}


def make_env(name: str) -> gymnasium.Env:
    if name.startswith("MinAtar"):
        import minatar.gym

        if name not in gymnasium.registry:
            minatar.gym.register_envs()
    if name != "dict":
        return gymnasium.make(name)
    half = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"),
        lambda obs: {"cart": obs[:2], "pole": obs[2:]},
        gymnasium.spaces.Dict(cart=half, pole=half),
    )
