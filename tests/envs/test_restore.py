"""An env comes back to where it was saved, by its own state or by a replay; or else that is said."""

import zlib
from collections import deque
from functools import partial
from itertools import repeat

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecExtractDictObs, VecFrameStack

from rlkit.checkpoint.archive import Archive, write_archive
from rlkit.core.errors import CheckpointError
from rlkit.core.state import read_all
from rlkit.envs import Recipe, open_envs
from rlkit.envs.drivers import atari, listed
from tests.envs.toys import KINDS, Count, Scripted, Walk


@pytest.fixture(autouse=True)
def _reseed_atari_often(monkeypatch):
    monkeypatch.setattr(atari, "reseed_interval", lambda n_envs: 10)


@pytest.fixture
def restore(tmp_path):
    """Through a file."""

    def from_to(saved, envs):
        write_archive(tmp_path / "state", [saved.state_dict(), saved.record.state_dict()])
        envs.load_state_dict(*read_all(Archive(tmp_path / "state").tree))
        return envs

    return from_to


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


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(
    "env_id",
    [
        *("CartPole-v1", "Acrobot-v1", "Taxi-v4", "Blackjack-v1", "FrozenLake-v1", "LunarLander-v3"),
        *("MinAtar/Breakout-v0", "MinAtar/Asterix-v1", "MinAtar/Seaquest-v1", "ALE/Breakout-v5"),
    ],
)
def test_a_simulator_goes_on_bit_for_bit(env_id, n_envs, restore, caplog):
    envs, restored = (open_envs(env_id, n_envs=n_envs, seed=seed) for seed in (1, 2))
    assert run(envs, 530, 0)[1]
    assert not restore(envs, restored).finished
    assert run(restored, 210, 1) == run(envs, 210, 1)
    assert not caplog.records


@pytest.mark.parametrize("wrap", [Monitor, lambda env: EpisodicLifeEnv(Monitor(env))])
def test_a_single_ale_env_in_wrappers_goes_on_bit_for_bit(wrap, restore, caplog):
    def make():
        gym.register_envs(ale_py)
        return wrappers.FrameStackObservation(wrap(gym.make("ALE/Breakout-v5", obs_type="ram")), 2)

    envs, restored = open_envs(make, seed=1), open_envs(make, seed=2)
    assert run(envs, 500, 0)[1]
    assert run(restore(envs, restored), 300, 1) == run(envs, 300, 1)
    assert not caplog.records


class Keeps(Walk):
    """It counts its episodes and shows that in its rewards, so no replay would do."""

    replayable = False
    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + self.episodes, *rest

    def state_dict(self):
        return {name: getattr(self, name) for name in ("t", "place", "mask", "episodes")}

    def load_state_dict(self, state):
        vars(self).update(state)


def limited():
    return wrappers.TimeLimit(Keeps(), 3)


@pytest.mark.parametrize("make", [Walk, limited, lambda: gym.make("CartPole-v1", max_episode_steps=5)])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "async-pipes"])
def test_every_kind_of_env_restores_at_every_step_again_and_again(opened, kind, make, restore, caplog):
    envs, *others = (opened(kind, [make] * 3, seed=seed) for seed in (0, 0, 9))
    for step in range(14):
        restore(others[step % 2], others[1 - step % 2])
        assert run(others[1 - step % 2], 1, step) == run(envs, 1, step)
    assert not caplog.records


class Tally(gym.Wrapper):
    """Adds to each reward the number of steps that it has ever seen."""

    def __init__(self, env):
        super().__init__(env)
        self.seen = 0

    def step(self, action):
        self.seen += 1
        obs, reward, *rest = self.env.step(action)
        return obs, reward + self.seen, *rest


class SavedTally(Tally):
    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        assert self.seen == 0, "it was sent old actions"
        self.seen = state["seen"]


class Opaque(Walk):
    replayable = False
    calls = 0

    def step(self, action):
        self.calls += 1
        return super().step(action)


class SavesItsEnv(gym.Wrapper):
    def state_dict(self):
        return {name: getattr(self.unwrapped, name) for name in ("t", "place", "mask")}

    def load_state_dict(self, state):
        vars(self.unwrapped).update(state)


