"""The work that every library is given. Counts are in env steps, whatever `n_envs` is."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

EPSILON = 0.05
LEARNING_RATE = 1e-4
LEARNING_STARTS = 256
SYNC_EVERY = 1024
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
    encoder: str | None = None
    capacity: int = 100_000


SMALL = Work("CartPole, 64x64, batch 32, 1 update in 4 steps", ("sb3", "sbx", "tianshou"))
LARGE = replace(SMALL, hidden=(256, 256))
LANDER = Work(
    "LunarLander, 256x256, batch 128, 1 update a step", SMALL.peers, "LunarLander-v3", (256, 256), 128, 1
)
ON_ROWS = Work("", ("sb3",), "rows", batch=64, train_every=1)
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
    "lander": LANDER,
    **{
        f"lander-{width}": replace(
            LANDER, title=f"The same, {width}x{width}, batch 256", hidden=(width, width), batch=256
        )
        for width in (512, 1024)
    },
    "nature": Work(
        "The Nature network on 4x84x84, batch 32, 1 update in 4 steps",
        ("sb3",),
        "pixels",
        (512,),
        capacity=10_000,
    ),
    "transformer": replace(
        ON_ROWS, title="A transformer layer on 15x7, batch 64, 1 update a step", encoder="transformer"
    ),
    "lstm": replace(ON_ROWS, title="An LSTM on the same", encoder="lstm"),
    "labels": Work(
        "`Discrete(20_000)` observations, 64x64, batch 32, 1 update in 4 steps", ("sb3",), "labels"
    ),
    "actions": Work(
        "4,096 actions, 64x64, batch 64, 1 update a step", ("sb3",), "actions", batch=64, train_every=1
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


class Noise(gymnasium.Env):
    """Random observations and rewards, at next to no cost. Episodes last 100 steps."""

    def __init__(self, observation_space: gymnasium.Space, actions: int) -> None:
        self.observation_space, self.action_space = observation_space, Discrete(actions)
        observation_space.seed(0)
        self._time, self._observations = 0, [observation_space.sample() for _ in range(1009)]
        if observation_space.dtype == np.uint8:  # As a stack of frames, it moves on by one.
            frames = np.stack([one[0] for one in self._observations])
            self._observations = [frames.take(range(t, t + 4), 0, mode="wrap") for t in range(len(frames))]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self._observations[self._time % 1009], {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self._time += 1
        reward = float((self._time + action) % 3 == 0)
        return self._observations[self._time % 1009], reward, self._time % 100 == 0, False, {}


NOISE = {
    "pixels": (Box(0, 255, (4, 84, 84), np.uint8), 6),
    "rows": (Box(-1, 1, (15, 7)), 5),
    "labels": (Discrete(20_000), 4),
    "actions": (Box(-1, 1, (8,)), 4096),
}


def _draw(seed: int) -> tuple[Work, tuple[gymnasium.Space, int]]:
    """A network, a batch size and spaces that nothing was tuned to."""
    generator = np.random.default_rng(seed)

    def size(low: int, high: int) -> int:
        return round(low * (high / low) ** generator.random())

    kind = generator.choice(["flat", "flat", "flat", "labels", "pixels", "transformer", "lstm"])
    hidden, actions = tuple(size(16, 1500) for _ in range(generator.integers(1, 5))), size(2, 300)
    space = {
        "flat": Box(-1, 1, (size(2, 2000),)),
        "labels": Discrete(size(10, 5000)),
        "pixels": Box(0, 255, (4, size(36, 100), size(36, 100)), np.uint8),
    }.get(kind, NOISE["rows"][0])
    hidden, batch = ((512, *hidden[1:]), size(4, 128)) if kind == "pixels" else (hidden, size(4, 1024))
    encoder, every = kind if kind in ("transformer", "lstm") else None, int(generator.choice([1, 4]))
    title = (
        f"{kind} {space.shape or space.n}, {'x'.join(map(str, hidden))}, {actions} actions, "
        f"batch {batch}, 1 update in {every}"
    )
    work = Work(title, ("sb3",), f"drawn-{seed}", hidden, batch, every, encoder=encoder, capacity=5000)
    return work, (space, actions)


def work_named(name: str) -> Work:
    """One of `WORKS`, or `drawn-` and a seed."""
    return WORKS.get(name) or _draw(int(name.removeprefix("drawn-")))[0]


def make_env(name: str) -> gymnasium.Env:
    if name.startswith("drawn-"):
        return Noise(*_draw(int(name.removeprefix("drawn-")))[1])
    if name in NOISE:
        return Noise(*NOISE[name])
    if name.startswith("MinAtar"):
        import minatar.gym

        if name not in gymnasium.registry:
            minatar.gym.register_envs()
    if name != "dict":
        return gymnasium.make(name)
    half = Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"),
        lambda obs: {"cart": obs[:2], "pole": obs[2:]},
        gymnasium.spaces.Dict(cart=half, pole=half),
    )
