"""What scripts do with a model, its policy and its env, beside learning."""

import copy
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor
from stable_baselines3.dqn.policies import QNetwork

from rlkit import RlkitError
from rlkit.sb3 import DQN
from tests.envs.toys import Count, Scripted
from tests.sb3.toys import MIXED, Noise, ours, samples, theirs, weights

VECTOR = spaces.Box(-1, 1, (3,))


def records(model):
    ring = model.agent.training.trainer.buffer.ring
    return ring.batch(torch.arange(int(ring.sizes.sum())))


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecMonitor(DummyVecEnv([lambda: env]))])
@pytest.mark.parametrize(
    ("space", "obs"),
    [
        (spaces.Box(0, 9, (1,)), 3.5),
        (spaces.Box(0, 9, (2, 3)), [1, 2, 3]),
        (spaces.Box(0, 9, (2,)), np.ones((1, 2))),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([1.5, 200.9])),
        (spaces.Box(0, 9, (2,), np.int32), np.array([1.5, -2.5])),
        (spaces.Discrete(4), 2.5),
    ],
)
def test_observations_are_broadcast_and_cast_as_in_their_buffers(wrap, space, obs):
    stored = []
    for make in (ours, theirs):
        model = make(wrap(Scripted(space, obs, then_truncated=True))).learn(4)
        stored.append(records(model).next_obs if make is ours else model.replay_buffer.next_observations[:4])
    assert stored[0].flatten().tolist() == stored[1].flatten().tolist()


@pytest.mark.parametrize(("obs", "cause"), [([1, 2], "shape"), (np.nan, "finite")])
def test_what_no_cast_can_mend_is_still_refused(obs, cause):
    with pytest.raises(RlkitError, match=cause):
        ours(Scripted(spaces.Box(0, 9, (3,), np.int32), obs))


def test_a_scalar_box_trains():
    model = ours(Noise(spaces.Box(0, 1, ())), backend="numba").learn(12)
    assert (model._n_updates, model.predict(np.zeros(5))[0].shape) == (1, (5,))


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecMonitor(DummyVecEnv([lambda: env]))])
def test_a_mask_in_the_info_of_step_alone_is_ignored(wrap):
    env = Scripted(spaces.Discrete(1), 0, then_info={"action_mask": [1, 0]})
    assert ours(wrap(env)).learn(12).num_timesteps == 12


@pytest.mark.parametrize("count", [0, 6, 1000])
def test_setting_num_timesteps_moves_the_schedules_and_survives_a_save(count):
    seen = []
    for make in (ours, theirs):
        model = make(exploration_fraction=1.0, learning_rate=lambda left: 1e-3 * left).learn(20)
        model.num_timesteps = count
        model.learn(20, reset_num_timesteps=False).save("model")
        rate = model.logger.name_to_value["train/learning_rate"]
        seen.append((type(model).load("model").num_timesteps, model._n_updates, model.exploration_rate, rate))
    assert seen[0] == pytest.approx(seen[1])


@pytest.mark.parametrize("backend", ["eager", "numba"])
def test_a_tau_of_zero_never_moves_the_target(backend):
    model = ours(tau=0, target_update_interval=1, backend=backend)
    before = copy.deepcopy(model.q_net_target.state_dict())
    torch.testing.assert_close(model.learn(20).q_net_target.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": {"centered": True}}],
)
def test_parameters_go_to_stable_baselines3_and_back(options):
    model, original, other = (make(policy_kwargs=dict(options)) for make in (ours, theirs, ours))
    parameters = copy.deepcopy(model.learn(20).get_parameters())
    fresh = copy.deepcopy(original.get_parameters())
    original.set_parameters(copy.deepcopy(parameters))
    other.set_parameters(original.get_parameters())
    moments = [one.get_parameters()["policy.optimizer"]["state"][0] for one in (model, other)]
    assert all(torch.equal(moments[0][name], moments[1][name]) for name in moments[0].keys() - {"step"})
    assert original.learn(12).policy.optimizer.state_dict()["state"][0]["step"] == model._n_updates + 1
    model.set_parameters(fresh)
    assert not any(x.any() for x in model._timed.parameters()["policy.optimizer"].values())


def test_an_exact_match_needs_every_weight_and_the_optimisers_state():
    model = ours()
    whole = model.get_parameters()
    for lacking in ({"policy": whole["policy"]}, {**whole, "policy.optimizer": {}}):
        with pytest.raises(ValueError, match=r"policy\.optimizer"):
            model.set_parameters(lacking)
        model.set_parameters(lacking, exact_match=False)
    whole["policy"].popitem()
    with pytest.raises(RuntimeError, match="absent"):
        model.set_parameters(whole)


