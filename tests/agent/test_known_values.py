"""Every kind of space and vector env is learned to Q-values worked out by hand."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import rlkit
from tests.agent.toys import CHAIN_Q, GAMMA, Chain, table_spec


def arrays(dtype, *values):
    return [np.array(value, dtype) for value in values]


def pictures(shape):
    return [np.full(shape, 100 * state, np.uint8) for state in range(3)]


NESTED = spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)]), b=spaces.Box(0, 1, (1,)))
FINITE = {
    "discrete": (spaces.Discrete(3, start=-5), [-5, -4, -3]),
    "multi-discrete": (spaces.MultiDiscrete([2, 2], start=[1, -1]), arrays(int, [1, -1], [1, 0], [2, -1])),
    "multi-binary": (spaces.MultiBinary(2), arrays(np.int8, [0, 0], [0, 1], [1, 0])),
    "integer box": (spaces.Box(-1, 1, (1,), np.int16), arrays(np.int16, [-1], [0], [1])),
    "tiny box": (spaces.Box(0, 2e-6, (1,), np.float64), arrays(float, [0], [1e-6], [2e-6])),
    "huge box": (spaces.Box(1e6, 3e6, (1,)), arrays(np.float32, [1e6], [2e6], [3e6])),
    "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)]), [(0, 0), (0, 1), (1, 0)]),
    "nested": (
        NESTED,
        [{"a": (s % 2, np.array([0], np.int8)), "b": np.array([s // 2], np.float32)} for s in range(3)],
    ),
}
IMAGES = {
    "image": (spaces.Box(0, 255, (8, 8, 3), np.uint8), pictures((8, 8, 3))),
    "image in a dict": (
        spaces.Dict(view=spaces.Box(0, 255, (3, 8, 8), np.uint8), flag=spaces.Discrete(2)),
        [{"view": view, "flag": 0} for view in pictures((3, 8, 8))],
    ),
}


def learned(agent, views):
    return np.array([agent.q_values(view) for view in views])


@pytest.mark.parametrize("kind", FINITE)
def test_a_table_learns_the_values_in_any_finite_space(kind):
    agent = rlkit.Agent(Chain(*FINITE[kind]), table_spec(), seed=0, backend="eager").learn(400)
    np.testing.assert_allclose(learned(agent, FINITE[kind][1]), CHAIN_Q, atol=1e-3)


@pytest.mark.parametrize("kind", ["multi-discrete", "tiny box", "huge box", "nested", *IMAGES])
def test_the_default_network_learns_the_values_in_any_space(kind):
    space, views = {**FINITE, **IMAGES}[kind]
    rate = {"kind": "linear", "start": 1e-2, "end": 0, "duration": 500}
    spec = rlkit.preset("default").replace(
        network={"hidden": [16], "standardize_steps": 50},
        learner={"learning_starts": 50, "batch_size": 32, "learning_rate": rate, "target_sync": {"tau": 0.2}},
        gamma=GAMMA,
        n_steps=1,
    )
    agent = rlkit.Agent(Chain(space, views), spec, seed=0, backend="eager").learn(500)
    np.testing.assert_allclose(learned(agent, views), CHAIN_Q, atol=0.03)


@pytest.mark.parametrize(
    ("space", "forward", "index"),
    [
        (spaces.Discrete(3, start=-1), -1, 0),
        (spaces.MultiDiscrete([2, 3], start=[0, 4]), [1, 5], 4),
        (spaces.MultiBinary(2), [1, 0], 2),
    ],
)
def test_any_discrete_action_space_is_learned_and_predicted_in_its_own_terms(space, forward, index):
    agent = rlkit.Agent(Chain(action_space=space, forward=forward), table_spec(), seed=0, backend="eager")
    np.testing.assert_allclose(learned(agent.learn(900), range(3))[:, index], CHAIN_Q[:, 1], atol=1e-3)
    assert np.array_equal(agent.predict(0)[0], forward)
    assert all(space.contains(action) for action in agent.predict(np.arange(3), deterministic=False)[0])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_every_autoreset_mode_learns_the_same_values(vector, mode):
    envs = RecordEpisodeStatistics(vector([Chain] * 3, autoreset_mode=mode))
    agent = rlkit.Agent(envs, table_spec(), seed=0, backend="eager").learn(500)
    envs.close()
    np.testing.assert_allclose(learned(agent, range(3)), CHAIN_Q, atol=1e-3)


def test_two_tables_learn_the_values_compiled():
    spec = table_spec(target="double", network={"tables": 2})
    agent = rlkit.Agent(Chain(), spec, seed=0, backend="numba").learn(2000)
    np.testing.assert_allclose(learned(agent, range(3)), CHAIN_Q, atol=1e-5)


@pytest.mark.parametrize("changes", [{"target": "expected-sarsa"}, {"target": "sarsa", "n_steps": 3}])
def test_on_policy_rules_learn_the_values_of_the_random_policy(changes):
    value = np.zeros(4)
    for state in (2, 1, 0):
        value[state] = (1 + GAMMA * value[state + 1]) / (2 - GAMMA)
    expected = np.stack([GAMMA * value[:3], 1 + GAMMA * value[1:]], axis=1)
    spec = table_spec(**changes, **{"learner.learning_rate": 0.002})
    agent = rlkit.Agent(Chain(), spec, seed=0, backend="numba").learn(60_000)
    np.testing.assert_allclose(learned(agent, range(3)), expected, atol=0.04)
