import json
import zlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from rlkit.core.errors import CheckpointError
from rlkit.envs import journal, open_envs, opening
from rlkit.envs.drivers import atari
from tests.envs.toys import KINDS, Count, Scripted, Walk


@pytest.fixture(autouse=True)
def _reseed_often(monkeypatch):
    monkeypatch.setattr(opening, "RESEED_INTERVAL", 10)
    monkeypatch.setattr(atari, "reseed_interval", lambda n_envs: 10)


def run(envs, steps, seed):
    """Plays at random, and returns a checksum of all that the agent would see, and the episodes."""
    rng, checksum = np.random.default_rng(seed), 0
    envs.finished.clear()
    for _ in range(steps):
        envs.action[:] = (rng.random(envs.mask.shape) * envs.mask).argmax(axis=1)
        envs.step()
        flags = envs.mask, envs.next_mask, envs.first, envs.terminated, envs.truncated, envs.live
        for array in (*envs.obs.values(), *envs.next_obs.values(), envs.reward, *flags):
            checksum = zlib.crc32(array, checksum)
    return checksum, list(envs.finished), envs.steps


def stored(state):
    """The state as a file gives it back."""

    def encode(array):
        return {"array": array.tolist(), "dtype": str(array.dtype), "shape": array.shape}

    def decode(node):
        return np.array(node["array"], node["dtype"]).reshape(node["shape"]) if "array" in node else node

    return json.loads(json.dumps(state, default=encode, allow_nan=False), object_hook=decode)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Taxi-v4", "LunarLander-v3", "MinAtar/Breakout-v0", "ALE/Breakout-v5"]
)
def test_a_restored_run_goes_on_bit_for_bit(env_id, n_envs, caplog):
    envs, restored = (open_envs(env_id, n_envs=n_envs, seed=seed) for seed in (1, 2))
    assert run(envs, 270, 0)[1]
    restored.load_state_dict(stored(envs.state_dict()))
    assert not restored.finished
    assert run(restored, 210, 1) == run(envs, 210, 1)
    assert not caplog.records


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "async-pipes"])
def test_every_kind_of_env_restores_at_every_step_again_and_again(opened, kind, caplog):
    envs, restored = opened(kind, [Walk] * 3), opened(kind, [Walk] * 3)
    for step in range(20):
        restored.load_state_dict(stored(restored.state_dict()))
        assert run(restored, 1, step) == run(envs, 1, step)
    assert not caplog.records


def test_a_native_vector_env_is_replayed_from_its_start(caplog):
    envs, restored = (open_envs(gym.make_vec("CartPole-v1", 3), seed=0) for _ in range(2))
    run(envs, 100, 0)
    restored.load_state_dict(envs.state_dict())
    assert run(restored, 100, 1) == run(envs, 100, 1)
    assert not caplog.records


def test_taking_the_state_does_not_disturb_the_run():
    envs, saving = (open_envs(Walk, n_envs=2, seed=0) for _ in range(2))
    states = []
    for step in range(30):
        states.append((saving.state_dict(), repr(saving.state_dict())))
        assert run(saving, 1, step) == run(envs, 1, step)
    assert all(repr(state) == text for state, text in states)


class Drifting(Count):
    """Its rewards do not follow from its seed."""

    calls = 0

    def step(self, action):
        Drifting.calls += 1
        obs, _, *rest = super().step(action)
        return obs, float(Drifting.calls), *rest


class Unseeded(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset()


@pytest.mark.parametrize(
    ("make", "n_envs", "reason"),
    [
        (Drifting, 2, "other observations or rewards"),
        (Unseeded, 2, "another observation"),
        (Walk, 3, "2 envs"),
    ],
)
def test_an_inexact_resume_warns_once_and_starts_new_episodes(make, n_envs, reason, caplog):
    envs, restored = open_envs(make, n_envs=2, seed=0), open_envs(make, n_envs=n_envs, seed=0)
    first_episodes = restored.state_dict()["place"]["obs"][0]
    run(envs, 5, 0)
    restored.load_state_dict(envs.state_dict())
    [record] = caplog.records
    assert "not exact" in record.message
    assert reason in record.message
    assert restored.first.all()
    assert (restored.steps, restored.finished) == (10, [])
    assert make is Drifting or not np.isin(restored.obs["place"], first_episodes).any()


def test_a_replay_that_cannot_match_leaves_a_normalisers_statistics_alone(caplog):
    source = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    envs = open_envs(source, seed=0)
    run(envs, 50, 0)
    count = source.obs_rms.count
    envs.load_state_dict(envs.state_dict())
    assert "not exact" in caplog.text
    assert source.obs_rms.count == pytest.approx(count + 2)  # the two resets


def test_an_endless_episode_keeps_a_bounded_log(monkeypatch, caplog):
    monkeypatch.setattr(journal, "MAX_STEPS", 20)
    envs = open_envs(Scripted(spaces.Discrete(1), 0), seed=0)
    for _ in range(100):
        envs.step()
        assert len(envs.journal.log) <= 20 * 8
    envs.load_state_dict(stored(envs.state_dict()))
    assert "more than 20 steps" in caplog.text
    assert envs.first.all()


def test_resume_is_exact_again_after_an_episode_that_was_too_long(monkeypatch, caplog):
    monkeypatch.setattr(journal, "MAX_STEPS", 20)
    envs = open_envs(gym.make("CliffWalking-v1", max_episode_steps=50), seed=0)
    run(envs, 55, 0)
    envs.load_state_dict(envs.state_dict())
    assert not envs.first.any()
    assert not caplog.records


def test_evaluation_records_no_actions():
    envs = open_envs(Walk, seed=0, for_evaluation=True)
    run(envs, 30, 0)
    assert envs.state_dict()["journal"]["actions"].size == 0


def test_a_state_of_the_wrong_form_is_refused():
    with pytest.raises(CheckpointError, match="not valid"):
        open_envs(Count, seed=0).load_state_dict({"steps": 3})
