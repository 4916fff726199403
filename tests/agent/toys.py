"""Tiny envs with known values, and small specs to train on them."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import rlkit

GAMMA = 0.5
# Action 1 moves on for a reward of 1, and terminates from state 2. Action 0 stays for nothing.
CHAIN_Q = np.array([[0.875, 1.75], [0.75, 1.5], [0.5, 1.0]])


class Chain(gymnasium.Env):
    """Three states, shown as the three `views`. Episodes are truncated after four steps."""

    def __init__(self, space=None, views=(0, 1, 2), action_space=None, forward=1):
        self.observation_space = space if space is not None else spaces.Discrete(3)
        self.action_space = action_space or spaces.Discrete(2)
        self.views, self.forward, self.actions = views, forward, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(3)), 0
        return self.views[self.state], {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        moved = np.array_equal(action, self.forward)
        self.state, self.time = self.state + moved, self.time + 1
        return self.views[self.state % 3], float(moved), self.state == 3, self.time == 4, {}


class Sabotage(gymnasium.Wrapper):
    """Passes the result of step number `at` through `change`."""

    def __init__(self, env, at, change):
        super().__init__(env)
        self.left, self.change = at, change

    def step(self, action):
        self.left -= 1
        result = self.env.step(action)
        return self.change(*result) if self.left == 0 else result


def table_spec(**changes):
    return rlkit.preset("q-learning").replace(
        **{"gamma": GAMMA, "exploration": 1.0, "learner.learning_rate": 0.5, **changes}
    )


def small_spec(preset="default", **changes):
    """The preset, shrunk so that a few dozen steps reach every part of it."""
    spec = rlkit.preset(preset)
    if spec.network.kind != "table":
        spec = spec.replace(network={"hidden": [8]})
    if spec.learner.kind == "pqn.pqn":
        spec = spec.replace(learner={"rollout_steps": 24, "minibatches": 2, "epochs": 2})
    if spec.learner.kind == "replay":
        spec = spec.replace(
            learner={"learning_starts": 10, "batch_size": 4, "train_every": 1}, buffer={"capacity": 48}
        )
        if spec.learner.target_sync.kind == "periodic":
            spec = spec.replace(**{"learner.target_sync.every": 7})
    return spec.replace(exploration=0.5).replace(**changes)


def same_weights(first, second):
    states = first.network.state_dict(), second.network.state_dict()
    return all(torch.equal(states[0][name], states[1][name]) for name in states[0])
