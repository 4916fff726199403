import sys
import weakref

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage

from rlkit.core.errors import EnvError
from rlkit.core.layout import PLAIN
from rlkit.envs import Spaces, open_envs
from tests.envs.toys import KINDS, Count, Scripted, play


@pytest.mark.parametrize(
    ("env_id", "leaves", "masked", "time_limit"),
    [
        ("Taxi-v4", [PLAIN], True, 200),
        ("FrozenLake-v1", [PLAIN], False, 100),
        ("Blackjack-v1", ["0", "1", "2"], False, None),
        ("CliffWalking-v1", [PLAIN], False, None),
        ("gymnasium.envs.classic_control:CartPole-v1", [PLAIN], False, 500),
        ("MinAtar/Seaquest-v1", [PLAIN], False, None),
    ],
)
def test_ids_open_and_run_with_any_integer_seed(env_id, leaves, masked, time_limit):
    envs = open_envs(env_id, n_envs=2, seed=np.int64(2**62))
    assert (list(envs.obs), envs.spaces.layout.masked, envs.time_limit) == (leaves, masked, time_limit)
    assert envs.name == env_id
    assert len(play(envs, 20)[1]) == 20


@pytest.mark.parametrize("kind", ["sync-NextStep", "async-NextStep", "dummy-wrapped", "subproc"])
def test_a_vector_env_tells_its_name_and_time_limit(opened, kind):
    envs = opened(kind, [lambda: gym.make("Taxi-v4")])
    assert (envs.name, envs.time_limit) == ("Taxi-v4", 200)


SHARED = Count()


@pytest.mark.parametrize(
    ("env", "n_envs", "message"),
    [
        ("cartpole-v1", None, "Did you mean CartPole-v1"),
        ("Taxi-v3", None, r"Did you mean Taxi-v4\?"),
        ("Qqqqqqq-v0", None, "module:Env-v0"),
        ("no_such_module:Env-v0", None, "No module named 'no_such_module'"),
        ("not an id", None, "Cannot make"),
        ("Pendulum-v1", None, "DiscretizeAction"),
        ("CartPole-v1", 0, "n_envs is 0"),
        (Count(), 2, "n_envs is 2, but the given Count holds 1"),
        (SyncVectorEnv([Count] * 3), 2, "holds 3"),
        (lambda: SHARED, 2, "same env twice"),
        (lambda: None, None, "got None"),
        (gym.Env(), None, "no observation_space"),
    ],
)
def test_what_cannot_be_opened_gets_a_short_reason(env, n_envs, message):
    with pytest.raises(EnvError, match=message) as error:
        open_envs(env, n_envs=n_envs, seed=0)
    assert len(str(error.value)) < 300


@pytest.mark.parametrize(
    ("env_id", "module", "extra"),
    [
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("PongNoFrameskip-v4", "ale_py", "atari"),
        ("MinAtar/Breakout-v1", "minatar.gym", "minatar"),
        ("LunarLander-v3", "gymnasium.envs.box2d.lunar_lander", "box2d"),
    ],
)
def test_a_missing_package_names_its_extra(monkeypatch, env_id, module, extra):
    own = {name: spec for name, spec in gym.registry.items() if "gymnasium" in str(spec.entry_point)}
    monkeypatch.setattr(gym, "registry", own)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(EnvError, match=rf'pip install "\.\[{extra}\]"'):
        open_envs(env_id, seed=0)


def test_only_envs_that_we_made_are_closed():
    closed = []

    class Closing(Count):
        def close(self):
            closed.append(self)

    open_envs(Closing(), seed=0).close()
    assert not closed
    open_envs(Closing, n_envs=2, seed=0).close()
    assert len(closed) == 2
    with pytest.raises(EnvError):
        open_envs(Closing, seed=0, spaces=Spaces(spaces.Discrete(2), spaces.Discrete(2)))
    assert len(closed) == 3


