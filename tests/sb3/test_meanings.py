"""Each argument means what it means in Stable-Baselines3, which is run beside the face to show it."""

import copy
import inspect

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from rlkit import RlkitError
from rlkit.engine.gpu import GpuTrainer
from rlkit.parts.replay.ring import Ring
from rlkit.sb3 import DQN
from tests.sb3.toys import IMAGE, Noise, ours, q_values, theirs, weights

VECTOR = gymnasium.spaces.Box(-1, 1, (3,))


def test_the_constructor_has_the_same_arguments_and_defaults_in_the_same_order():
    mine, original = (inspect.signature(cls).parameters.values() for cls in (DQN, stable_baselines3.DQN))
    expected = [(one.name, one.default) for one in original if not one.name.startswith("_")]
    assert [(one.name, one.default) for one in mine][: len(expected)] == expected


class Scripted(gymnasium.Wrapper):
    """CartPole that ignores its seeds and its actions, so that both libraries record the same steps."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=15))
        self.time = 0

    def reset(self, **_):
        return self.env.reset(seed=self.time)

    def step(self, action):
        self.time += 1
        return self.env.step(int(np.random.default_rng(self.time).integers(2)))


@pytest.mark.parametrize(
    ("backend", "arguments"),
    [
        ("eager", {}),
        (
            "eager",
            {"n_steps": 3, "max_grad_norm": 0.1, "tau": 0.3, "learning_rate": lambda left: 2e-3 * left},
        ),
        ("numba", {"n_steps": 3}),
        (
            "eager",
            {"policy_kwargs": {"optimizer_class": torch.optim.RMSprop, "activation_fn": torch.nn.Mish}},
        ),
    ],
)
def test_100_updates_match_given_the_same_weights_and_batches(monkeypatch, backend, arguments):
    """Both learn in earnest. Only the draws are fixed: the same actions, and the same rows of the replay."""
    shares = np.random.default_rng(0).random(16)
    shares[0] = 0.9999  # The window that the write head cuts.
    monkeypatch.setattr(Ring, "draw", lambda ring, *_: (torch.tensor(shares) * ring.sizes[0]).long())
    common = {"learning_rate": 1e-3, "learning_starts": 40, "batch_size": 16, "train_freq": 2}
    common |= {"target_update_interval": 30, **arguments}
    face, original = ours(Scripted(), backend=backend, **common), theirs(Scripted(), **common)
    face.policy.load_state_dict(original.policy.state_dict())
    start, actions = weights(face).clone(), []
    face.learn(240, callback=lambda local, _: actions.append(local["actions"]) or True)

    buffer, replayed = original.replay_buffer, iter(actions)
    buffer.sample = lambda *_, **__: buffer._get_samples((shares * buffer.pos).astype(int))
    original._sample_action = lambda *_: (next(replayed),) * 2
    original.learn(240)

    assert face._n_updates == original._n_updates == 100
    assert (weights(face) - start).abs().max() > 0.01
    torch.testing.assert_close(face.policy.state_dict(), original.policy.state_dict(), atol=1e-4, rtol=0)


class Diary(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events, self.rates = [], []

    def _on_rollout_start(self):
        self.events.append(("start", self.model.num_timesteps, self.model._n_updates))

    def _on_step(self):
        names, ended = self.locals, self.locals["infos"][0].get("episode", {})
        counts = names["num_collected_steps"], names["num_collected_episodes"], names["total_timesteps"]
        self.events.append(
            (self.n_calls, self.num_timesteps, names["dones"].tolist(), ended.get("l"), counts)
        )
        return True

    def _on_rollout_end(self):
        self.events.append(("end", self.model.num_timesteps))
        self.rates.append(self.model.exploration_rate)


@pytest.mark.parametrize(
    ("n_envs", "arguments"),
    [
        (1, {}),
        (3, {"train_freq": 2, "gradient_steps": -1, "exploration_fraction": 0.7}),
        (3, {"train_freq": (4, "step"), "gradient_steps": 2, "learning_starts": 12}),
        (1, {"train_freq": (2, "episode"), "gradient_steps": -1, "learning_starts": 10}),
        (1, {"train_freq": (1, "episode"), "exploration_fraction": 1.5}),
    ],
)
def test_steps_rollouts_updates_and_exploration_fall_at_the_same_times(n_envs, arguments):
    diaries = []
    for make in (ours, theirs):
        env = Noise(VECTOR) if n_envs == 1 else make_vec_env(lambda: Noise(VECTOR), n_envs)
        model, diary = make(env, **arguments), Diary()
        for steps, reset in ((33, True), (15, False), (20, True)):
            model.learn(steps, diary, reset_num_timesteps=reset)
            diary.events.append((model.num_timesteps, model._n_updates, model._episode_num))
        diaries.append(diary)
    assert diaries[0].events == diaries[1].events
    assert diaries[0].rates == pytest.approx(diaries[1].rates)


@pytest.mark.parametrize(("n_envs", "interval"), [(1, 7), (3, 7), (3, 2)])
def test_the_target_network_is_copied_at_the_same_steps(n_envs, interval):
    def copies(make):
        model = make(
            DummyVecEnv([lambda: Noise(VECTOR)] * n_envs), target_update_interval=interval, train_freq=1
        )
        seen = []
        for _ in range(16):
            before = next(model.q_net_target.parameters()).clone()
            model.learn(n_envs, reset_num_timesteps=False)
            seen.append(not torch.equal(before, next(model.q_net_target.parameters())))
        return seen

    assert any(expected := copies(theirs))
    assert copies(ours) == expected


@pytest.mark.parametrize("train_freq", [4, (2, "episode")])
def test_a_run_after_an_early_stop_counts_its_rollouts_afresh(train_freq):
    counts = []
    for make in (ours, theirs):
        model = make(Noise(VECTOR), train_freq=train_freq)
        model.learn(99, lambda local, _: local["self"].num_timesteps < 17).learn(20)
        counts.append((model.num_timesteps, model._n_updates))
    assert counts[0] == counts[1]


def test_each_run_ends_with_its_last_updates_where_they_overlap_the_envs_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("rlkit.engine.gpu.Trainer", GpuTrainer)
    model = ours(learning_starts=0, train_freq=16, gradient_steps=3)
    assert [model.learn(16, reset_num_timesteps=False)._n_updates for _ in range(3)] == [3, 6, 9]


def test_q_net_shares_the_agents_weights_and_a_copy_of_it_does_not():
    model, obs = ours(), torch.ones(2, 4)
    frozen, before = copy.deepcopy(model.q_net), q_values(model, obs.numpy())
    model.learn(16)
    np.testing.assert_array_equal(q_values(model, obs.numpy()), model.agent.q_values(obs.numpy()))
    assert (q_values(model, obs.numpy()) != before).all()
    np.testing.assert_array_equal(frozen(obs).detach(), before)


def test_actions_are_random_before_learning_starts_and_again_after_a_reset():
    env = Noise(gymnasium.spaces.Discrete(1))
    never = {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    model = ours(env, learning_starts=40, gradient_steps=0, **never)
    for reset, kinds in ((True, 3), (False, 1), (True, 3)):
        env.actions.clear()
        model.learn(60, reset_num_timesteps=reset)
        assert (len(set(env.actions[:40])), len(set(env.actions[40:]))) == (kinds, 1)


def test_predict_explores_at_the_exploration_rate_unless_deterministic():
    model, batch = ours(), np.zeros((400, 4), np.float32)
    assert model.exploration_rate == 0
    greedy, state = model.predict(batch[0], state="kept")
    assert (greedy.shape, state) == ((), "kept")
    assert (model.predict(batch)[0] == greedy.item()).all()
    model.exploration_rate = 0.5
    assert (model.predict(batch)[0] != greedy).mean() == pytest.approx(0.25, abs=0.07)
    assert (model.predict(batch, deterministic=True)[0] == greedy).all()


def test_masks_that_predict_cannot_see_do_not_steer_training():
    class Masked(Noise):
        def action_masks(self):
            return np.array([True, False, False])

    env = Masked(VECTOR)
    ours(env, learning_starts=40).learn(40)
    assert set(env.actions) == {0, 1, 2}


def test_an_env_that_was_used_between_two_runs_starts_a_new_episode():
    model = ours("Acrobot-v1").learn(4).learn(4, reset_num_timesteps=False)
    env = model.get_env()
    assert env.get_attr("_elapsed_steps") == [8]
    env.reset()
    env.step([0])
    model.learn(4, reset_num_timesteps=False)
    assert env.get_attr("_elapsed_steps") == [4]


def test_a_seed_fixes_the_run_and_no_global_generator_is_touched():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, again, other = (weights(ours(seed=seed).learn(24)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()


def test_our_slots_are_extra_arguments_that_survive_a_save():
    pytest.importorskip("rlkit_rainbow")
    model = ours(target="double", head="dueling", buffer="rainbow.prioritized", n_steps=2).learn(24)
    model.save("model")
    model.save_replay_buffer("replay")
    loaded = DQN.load("model", "CartPole-v1", backend="eager")
    loaded.load_replay_buffer("replay")
    spec = loaded.learn(8).agent.spec
    assert (spec.target.kind, spec.network.head.kind) == ("double", "dueling")
    assert (spec.buffer.kind, spec.buffer.capacity, loaded.replay_buffer.size()) == (
        "rainbow.prioritized",
        500,
        32,
    )


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"policy": "MlpPolcy"}, "MlpPolicy"),
        ({"policy": "CnnPolicy"}, "Use 'MlpPolicy'"),
        ({"policy": "MultiInputPolicy"}, "is for a Dict"),
        ({"policy": type("Mine", (), {})}, "features_extractor_class"),
        ({"replay_buffer_class": stable_baselines3.HerReplayBuffer}, "buffer="),
        ({"replay_buffer_kwargs": {"handle_timeout_termination": False}}, "time limit"),
        ({"optimize_memory_usage": True}, "already keeps each frame"),
        ({"prioritized_replay": True}, "rainbow.prioritized"),
        ({"learning_start": 1}, "learning_starts"),
        ({"train_freq": (1, "epoch")}, "'step' or 'episode'"),
        ({"learning_rate": lambda left: left - 0.5}, "not negative"),
        ({"gamma": 1.5}, "gamma"),
        ({"buffer": {"kind": "uniform", "capacity": 5}}, "buffer_size"),
        ({"policy_kwargs": {"net_arch": {"pi": [8]}}}, "net_arch"),
        ({"policy_kwargs": {"ortho_init": False}}, "ortho_init"),
        ({"policy_kwargs": {"activation_fn": torch.nn.Softmax}}, "ReLU"),
        ({"policy_kwargs": {"optimizer_class": torch.optim.Adagrad}}, "RMSprop"),
        ({"policy_kwargs": {"optimizer_kwargs": {"amsgrad": True}}}, "amsgrad"),
        ({"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}}}, "features_dim"),
        ({"env": "Blackjack-v1"}, "rlkit.Agent"),
        ({"env": Noise(IMAGE), "policy": "CnnPolicy", "buffer_size": 10**12}, "Lower buffer_size"),
    ],
)
def test_an_unsupported_argument_raises_and_names_the_alternative(arguments, advice):
    with pytest.raises(RlkitError, match=advice):
        ours(**arguments)


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda model: setattr(model, "gamma", 0.5), "DQN.load"),
        (lambda model: setattr(model, "lr_schedule", abs), "learning_rate"),
        (lambda model: setattr(model.policy, "q_net", torch.nn.Identity()), "policy_kwargs"),
        (lambda model: model.policy.optimizer, "learning_rate"),
        (lambda model: model.q_net.nothing, "deepcopy"),
        (lambda model: type(model.policy).load("policy"), "policy_class"),
        (lambda model: setattr(model, "q_net", torch.nn.Identity()), "load_state_dict"),
        (lambda model: setattr(model, "device", "cpu"), "DQN.load"),
        (lambda model: setattr(model, "_episode_num", 0), "reset_num_timesteps"),
        (lambda model: model.learn(4, lambda *_: setattr(model, "num_timesteps", 0)), "within learn"),
        (lambda model: type("Mine", (type("Mixin", (), {"train": abs}), DQN), {}), "never be called"),
        (lambda model: model.train(1), "target="),
        (lambda model: type("Mine", (DQN,), {"train": abs}), "never be called"),
        (lambda model: model.save("model", include=["replay_buffer"]), "save_replay_buffer"),
        (lambda model: model.set_env("CartPole-v1", force_reset=False), "Leave it out"),
        (lambda model: model.set_env("Acrobot-v1"), "does not fit"),
        (lambda model: model.learn(4, callback=Diary), "BaseCallback"),
        (lambda model: model.learn(4, lambda *_: model.set_env("CartPole-v1")), "within learn"),
    ],
)
def test_an_unsupported_use_raises_and_leaves_the_model_working(use, advice):
    model = ours()
    with pytest.raises(RlkitError, match=advice):
        use(model)
    assert model.learn(12).num_timesteps == 12
