import gymnasium
import numpy as np
import pytest

import rlkit
from tests.agent.toys import CHAIN_Q, Chain, same_weights, small_spec, table_spec


class Lasts(Chain):
    """Pays 1 a step and terminates after `length` steps."""

    def __init__(self, length):
        super().__init__()
        self.length = length

    def step(self, action):
        self.time += 1
        return 0, 1.0, self.time == self.length, False, {}


@pytest.fixture
def agent():
    return rlkit.Agent(Chain(), table_spec(), seed=0, backend="eager")


def vector(*lengths, mode):
    envs = gymnasium.vector.SyncVectorEnv([lambda n=n: Lasts(n) for n in lengths], autoreset_mode=mode)
    return gymnasium.vector.VectorWrapper(envs)


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_short_episodes_are_not_over_counted(agent, mode):
    result = rlkit.evaluate(agent, vector(1, 9, mode=mode), episodes=6)
    assert sorted(result.returns) == sorted(result.lengths) == [1, 1, 1, 9, 9, 9]


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_an_endless_episode_is_capped_and_that_is_said(agent, mode, caplog, monkeypatch):
    monkeypatch.setattr("rlkit.agent.evaluation.DEFAULT_MAX_STEPS", 20)
    result = rlkit.evaluate(agent, vector(20, None, 3, mode=mode), episodes=7)
    assert (sorted(result.returns), result.capped) == ([3, 3, 20, 20, 20, 20, 20], 2)
    assert "2 of 7 episodes" in caplog.text


def test_the_same_seed_gives_the_same_evaluation_even_when_exploring(agent):
    returns = [
        rlkit.evaluate(agent, Chain, 20, seed=seed, deterministic=False).lengths.tolist()
        for seed in (1, 1, 2)
    ]
    assert returns[0] == returns[1] != returns[2]


def play_by_hand(agent, env):
    obs, _ = env.reset()
    env.step(agent.predict(obs)[0])


@pytest.mark.parametrize("use", [play_by_hand, lambda agent, env: rlkit.evaluate(agent, env, episodes=1)])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gymnasium.wrappers.TimeLimit(env, 4)])
def test_using_the_training_env_between_two_runs_teaches_nothing_false(use, wrap):
    env = wrap(Chain())
    agent = rlkit.Agent(env, table_spec(**{"learner.learning_rate": 1}), seed=0, backend="eager").learn(100)
    for _ in range(20):
        use(agent, env)
        np.testing.assert_allclose(agent.learn(1).q_values(np.arange(3)), CHAIN_Q)


def test_sharing_or_rendering_an_env_object_does_not_change_a_run():
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    whole, split = (rlkit.Agent(env, small_spec(), seed=0, backend="eager") for _ in range(2))
    whole.learn(60)
    split.learn(30)
    env.render()
    assert same_weights(whole, split.learn(30))


def test_one_observation_and_a_batch_agree():
    agent = rlkit.Agent("CartPole-v1", small_spec(), seed=0)
    batch = np.random.default_rng(0).normal(size=(5, 4))
    np.testing.assert_allclose([agent.q_values(obs) for obs in batch], agent.q_values(batch), atol=1e-6)
    assert [agent.predict(obs)[0] for obs in batch] == agent.q_values(batch).argmax(1).tolist()
    assert [agent.predict(batch[:rows])[0].shape for rows in (0, 1)] == [(0,), (1,)]


def test_periodic_evaluation_keeps_the_best_agent_and_does_not_disturb_training(tmp_path):
    watched, plain = (rlkit.Agent("CartPole-v1", small_spec(), seed=0, backend="eager") for _ in range(2))
    callback = rlkit.EvalCallback(every=40, episodes=2, path=tmp_path / "best")
    watched.learn(200, callback=callback)
    assert same_weights(watched, plain.learn(200))
    assert [step for step, _ in callback.history] == [40, 80, 120, 160, 200]
    for best in (callback.best, rlkit.Agent.load(tmp_path / "best", backend="eager")):
        assert rlkit.evaluate(best, episodes=2).mean == max(result.mean for _, result in callback.history)


def test_a_run_stops_at_a_return():
    agent = rlkit.Agent(Lasts(5), table_spec(), seed=0, backend="eager")
    assert agent.learn(100, callback=rlkit.StopAtReturn(5, window=3)).num_timesteps == 15
    assert agent.learn(100, callback=rlkit.EvalCallback(Lasts(5), every=10, stop_at=5)).num_timesteps == 20
    assert agent.learn(30, callback=rlkit.StopAtReturn(6, window=1)).num_timesteps == 50


@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: make,
        lambda make: gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([make] * 2)),
    ],
)
def test_a_plain_function_plays_on_the_envs_own_observations(wrap):
    views, seen = [np.array([0.1 + state]) for state in range(3)], []

    def forward(obs):
        seen.append(obs[0])
        return 1

    result = rlkit.evaluate(forward, wrap(lambda: Chain(gymnasium.spaces.Box(0, 3, (1,), float), views)), 20)
    assert (result.returns == result.lengths).all()
    assert set(seen) == {0.1, 1.1, 2.1}


def test_a_function_that_asks_for_masks_gets_them_and_a_bad_answer_is_named():
    assert (
        rlkit.evaluate(lambda obs, action_masks: np.flatnonzero(action_masks)[-1], "Taxi-v4", 2).mean == -200
    )
    with pytest.raises(rlkit.RlkitError, match=r"one action for one observation.*is 9"):
        rlkit.evaluate(lambda obs: 9, "Taxi-v4")
    with pytest.raises(rlkit.RlkitError, match="a function and an env"):
        rlkit.evaluate(lambda obs: 0)
