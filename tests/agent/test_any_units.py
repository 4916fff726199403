"""An agent learns alike whatever the units of its rewards and observations, and however long it runs."""

from types import SimpleNamespace
from typing import Literal

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit import parts
from tests.agent.toys import CHAIN_Q, GAMMA, Chain, small_spec

NEURAL = [name for name in rlkit.presets() if rlkit.preset(name).network.kind != "table"]


class Market(gymnasium.Env):
    """Rewards that start late, are often zero, differ in sign and grow."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)

    def __init__(self):
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(2, np.float32), {}

    def step(self, action):
        self.actions.append(int(action))
        time, draws = len(self.actions), self.np_random.normal(size=3).astype(np.float32)
        reward = (time > 15 and time % 3 > 0) * (draws[2] + action) * 1.05**time
        return draws[:2], float(reward), time % 11 == 0, time % 17 == 0, {}


def run(spec, reward_unit=1.0, observation_unit=1.0, backend="auto"):
    market = Market()
    env = TransformReward(market, lambda reward: reward * reward_unit)
    env = TransformObservation(env, lambda obs: obs * np.float32(observation_unit), None)
    agent = rlkit.Agent(env, spec, seed=0, backend=backend).learn(100)
    return market.actions, agent.q_values(np.float32([observation_unit, 0])) / np.float32(reward_unit)


@pytest.mark.parametrize("preset", NEURAL)
@settings(max_examples=max(2, settings().max_examples // 20))
@given(power=st.integers(-40, 40).filter(bool))
def test_rewards_times_a_power_of_two_change_no_action_and_scale_every_value(preset, power):
    spec = small_spec(preset)
    np.testing.assert_equal(run(spec, 2.0**power, backend="eager"), run(spec, backend="eager"))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "policy": "boltzmann",
            "value": {"kind": "scalar", "criterion": "huber"},
            "target": "expected-sarsa",
        },
        {"value": "rainbow.c51", "buffer": "rainbow.prioritized", "target": "munchausen.munchausen"},
    ],
)
def test_so_it_is_when_compiled_with_any_parts(changes):
    spec = small_spec(**changes)
    np.testing.assert_equal(run(spec, 2.0**-21), run(spec))


@pytest.mark.parametrize("preset", [name for name in NEURAL if rlkit.preset(name).network.standardize_steps])
def test_the_unit_of_observations_changes_no_value(preset):
    # The first choices come before there are statistics, and so does the target network's first copy.
    spec = small_spec(preset, exploration=1.0)
    if spec.learner.kind == "replay" and spec.learner.target_sync.kind == "polyak":
        spec = spec.replace(learner={"target_sync": {"kind": "periodic", "every": 7}})
    np.testing.assert_equal(run(spec, 1.0, 2.0**19, "eager"), run(spec, backend="eager"))


@pytest.mark.parametrize("unit", [3e-6, 7e5])
@pytest.mark.parametrize("value", ["scalar", "rainbow.quantile", "rainbow.c51"])
def test_values_are_in_the_envs_own_units(unit, value):
    spec = rlkit.preset("default").replace(
        gamma=GAMMA, n_steps=1, exploration=1.0, value=value, network={"hidden": [16]}
    )
    agent = rlkit.Agent(TransformReward(Chain(), lambda reward: unit * reward), spec, seed=0).learn(5000)
    np.testing.assert_allclose(agent.snapshot().q_values(np.arange(3)) / unit, CHAIN_Q, atol=0.05)


def test_a_support_that_the_user_gives_is_in_the_envs_own_units():
    value = {"kind": "rainbow.c51", "v_min": 0, "v_max": 0.02, "n_atoms": 21}
    spec = rlkit.preset("default").replace(
        gamma=GAMMA, n_steps=1, exploration=1.0, value=value, network={"hidden": [16]}
    )
    agent = rlkit.Agent(TransformReward(Chain(), lambda reward: reward / 100), spec, seed=0).learn(5000)
    np.testing.assert_allclose(100 * agent.q_values(np.arange(3)), CHAIN_Q, atol=0.05)


class ByHand(parts.LearnerSpec):
    """Fits the network's outputs to the rewards, with no objective."""

    kind: Literal["by-hand"] = "by-hand"

    def build(self, context, given):
        def observe(step):
            with torch.enable_grad():
                loss = (given.network(step.obs)[..., 0] - step.reward[:, None]).square().mean()
                bias = given.network.head.streams[0][0].bias
                (slope,) = torch.autograd.grad(loss, bias)
            bias.sub_(0.25 * slope)

        return SimpleNamespace(observe=observe, learn=lambda: None)


