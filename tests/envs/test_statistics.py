"""An agent's weights are made for its wrappers' running statistics, so those go wherever it goes."""

from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import rlkit
import rlkit.sb3
from rlkit.cli.loading import load_agent
from rlkit.core.errors import EnvError
from tests.agent.toys import small_spec
from tests.envs.toys import Count, Walk


def counting():
    return NormalizeObservation(Count())


def vector():
    return gym.wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([Count] * 2))


def vec_env():
    return VecNormalize(DummyVecEnv([Count] * 2))


def keyed():
    return VecNormalize(DummyVecEnv([Walk] * 2), norm_obs_keys=["place"])


def trained(env, **options):
    return rlkit.Agent(env, small_spec(), seed=0, backend="eager", **options).learn(120)


@pytest.mark.parametrize(("make", "workers"), [(counting, 0), (counting, 1), (vector, 0), (vec_env, 0)])
def test_they_outlive_a_resume_that_is_not_exact_and_reach_an_evaluation(make, workers, tmp_path):
    agent = trained(make, env_workers=workers)
    agent.save(tmp_path / "agent")
    resumed = rlkit.Agent.load(tmp_path / "agent", make, env_workers=workers, backend="eager")
    agent.close()
    firsts = [resumed.training.envs.obs[""].flat[0]]
    agent.save(tmp_path / "weights", weights_only=True)
    loaded = [rlkit.Agent.load(tmp_path / name, backend="eager") for name in ("agent", "weights")]
    for one in (agent, agent.snapshot(), *loaded, loaded[0].snapshot()):
        seen = []
        rlkit.evaluate(one, make, 1, on_step=lambda envs, seen=seen: seen.append(envs.obs[""].flat[0]))
        firsts.append(seen[0])
    resumed.close()
    assert firsts == pytest.approx([-1.27] * 6, abs=0.1)  # New statistics would give 0.


def test_those_of_each_key_are_kept(tmp_path):
    first, second = keyed(), keyed()
    trained(first).save(tmp_path / "agent")
    rlkit.Agent.load(tmp_path / "agent", second, backend="eager")
    np.testing.assert_allclose(second.obs_rms["place"].var, first.obs_rms["place"].var, rtol=0.05)
    assert second.ret_rms.var == first.ret_rms.var


def test_an_env_object_keeps_its_own_in_an_evaluation():
    env = counting()
    rlkit.evaluate(trained(counting), env, 1)
    assert env.obs_rms.count < 5


def test_an_env_that_is_made_without_the_wrapper_is_refused():
    with pytest.raises(EnvError, match="NormalizeObservation had scaled"):
        rlkit.evaluate(trained(counting).snapshot(), Count, 1)


@pytest.mark.parametrize("scales", [True, False])
def test_the_command_scores_no_model_on_observations_that_it_never_saw(scales, tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]), norm_obs=scales)
    rlkit.sb3.DQN("MlpPolicy", env, seed=0).learn(20).save(tmp_path / "model.zip")
    with pytest.raises(EnvError, match="VecNormalize had scaled") if scales else nullcontext():
        assert rlkit.evaluate(load_agent(tmp_path / "model.zip"), "CartPole-v1", 1).mean > 0