@pytest.mark.parametrize("make", [Count, lambda: KINDS["wrapped-NextStep"]([Count])])
def test_dropped_envs_are_freed_without_the_garbage_collector(make):
    source = weakref.ref(open_envs(make, seed=0).source)
    assert source() is None


def test_masks_are_found_for_an_agent_that_had_none():
    saved = Spaces(spaces.Discrete(500), spaces.Discrete(6))
    assert open_envs("Taxi-v4", seed=0, spaces=saved).spaces.layout.masked
    assert not saved.layout.masked


def picture(*shape):
    return Scripted(spaces.Box(0, 255, shape, np.uint8), np.zeros(shape, np.uint8))


def stacked():
    return FrameStackObservation(picture(40, 40), 4)


@pytest.mark.parametrize(
    ("make", "axis"),
    [
        (stacked, 0),
        (lambda: gym.wrappers.TimeLimit(stacked(), 5), 0),
        (lambda: SyncVectorEnv([stacked]), 0),
        (lambda: gym.wrappers.TransformObservation(stacked(), np.flip, None), None),
        (lambda: picture(4, 40, 40), None),
        (lambda: VecFrameStack(DummyVecEnv([lambda: picture(40, 40, 1)]), 4), 2),
        (lambda: VecFrameStack(DummyVecEnv([lambda: picture(1, 40, 40)]), 4), 0),
        (lambda: VecTransposeImage(VecFrameStack(DummyVecEnv([lambda: picture(40, 40, 1)]), 4)), 0),
        (lambda: VecFrameStack(DummyVecEnv([lambda: picture(40, 40, 3)]), 4), None),
    ],
)
def test_a_frame_stack_is_known_only_where_it_is_certain(make, axis):
    envs = open_envs(make, seed=0)
    envs.close()
    assert Spaces.from_json(envs.spaces.to_json()).layout.leaves[PLAIN].stack_axis == axis


def test_a_frame_stack_is_known_in_another_process(opened):
    assert opened("async-NextStep", [stacked]).spaces.layout.leaves[PLAIN].stack_axis == 0


def test_an_agent_that_stores_frames_once_trains_only_on_stacks():
    saved = open_envs(stacked(), seed=0).spaces
    assert open_envs(picture(4, 40, 40), seed=0, spaces=saved, for_evaluation=True).step() == 1
    with pytest.raises(EnvError, match="not known to stack"):
        open_envs(picture(4, 40, 40), seed=0, spaces=saved)


def test_atari_learns_from_clipped_rewards_and_reports_the_score():
    shared_metadata = dict(VectorEnv.metadata)
    envs = open_envs("SpaceInvadersNoFrameskip-v4", n_envs=2, seed=0)
    leaf, rng, hits = envs.spaces.layout.leaves[PLAIN], np.random.default_rng(0), np.zeros(2)
    assert (leaf.shape, leaf.dtype, leaf.image_axes, leaf.stack_axis) == ((4, 84, 84), "uint8", (1, 2), 0)
    assert VectorEnv.metadata == shared_metadata
    while not envs.finished:
        before = envs.obs[PLAIN].copy()
        envs.action[:] = rng.integers(6, size=2)
        envs.step()
        assert set(envs.reward) <= {0, 1}
        assert np.array_equal(envs.next_obs[PLAIN][:, :3], before[:, 1:])
        hits += envs.reward
    episode = envs.finished[0]
    assert episode.total_reward >= 5 * hits[episode.env] > 0
    assert not envs.obs[PLAIN][episode.env, :3].any()


@pytest.mark.parametrize(
    ("env_id", "shape"),
    [("CartPole-v1", (400, 600, 3)), ("MinAtar/Breakout-v1", (320, 320, 3)), ("ALE/Pong-v5", (210, 160, 3))],
)
def test_ids_render_in_colour(env_id, shape):
    envs = open_envs(env_id, seed=0, for_evaluation=True, render_mode="rgb_array")
    before = envs.render()
    play(envs, 3)
    assert (before.shape, before.dtype) == (shape, np.uint8)
    assert not np.array_equal(before, envs.render())
    envs.close()