def test_a_policy_and_a_q_net_answer_as_theirs_do():
    small = {"policy_kwargs": {"net_arch": [8], "features_extractor_kwargs": {"cnn_output_dim": 4}}}
    model, original = (make(Noise(MIXED), "MultiInputPolicy", **small) for make in (ours, theirs))
    model.policy.load_from_vector(original.policy.parameters_to_vector())
    batch, one = samples(MIXED), MIXED.sample()

    def answers(policy):
        net = policy.q_net
        features = net.extract_features(net.obs_to_tensor(batch)[0], net.features_extractor)
        return (
            [part.predict(batch)[0].tolist() for part in (policy, net, policy.q_net_target)],
            [policy.is_vectorized_observation(obs) for obs in (batch, one)],
            (net.features_dim, net.features_extractor.features_dim, net.net_arch, policy.observation_space),
            pytest.approx(features.sum().item(), rel=1e-4)
            if policy is model.policy
            else features.sum().item(),
        )

    assert answers(model.policy) == answers(original.policy)


class Fourier(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 6)
        self.register_buffer("waves", torch.randn(4, 6))

    def forward(self, obs):
        return (obs @ self.waves).sin()


@pytest.mark.parametrize("options", [{"activation_fn": torch.nn.Tanh}, {"features_extractor_class": Fourier}])
def test_a_policy_alone_is_saved_and_copied_as_one_of_theirs(options):
    ours(policy_kwargs=options).learn(12).save("model")
    model, obs = (
        DQN.load("model", "CartPole-v1", backend="eager"),
        torch.randn(9, 4, generator=torch.Generator()),
    )
    model.policy.save("policy")
    model.q_net.save("q_net")
    policies = model.policy_class.load("policy"), copy.deepcopy(model.policy)
    copies = QNetwork.load("q_net"), pickle.loads(pickle.dumps(model.q_net)), copy.deepcopy(model.q_net)
    expected = model.q_net(obs).detach()
    model.learn(20)
    for network in (*(policy.q_net for policy in policies), *copies):
        torch.testing.assert_close(network(obs), expected)
        assert network.predict(obs.numpy())[0].tolist() == expected.argmax(1).tolist()


def test_a_policy_that_they_cannot_build_is_not_saved_alone():
    with pytest.raises(RlkitError, match=r"DQN\.save"):
        ours(head="dueling").policy.save("policy")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_model_learns_on_alone(duplicate):
    model = ours(Noise(VECTOR), learning_rate=partial(min, 1e-3)).learn(20)
    model.mine = {1, 2}
    twin, before = duplicate(model), weights(model).clone()
    assert torch.equal(weights(twin), before)
    assert twin.learn(8, reset_num_timesteps=False).replay_buffer.size() == 28
    assert (twin.mine, twin.learning_rate.args, len(model.env.get_attr("actions")[0])) == (
        {1, 2},
        (1e-3,),
        20,
    )
    assert torch.equal(weights(model), before)


def test_a_file_keeps_the_latest_episodes_and_the_users_attributes():
    model = ours(Noise(VECTOR)).learn(12)
    model.level, model.secret, model.handle = {"a": [np.float32(2)]}, 1, object()
    model.save("model", exclude=["secret"])
    loaded = DQN.load("model")
    assert (loaded.level, loaded.ep_info_buffer) == ({"a": [2]}, model.ep_info_buffer)
    assert DQN.load("model", level=3).level == 3
    assert not hasattr(loaded, "secret")
    with pytest.raises(AttributeError, match="JSON values"):
        loaded.handle  # noqa: B018


def test_episodes_carry_a_monitors_keywords():
    env = Scripted(spaces.Discrete(1), 0, then_truncated=True, then_info={"score": 7})
    assert ours(Monitor(env, info_keywords=("score",))).learn(4).ep_info_buffer[0]["score"] == 7


def test_callbacks_find_the_step_in_the_training_env():
    def seen(make):
        steps = []

        def look(local, _):
            env = local["env"]
            cut = env.buf_infos[0]["TimeLimit.truncated"]
            steps.append((env.buf_rews[0], env.buf_dones[0], cut, env.env_method("get_total_steps")))
            return True

        make(Count()).learn(4, look)
        return steps

    assert seen(ours) == seen(theirs)


@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_evaluating_on_the_training_env_within_a_run_stores_no_false_step():
    model = ours(Count())
    model.learn(12, EvalCallback(model.get_env(), eval_freq=5, n_eval_episodes=1, verbose=0))
    batch = records(model)
    assert (batch.next_obs - batch.obs).flatten().tolist() == [1] * 12


def test_options_for_the_next_reset_are_used_or_refused():
    bare, wrapped = ours(), ours(VecMonitor(DummyVecEnv([partial(gymnasium.make, "CartPole-v1")])))
    for model in (bare, wrapped):
        model.get_env().set_options({"low": 0.1, "high": 0.1})
    assert records(wrapped.learn(4)).obs[0].tolist() == pytest.approx([0.1] * 4)
    with pytest.raises(RlkitError, match="VecMonitor"):
        bare.learn(4)
    early = make_vec_env("CartPole-v1")
    early.set_options({"low": 0.1, "high": 0.1})
    assert records(ours(early).learn(4)).obs[0].tolist() == pytest.approx([0.1] * 4)


def test_a_predict_that_learning_would_go_around_is_refused_only_by_learn():
    class Mine(DQN):
        def predict(self, *_, **__):
            return 1, None

    model = Mine("MlpPolicy", "CartPole-v1", buffer_size=10, backend="eager")
    assert model.predict(None) == (1, None)
    with pytest.raises(RlkitError, match="action_mask"):
        model.learn(4)
