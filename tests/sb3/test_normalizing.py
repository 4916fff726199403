"""Under `VecNormalize`, the replay keeps raw values and each batch is normalised by today's statistics."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import rlkit
from rlkit.parts import BufferSpec, Ring
from rlkit.parts.replay.uniform import Uniform
from rlkit.sb3 import DQN, files
from tests.sb3.toys import IMAGE, Noise, ours, theirs, weights

VECTOR = spaces.Box(5, 9, (3,))
KEYED = spaces.Dict({"a": VECTOR, "b": spaces.Box(-1, 1, (2,)), "c": spaces.Discrete(3)})


class Drifting(Noise):
    """It ignores seeds and actions, so both libraries see the same steps. Its rewards grow, and spike."""

    steps = 0

    def reset(self, **_):
        return super().reset(seed=self.steps)

    def step(self, action):
        self.steps += 1
        obs, _, _, cut, info = super().step(action)
        return obs, self.steps / 10 - 30.0 * (self.steps % 7 == 0), self.steps % 13 == 0, cut, info


def normalized(space=VECTOR, n_envs=1, **options):
    def make(index):
        env = Drifting(deepcopy(space))
        env.steps = 100 * index
        return env

    return VecNormalize(DummyVecEnv([lambda index=index: make(index) for index in range(n_envs)]), **options)


def switch_off_rewards(local, _):
    local["self"].get_vec_normalize_env().norm_reward = local["self"].num_timesteps < 41
    return True


TIGHT = {"clip_obs": 1.2, "clip_reward": 0.4}


@pytest.mark.parametrize(
    ("space", "options", "arguments"),
    [
        (VECTOR, TIGHT, {"backend": "numba"}),
        (VECTOR, TIGHT, {"backend": "numba", "n_steps": 3, "buffer_size": 50}),
        (VECTOR, {"training": False, "clip_obs": 7}, {"n_steps": 2}),
        (VECTOR, {"norm_obs": False}, {"callback": switch_off_rewards}),
        (KEYED, {"norm_obs_keys": ["a"], "norm_reward": False}, {"policy": "MultiInputPolicy"}),
    ],
)
def test_updates_match_given_the_same_weights_and_draws(monkeypatch, space, options, arguments):
    shares = np.random.default_rng(0).random(16)
    shares[0] = 0.9999  # The window that the write head cuts.
    ages = lambda size: ((1 - torch.tensor(shares)) * size).long()  # noqa: E731
    monkeypatch.setattr(
        Ring, "draw", lambda ring, *_: ring.recent(ages(ring.sizes[0]), torch.zeros(16).long())
    )
    common = {"learning_rate": 1e-3, "learning_starts": 20, "batch_size": 16, "train_freq": 2, **arguments}
    backend, callback = common.pop("backend", "eager"), common.pop("callback", lambda *_: True)
    face = ours(normalized(space, **options), backend=backend, **common)
    original = theirs(normalized(space, **options), **common)
    face.policy.load_state_dict(original.policy.state_dict())
    start, actions = weights(face).clone(), []
    face.learn(80, lambda local, _: actions.append(local["actions"]) or callback(local, _))

    buffer, replayed = original.replay_buffer, iter(actions)
    rows = lambda: (buffer.pos - 1 - ages(buffer.size()).numpy()) % buffer.buffer_size  # noqa: E731
    buffer.sample = lambda _, env: buffer._get_samples(rows(), env)
    original._sample_action = lambda *_: (next(replayed),) * 2
    original.learn(80, callback)

    assert (weights(face) - start).abs().max() > 0.01
    torch.testing.assert_close(face.policy.state_dict(), original.policy.state_dict(), atol=1e-4, rtol=0)


def records(model):
    ring = getattr(buffer := model.agent.training.trainer.buffer, "inner", buffer).ring
    batch = ring.batch(torch.arange(int(ring.sizes.sum())))
    return batch.obs, batch.next_obs, batch.reward


@pytest.mark.parametrize("buffer", ["uniform", "rainbow.prioritized"])
@pytest.mark.parametrize("space", [VECTOR, spaces.Box(0, 255, (3,), np.uint8)])
def test_any_buffer_keeps_the_raw_values_of_every_env(buffer, space):
    if buffer != "uniform":
        pytest.importorskip("rlkit_rainbow")
    model = ours(normalized(space, 2), buffer=buffer, n_steps=2).learn(40)
    plain = ours(normalized(space, 2).venv, n_steps=2).learn(40)
    torch.testing.assert_close(records(model), records(plain), check_dtype=False, atol=1e-4, rtol=0)


def test_the_agent_acts_on_normalised_observations():
    never = {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    model, seen = ours(normalized(), learning_starts=0, gradient_steps=0, **never), []
    model.learn(40, lambda local, _: seen.append((local["actions"][0], local["new_obs"][0])) or True)
    actions, obs = map(np.array, zip(*seen, strict=True))
    assert len(set(actions)) > 1
    assert model.predict(obs[:-1], deterministic=True)[0].tolist() == actions[1:].tolist()


def test_a_replay_moves_between_models_with_and_without_normalising():
    model = ours(normalized()).learn(20)
    model.save_replay_buffer("replay")
    expected = records(model)
    for env in (normalized(), normalized().venv):
        other = ours(env)
        other.load_replay_buffer("replay")
        model.set_env(env)
        torch.testing.assert_close((records(other), records(model)), (expected, expected))


def test_a_replay_that_may_hold_scaled_values_is_not_scaled_again():
    model = ours(normalized()).learn(20)
    files.write_replay(Path("old.pkl"), replace(model._timed.replay, is_raw=False))
    with pytest.raises(rlkit.RlkitError, match="scaled twice"):
        model.load_replay_buffer("old")


def test_a_plain_agent_that_goes_on_from_the_file_draws_what_it_acts_on():
    env = normalized()
    model = ours(env).learn(20)
    model.agent.save("whole")
    model.save("weights")
    env.training = False
    assert DQN.load("weights", env, backend="eager").learn(12).num_timesteps == 12
    for path in ("whole", "weights.zip"):
        agent = rlkit.Agent.load(path, env, backend="eager").learn(8)
        buffer = agent.training.trainer.buffer
        last = buffer.inner.ring.batch(buffer.inner.ring.recent(0, torch.tensor([0])))
        np.testing.assert_allclose(
            buffer.scales[""].apply(last.next_obs), agent.training.envs.next_obs[""], atol=1e-5
        )


def test_images_beside_normalised_leaves_stay_bytes():
    env = normalized(spaces.Dict({"a": VECTOR, "picture": IMAGE}), norm_obs_keys=["a"])
    obs = records(ours(env, "MultiInputPolicy").learn(12))[0]
    assert (obs["picture"].dtype, obs["a"].min() >= 5) == (torch.uint8, True)


def test_a_stack_of_normalised_frames_is_refused_unless_only_rewards_are_normalised():
    with pytest.raises(rlkit.RlkitError, match=r"VecNormalize\(VecFrameStack"):
        ours(VecFrameStack(normalized(), 2))
    model = ours(VecFrameStack(normalized(norm_obs=False), 2)).learn(12)
    assert records(model)[2][:3].tolist() == pytest.approx([0.1, 0.2, 0.3])


def test_windows_of_a_buffer_with_no_ring_of_its_own_are_refused():
    class Hidden(BufferSpec):
        kind: Literal["hidden-ring"] = "hidden-ring"
        capacity: int | None = None

        def build(self, context):
            inner = Uniform(capacity=self.capacity).build(context)
            return SimpleNamespace(add=inner.add, sample=inner.sample, take_errors=inner.take_errors)

    assert ours(normalized(), buffer=Hidden()).learn(12)._n_updates == 1
    with pytest.raises(rlkit.RlkitError, match="n_steps=1"):
        ours(normalized(), buffer=Hidden(), n_steps=2)
