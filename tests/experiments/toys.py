"""Envs and specs whose runs take milliseconds."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil

import rlkit

QUICK = {"steps": 20, "points": 4, "episodes": 2, "backend": "eager", "progress_bar": False}
LEARNER = rlkit.preset("q-learning").replace(exploration=0.5)
IDLER = LEARNER.replace(**{"learner.learning_rate": 0.0})


class Bandit(gymnasium.Env):
    """The second arm pays `prize` and the first nothing, plus a little noise."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.prize * action + self.np_random.normal(0, 0.01), True, False, {}


def sabotage(agent):
    """A probe that ends the runs of some seeds badly."""
    if agent.seed == 1:
        raise RuntimeError("=broken\n\x1b[31m|[/bold]")
    if agent.seed == 2 and "SABOTAGED_BY" in os.environ and os.environ["SABOTAGED_BY"] != str(os.getpid()):
        psutil.Process().kill()
    return {"pid": os.getpid()}


def stall(agent):
    """A probe that holds seed 2 up for as long as the file `stall` exists."""
    while agent.seed == 2 and Path("stall").exists():
        Path("stalled").touch()
        time.sleep(0.05)
    return {"q": np.max(agent.q_values(0))}
