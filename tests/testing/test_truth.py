from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import rlkit
from rlkit.parts import SpecError
from rlkit.testing import RandomMDP, compare_with_truth, ground_truth, small_spec

FALLING = {"kind": "exponential", "start": 0.2, "end": 0.002, "decay": 0.9999}


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 99), st.booleans(), st.sampled_from([0, 0.9, 1]))
def test_q_star_equals_naive_value_iteration(n_states, n_actions, seed, masked, gamma):
    mdp, values = RandomMDP(n_states, n_actions, seed=seed, masked=masked), np.zeros(n_states)
    for _ in range(300):
        q = np.where(mdp.legal, mdp.rewards + gamma * (mdp.transitions * values).sum(-1), np.nan)
        values = np.nanmax(q, axis=1)
    np.testing.assert_allclose(mdp.q_star(gamma), q, atol=1e-9)


@pytest.mark.parametrize("observation", ["label", "vector", "image"])
def test_it_is_a_gymnasium_env(observation):
    check_env(RandomMDP(masked=True, reward_noise=1, observation=observation), skip_render_check=True)


def test_the_env_behaves_as_its_tables_say():
    mdp = RandomMDP(3, 2, reward_noise=0.5, time_limit=4)
    visits, rewards, moves = np.zeros((3, 2)), np.zeros((3, 2)), np.zeros((3, 2, 3))
    state, _ = mdp.reset(seed=0)
    for action in np.random.default_rng(0).integers(2, size=30_000):
        reached, reward, terminated, truncated, _ = mdp.step(action)
        visits[state, action] += 1
        rewards[state, action] += reward
        moves[state, action, reached] += not terminated
        state = mdp.reset()[0] if terminated or truncated else reached
    np.testing.assert_allclose(rewards / visits, mdp.rewards, atol=0.05)
    np.testing.assert_allclose(moves / visits[..., None], mdp.transitions, atol=0.05)


def test_the_report_measures_legal_actions_only():
    mdp = RandomMDP(masked=True)
    q = np.where(mdp.legal, mdp.q_star(0.9) + 0.5, 1000)
    truth = compare_with_truth(SimpleNamespace(q_values=lambda _: q, spec=SimpleNamespace(gamma=0.9)), mdp)
    assert [truth.error, truth.worst_error, truth.overestimation, truth.regret] == pytest.approx(
        [0.5] * 3 + [0]
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: RandomMDP(10**9),
        lambda: RandomMDP(n_actions=0),
        lambda: RandomMDP(reward_noise=float("nan")),
        lambda: RandomMDP(observation="text"),
        lambda: RandomMDP(termination=0).q_star(1),
    ],
)
def test_impossible_settings_are_refused(make):
    with pytest.raises(SpecError):
        make()


def tabular(preset, **changes):
    return rlkit.preset(preset).replace(gamma=0.9, exploration=1.0, **changes)


@pytest.mark.parametrize("seed", range(3))
def test_q_learning_converges_to_q_star(seed):
    truth = ground_truth(tabular("q-learning", learner={"learning_rate": FALLING}), seed=seed, steps=60_000)
    assert truth.error < 0.05
    assert truth.regret < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_dqn_converges_to_q_star(seed):
    rate = {"kind": "linear", "start": 0.01, "end": 0, "duration": 40_000}
    learner = {"optimizer": "adam", "learning_rate": rate, "batch_size": 32}
    spec = small_spec(network={"hidden": [16]}, learner=learner, buffer={"capacity": 40_000}, exploration=1.0)
    assert ground_truth(spec, RandomMDP(seed=seed, masked=True), seed=seed, steps=40_000).error < 0.05


def test_double_q_learning_overestimates_less_under_noisy_rewards():
    def overestimation(preset):
        spec = tabular(preset, learner={"learning_rate": 0.1})
        runs = (ground_truth(spec, RandomMDP(seed=s, reward_noise=4), seed=s, steps=10_000) for s in range(6))
        return np.mean([truth.overestimation for truth in runs])

    single = overestimation("q-learning")
    assert single > 0.5
    assert overestimation("double-q-learning") < single - 0.5
