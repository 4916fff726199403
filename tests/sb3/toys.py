"""Small envs, and models of both libraries that are quick to build."""

import gymnasium
import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces

from rlkit.sb3 import DQN

SMALL = {"buffer_size": 500, "learning_starts": 8, "batch_size": 4, "seed": 0}
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
MIXED = spaces.Dict(
    [
        ("z", spaces.Box(-np.arange(1, 4), np.arange(1, 4), dtype=np.float64)),
        ("picture", IMAGE),
        ("label", spaces.Discrete(4)),
        ("it's", spaces.MultiDiscrete([2, 3])),
        ("flags", spaces.MultiBinary(2)),
    ]
)


class Noise(gymnasium.Env):
    """Random observations of any space; every episode is cut off after `length` steps."""

    def __init__(self, space, length=5):
        self.observation_space, self.action_space, self.length = space, spaces.Discrete(3), length
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        self.actions.append(int(action))
        return self.observation_space.sample(), float(action), False, self.time == self.length, {}


def ours(env="CartPole-v1", policy="MlpPolicy", **arguments):
    return DQN(policy, env, **{**SMALL, "backend": "eager", **arguments})


def theirs(env="CartPole-v1", policy="MlpPolicy", **arguments):
    return stable_baselines3.DQN(policy, env, **{**SMALL, **arguments})


def samples(space, count=5):
    space.seed(1)
    return gymnasium.vector.utils.batch_space(space, count).sample()


def q_values(model, obs, network="q_net"):
    with torch.no_grad():
        return getattr(model, network)(model.policy.obs_to_tensor(obs)[0]).numpy()


def weights(model):
    return torch.cat([part.detach().flatten() for part in model.q_net.parameters()])