class Halved(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 2


class OwnGenerator(Walk):
    """It draws from a generator of its own, as many envs do."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.RandomState(seed)
        return super().reset(seed=int(self.rng.randint(1000)))


def pole():
    return gym.make("CartPole-v1", max_episode_steps=9)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SavedTally(Keeps()),
        lambda: SavedTally(pole()),
        lambda: SavesItsEnv(Opaque()),
        lambda: Halved(Monitor(limited())),
        lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(pole())),
        lambda: wrappers.FrameStackObservation(
            wrappers.TimeAwareObservation(wrappers.FlattenObservation(limited())), 3
        ),
        lambda: gym.make_vec("CartPole-v1", 3),
        OwnGenerator,
        lambda: VecFrameStack(DummyVecEnv([pole] * 2), 3),
        lambda: SavedTally(gym.make("LunarLander-v3")),
        lambda: SavedTally(Recipe("MinAtar/Breakout-v1").make()),
    ],
)
def test_wrappers_and_envs_each_bring_their_own_state(make, restore, caplog):
    envs, restored = open_envs(make, seed=0), open_envs(make, seed=5)
    run(envs, 41, 0)
    assert run(restore(envs, restored), 60, 1) == run(envs, 60, 1)
    assert not caplog.records


def test_taking_the_state_does_not_disturb_the_run():
    envs, saving = (open_envs(Walk, n_envs=2, seed=0) for _ in range(2))
    states = []
    for step in range(30):
        states.append((saving.state_dict(), repr(saving.state_dict())))
        assert run(saving, 1, step) == run(envs, 1, step)
    assert all(repr(state) == text for state, text in states)


class Drifting(Count):
    """It claims that its rewards follow from its seed."""

    replayable, calls = True, 0

    def step(self, action):
        Drifting.calls += 1
        obs, _, *rest = super().step(action)
        return obs, float(Drifting.calls), *rest


class Refuses(Keeps):
    def load_state_dict(self, state):
        raise KeyError("version")


class Reads(gym.Env):
    """Its state is a place in a stream, and a corner of a large array."""

    observation_space = action_space = spaces.Discrete(1)

    def __init__(self, stream):
        self.stream, self.field = stream, np.zeros((80, 80))

    def step(self, action):
        self.field[-1, -1] += next(self.stream) < 0
        return 0, 0.0, False, False, {}

    def reset(self, **_):
        return 0, {}


class SkipsFrames(SavedTally):
    def step(self, action):
        _, _, ended, cut, _ = result = super().step(action)
        return result if ended or cut else super().step(action)


def pushed_harder():
    env = pole()
    env.unwrapped.force_mag = 20
    return env


@pytest.mark.parametrize(
    ("make", "remake", "reason"),
    [
        (Opaque, Opaque, "Opaque does not say what its state is"),
        (lambda: Halved(pole()), None, "Halved does not say"),
        (lambda: Tally(Keeps()), None, "Tally.seen is in no state_dict"),
        (lambda: SavedTally(Opaque()), None, "is in no state_dict"),
        (lambda: SavedTally(Reads(iter(range(99)))), None, "Reads.stream is in no state_dict"),
        (lambda: SavedTally(Reads(n for n in range(99))), None, "cannot be checked"),
        (lambda: SavedTally(Reads(repeat(-1))), None, "Reads.field is in no state_dict"),
        (lambda: SkipsFrames(Recipe("MinAtar/Freeway-v1").make()), None, "do more than pass actions on"),
        (Drifting, Drifting, "other observations or rewards"),
        (pole, pushed_harder, "other observations or rewards"),
        (Keeps, limited, "has the state of Keeps, not of Keeps in TimeLimit"),
        (Refuses, Refuses, "raised KeyError"),
    ],
)
def test_an_inexact_resume_is_said_once_and_starts_a_new_episode(make, remake, reason, restore, caplog):
    envs, restored = open_envs(make, seed=0), open_envs(remake or make, seed=0)
    while envs.steps < 5 or envs.first.all():
        run(envs, 1, envs.steps)
    restore(envs, restored)
    [record] = caplog.records
    assert "not exact" in record.message
    assert reason in record.message
    assert restored.first.all()
    assert (restored.steps, restored.finished, restored.lengths.tolist()) == (envs.steps, [], [0])


def test_an_inexact_resume_does_not_repeat_the_runs_first_episodes(restore):
    envs, restored, fresh = (open_envs(Opaque, seed=0) for _ in range(3))
    run(envs, 30, 0)
    assert run(restore(envs, restored), 20, 1)[0] != run(fresh, 20, 1)[0]


def test_a_librarys_wrapper_of_unknown_state_is_named(restore, caplog):
    envs = open_envs(VecExtractDictObs(DummyVecEnv([Walk]), "place"), seed=0)
    run(envs, 5, 0)
    restore(envs, envs)
    assert "cannot restore a VecExtractDictObs" in caplog.text


def test_a_state_that_cannot_be_stored_costs_only_the_episode(restore, caplog):
    class Hoards(Keeps):
        def state_dict(self):
            return {"queue": deque([{1, 2}])}

    envs = open_envs(Hoards, seed=0)
    run(envs, 5, 0)
    restore(envs, open_envs(Hoards, seed=0))
    assert ["holds a set" in caplog.messages[0], "not exact" in caplog.messages[1]] == [True, True]


def test_an_endless_episode_keeps_a_bounded_log(monkeypatch, restore, caplog):
    monkeypatch.setattr(listed, "MAX_REPLAY", 20)
    endless = partial(gym.make, "CliffWalking-v1", max_episode_steps=50)
    envs = open_envs(endless, seed=0)
    run(envs, 30, 0)
    assert restore(envs, open_envs(endless, seed=0)).first.all()
    assert "too many steps to replay" in caplog.text
    caplog.clear()
    run(envs, 25, 0)
    assert restore(envs, open_envs(endless, seed=0)).lengths.tolist() == [5]
    assert not caplog.records


def test_a_state_of_the_wrong_form_is_refused():
    with pytest.raises(CheckpointError, match="not valid"):
        open_envs(Scripted(spaces.Discrete(1), 0), seed=0).load_state_dict({"steps": 3}, {})
