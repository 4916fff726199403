from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector as vector_wrappers
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from rlkit.core.errors import EnvError
from rlkit.envs import Episode, open_envs
from tests.envs.toys import KINDS, RESET_ELSEWHERE, Count, Scripted, Walk, naive_walk, play


def pairs(transitions):
    return [(step[1][""][0], step[6][""][0]) for step in transitions]


@pytest.mark.parametrize("masks", ["info", "key", "method"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_env_gives_the_transitions_of_a_plain_loop(opened, kind, masks):
    envs = opened(kind, [partial(Walk, masks)] * 2, seed=7)
    addresses = [array.ctypes.data for array in (*envs.obs.values(), envs.mask, envs.live, envs.first)]
    assert envs.spaces.layout.masked
    for env, transitions in enumerate(play(envs, 40)):
        expected = naive_walk(masks, 7 + env, len(transitions))
        assert len(transitions) > 20
        assert transitions == expected
    assert addresses == [
        array.ctypes.data for array in (*envs.obs.values(), envs.mask, envs.live, envs.first)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_resets_are_not_transitions_and_episodes_count_every_step(opened, kind):
    envs = opened(kind, [Count] * 2)
    transitions = play(envs, 12)[0]
    assert pairs(transitions)[:9] == [(0, 1), (1, 2), (2, 3)] * 3
    assert [step[4:6] for step in transitions[:3]] == [(False, False), (False, False), (False, True)]
    assert envs.finished[:6] == [Episode(0, 3.0, 3), Episode(1, 3.0, 3)] * 3
    assert envs.steps == 2 * len(transitions)


@pytest.mark.parametrize("kind", ["list", "wrapped-NextStep", "dummy-wrapped"])
def test_both_flags_mean_terminated(opened, kind):
    assert play(opened(kind, [partial(Count, terminated=True)]), 3)[0][2][4:6] == (True, False)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reused_array_does_not_overwrite_the_final_observation(opened, kind):
    transitions = play(opened(kind, [partial(Count, reuse=True)] * 2), 8)[1]
    assert pairs(transitions)[:6] == [(0, 1), (1, 2), (2, 3)] * 2


class Reusing(gym.Wrapper):
    """Gives one leaf, the mask and the info in the same objects every time. The leaf is a new view."""

    def __init__(self, masks):
        super().__init__(Walk(masks))
        self.place, self.legal, self.info = np.zeros(2), np.zeros(3, np.int8), {}

    def reuse(self, obs, *outcome):
        self.place[:], self.legal[:] = obs["place"], self.env.mask
        self.info.clear()
        self.info.update(dict.fromkeys(outcome[-1], self.legal))
        obs = {key: self.legal if key == "action_mask" else leaf for key, leaf in obs.items()}
        return {**obs, "place": self.place[:]}, *outcome[:-1], self.info

    def reset(self, **options):
        return self.reuse(*self.env.reset(**options))

    def step(self, action):
        return self.reuse(*self.env.step(action))


@pytest.mark.parametrize("masks", ["info", "key"])
@pytest.mark.parametrize("kind", [*RESET_ELSEWHERE, "wrapped-SameStep", "dummy-wrapped"])
def test_reused_leaves_masks_and_infos_do_not_overwrite_the_final_ones(opened, kind, masks):
    envs = opened(kind, [partial(Reusing, masks)] * 2, seed=7)
    assert play(envs, 40) == [naive_walk(masks, seed, 40) for seed in (7, 8)]


@pytest.mark.parametrize("kind", RESET_ELSEWHERE)
def test_an_env_whose_last_observation_really_is_its_next_first_trains_in_silence(opened, kind, caplog):
    constant = partial(gym.wrappers.TimeLimit, Scripted(spaces.Discrete(1), 0), 1)
    envs = opened(kind, [constant])
    play(envs, 20)
    assert (len(envs.finished), caplog.text) == (20, "")


def test_a_vec_env_with_no_envs_to_ask_for_a_final_mask_is_refused():
    class Native:
        """With a VecEnv's calls, and no sign of the envs behind them."""

        def __init__(self):
            inner = DummyVecEnv([partial(Walk, "method")])
            vars(self).update({name: getattr(inner, name) for name in dir(inner) if name[0] != "_"})
            self.unwrapped = self

    with pytest.raises(EnvError, match=r"before action_masks\(\) could be asked.*env_workers"):
        play(open_envs(Native(), seed=0), 40)


@pytest.mark.parametrize("kind", KINDS)
def test_reset_starts_new_episodes_even_just_after_an_ending(opened, kind):
    envs = opened(kind, [Count] * 2)
    for steps in (2, 3):
        envs.reset()
        play(envs, steps)
    envs.reset()
    envs.finished.clear()
    assert envs.first.all()
    assert pairs(play(envs, 4)[0])[:3] == [(0, 1), (1, 2), (2, 3)]
    assert envs.finished[0] == Episode(0, 3.0, 3)


def test_a_native_vector_env_is_never_reset_in_part():
    envs = open_envs(gym.make_vec("CartPole-v1", 3), seed=0)
    assert (envs.time_limit, envs.name) == (500, "CartPole-v1")
    for transitions in play(envs, 2_600):
        for step, following in pairwise(transitions):
            assert following[0] == step[4]
            assert step[4] or following[1] == step[6]
    assert all(episode.total_reward == episode.length for episode in envs.finished)


def test_the_envs_own_mode_is_trusted_before_shared_metadata(opened):
    source = KINDS["wrapped-NextStep"]([Count])
    source.unwrapped.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    assert pairs(play(open_envs(source, seed=0), 5)[0]) == [(0, 1), (1, 2), (2, 3), (0, 1)]


def test_a_vector_env_that_declares_the_wrong_mode_is_refused():
    class Undeclared(VectorEnv):
        metadata = {}  # noqa: RUF012
        num_envs, single_observation_space, single_action_space = (
            1,
            Count.observation_space,
            Count.action_space,
        )

        def __init__(self):
            inner = SyncVectorEnv([Count], autoreset_mode=AutoresetMode.SAME_STEP)
            self.reset, self.step = inner.reset, inner.step

    with pytest.raises(EnvError, match="autoreset_mode"):
        play(open_envs(Undeclared(), seed=0), 3)


def scaled(monitor):
    return gym.wrappers.TransformReward(monitor(Count()), lambda reward: reward / 10)


@pytest.mark.parametrize(
    "make",
    [
        lambda: scaled(Monitor),
        lambda: scaled(gym.wrappers.RecordEpisodeStatistics),
        *(partial(KINDS[f"wrapped-{mode.value}"], [lambda: scaled(Monitor)] * 2) for mode in AutoresetMode),
        *(
            lambda mode=mode: vector_wrappers.RecordEpisodeStatistics(
                KINDS[f"sync-{mode.value}"]([Count] * 2)
            )
            for mode in AutoresetMode
        ),
        lambda: vector_wrappers.DictInfoToList(KINDS["sync-SameStep"]([lambda: scaled(Monitor)] * 2)),
        lambda: VecNormalize(DummyVecEnv([Count] * 2)),
        lambda: VecNormalize(VecMonitor(DummyVecEnv([Count] * 2))),
        lambda: VecMonitor(VecNormalize(DummyVecEnv([Count] * 2))),
    ],
)
def test_episodes_report_the_true_return_under_monitors_and_normalisers(make):
    envs = open_envs(make, seed=0)
    play(envs, 12)
    assert {episode[1:] for episode in envs.finished} == {(3.0, 3)}


def test_a_lost_life_is_not_reported_as_an_episode():
    class EpisodicLifeEnv(gym.Wrapper):
        def reset(self, **options):
            return (self.obs, {}) if getattr(self, "alive", False) else self.env.reset(**options)

        def step(self, action):
            self.obs, reward, _, over, info = self.env.step(action)
            self.alive = not over
            return self.obs, reward, True, False, info

    envs = open_envs(EpisodicLifeEnv(Monitor(Count())), seed=0)
    play(envs, 6)
    assert envs.finished == [Episode(0, 3.0, 3)] * 2


def test_returns_are_summed_in_float64():
    envs = open_envs(Scripted(spaces.Discrete(1), 0, then_reward=2.0**30, then_truncated=True), seed=0)
    play(envs, 3)
    assert envs.finished == [Episode(0, 2.0**30 + 2, 3)]


@pytest.mark.parametrize("kind", ["list", "wrapped-NextStep", "dummy-wrapped"])
@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Discrete(3, start=-1), [-1, 0, 1]),
        (spaces.MultiDiscrete([2, 2], start=[5, -1]), [[5, -1], [5, 0], [6, -1], [6, 0]]),
        (spaces.MultiBinary(2), [[0, 0], [0, 1], [1, 0], [1, 1]]),
    ],
)
def test_the_env_gets_each_of_its_own_actions(opened, kind, space, expected):
    env = Scripted(spaces.Discrete(1), 0, action_space=space)
    envs = opened(kind, [lambda: env])
    for index in range(envs.spaces.layout.n_actions):
        envs.action[0] = index
        envs.step()
    assert np.array(env.actions).tolist() == expected
    assert all(space.contains(action) for action in env.actions)
