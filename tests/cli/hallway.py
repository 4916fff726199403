"""A user's own env. HALLWAY_FAULT=name@N makes its Nth step in this process go wrong."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import psutil

LENGTH = 5


class Hallway(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = gymnasium.spaces.Discrete(LENGTH)
    action_space = gymnasium.spaces.Discrete(2)
    replayable = True

    def __init__(self, render_mode=None, toll=1.0, sign=""):
        print("a hallway opens")
        self.render_mode, self.steps, self.toll = render_mode, 0, toll

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(2))
        return self.place, {}

    def step(self, action):
        self.steps += 1
        fault, _, when = os.environ.get("HALLWAY_FAULT", "").partition("@")
        reward = commit(fault) if when == str(self.steps) else -self.toll
        self.place = max(0, self.place + (1 if action else -1))
        return self.place, reward, self.place == LENGTH - 1, False, {}

    def render(self):
        frame = np.zeros((15, 15 * LENGTH, 3), np.uint8)
        frame[:, 15 * self.place : 15 * (self.place + 1)] = 255
        return frame


def commit(fault):
    if fault == "nan":
        return float("nan")
    if fault == "raise":
        open("a file that the env needs")  # noqa: SIM115
    if fault in ("hang", "stubborn"):
        Path("hanging").touch()
        for _ in range(120):
            with suppress(BaseException if fault == "stubborn" else Exception):
                time.sleep(1)
    if fault == "kill":
        psutil.Process().kill()
    signal.raise_signal(signal.Signals[fault])
    return -1.0


class Dark(Hallway):
    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self):
        super().__init__()


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def forward(obs):
    return 1


gymnasium.register("Dear-v0", Hallway, max_episode_steps=12, kwargs={"toll": 100.0})
gymnasium.register("Hallway-v0", Hallway, max_episode_steps=12)
gymnasium.register("Dark-v0", Dark, max_episode_steps=12)
gymnasium.register("Lake-v0", "gymnasium.envs.toy_text:FrozenLakeEnv", max_episode_steps=9)