def test_a_learner_with_its_own_loss_keeps_the_envs_units():
    spec = rlkit.preset("default").replace(learner=ByHand(), buffer=None, target="vanilla", average_steps=0)
    agent = rlkit.Agent(TransformReward(Cue(), lambda _: 500.0), spec, seed=0, backend="eager").learn(60)
    np.testing.assert_allclose(agent.q_values(np.zeros(2)), 500, atol=5)


class Cue(gymnasium.Env):
    """Each step pays for naming a cue. `show` and `pay` say what is seen of it and earned, by the time."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)

    def __init__(self, show=lambda time, cue: cue, pay=lambda time: 1.0):
        self.show, self.pay, self.time, self.hits = show, pay, 0, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return np.float32([self.show(self.time, self.cue), self.np_random.normal()]), {}

    def step(self, action):
        self.time += 1
        self.hits.append(action == self.cue)
        return np.zeros(2, np.float32), self.hits[-1] * self.pay(self.time), True, False, {}


@pytest.mark.parametrize(
    "changes",
    [
        {"show": lambda time, cue: 1e-4 * cue * (time > 22_000)},
        {"show": lambda time, cue: 5 + 1e5 * cue * (time > 22_000)},
        {"show": lambda time, cue: (2 * cue - 1) * 1e3 * 0.9998**-time},
        {"pay": lambda time: 1e-5 * (time > 22_000)},
        {"pay": lambda time: 1.0005**time},
        {"pay": lambda time: 1e6 if time == 500 else 1.0},
        {"pay": lambda time: -1e10 if time in range(500, 505) and time % 4 == 0 else 1.0},
        {"show": lambda time, cue: 999_999 if time == 500 else cue},
        {"pay": lambda time: 1.0 if time % 20 == 19 else 0.1 + 0.2 - 0.3},
        {"pay": lambda time: 1.0 if time % 20 == 19 else 3e-8},
    ],
    ids=[
        "late and tiny",
        "late and huge",
        "growing feature",
        "late reward",
        "growing reward",
        "one jackpot",
        "a glitch in the reward",
        "one glitch",
        "rounding",
        "rounding in float32",
    ],
)
def test_what_starts_late_or_changes_its_size_is_learned(changes):
    env = Cue(**changes)
    rlkit.Agent(env, rlkit.preset("default").replace(network={"hidden": [32]}), seed=0).learn(32_000)
    assert np.mean(env.hits[-1000:]) > 0.95


def test_a_rare_large_loss_counts_in_full():
    agent = rlkit.Agent.from_spaces(spaces.Discrete(1), spaces.Discrete(2), seed=0)
    for time in range(12_000):
        agent.act(0)
        reward = -1000 if time % 500 == 251 else 1 + time % 2
        agent.observe(0, time % 2, reward, 0, True, False)
    assert agent.q_values(0) == pytest.approx([1, -2], abs=0.7)


def test_so_it_does_when_it_is_certain_many_steps_before_it_is_paid():
    agent = rlkit.Agent.from_spaces(spaces.Discrete(5), spaces.Discrete(2), seed=0)
    for time in range(20_000):
        path = [0, 1, 2, 3, 4] if time % 200 == 101 else [0]
        for state in path:
            agent.act(state)
            reward = -400 if state == 4 else (1 + time % 2) * (len(path) == 1)
            action = time % 2 if state == 0 else (time // 200) % 2
            agent.observe(state, action, reward, min(state + 1, 4), state == path[-1], False)
    assert agent.q_values(0) == pytest.approx([1, -2], abs=1)


def test_the_schedules_wait_for_the_first_reward_also_across_a_save(tmp_path):
    agent = rlkit.Agent(
        Cue(pay=lambda time: time > 100), small_spec(exploration=rlkit.preset("default").exploration)
    )
    assert agent.learn(100).epsilon == 1
    agent.learn(200).save(tmp_path / "agent", weights_only=True)
    assert rlkit.Agent.load(tmp_path / "agent").epsilon == agent.snapshot().epsilon == agent.epsilon < 0.9


@pytest.mark.parametrize("n_envs", [1, 2])
def test_the_replay_draws_from_the_latest_share_of_the_run(n_envs):
    spec = small_spec(buffer={"capacity": 1000, "recent_share": 0.25, "recent_steps": 20})
    counting = lambda: Cue(show=lambda time, cue: time)  # noqa: E731
    agent = rlkit.Agent(counting, spec, seed=0, n_envs=n_envs, backend="eager")
    for steps, oldest in ((40, 20), (200, 150)):
        agent.learn(steps - agent.num_timesteps)
        drawn = agent.training.trainer.buffer.sample(2000).obs[:, 0].unique().tolist()
        assert drawn == list(range(oldest // n_envs, steps // n_envs))
