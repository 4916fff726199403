"""Stable-Baselines3's archives, and the face's own files."""

import base64
import io
import json
import pickle
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import rlkit
from rlkit.cli import main
from rlkit.sb3 import DQN
from rlkit.sb3.space_text import read_space
from tests.sb3.toys import IMAGE, MIXED, Noise, ours, q_values, samples, theirs, weights

ZOO = Path(__file__).resolve().parents[3] / "shared/data/sb3-zoo/dqn-CartPole-v1.zip"


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space, width):
        super().__init__(space, width)
        self.layers = nn.Sequential(
            nn.Conv2d(3, 2, 8, 8), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(40, width)
        )

    def forward(self, obs):
        return self.layers(obs)


OWN = {"features_extractor_class": Extractor, "features_extractor_kwargs": {"width": 6}}
CASES = {
    "box": ("MlpPolicy", spaces.Box(-np.inf, np.inf, (2, 3)), {"net_arch": [8, 5], "activation_fn": nn.Tanh}),
    "discrete": ("MlpPolicy", spaces.Discrete(7), {"net_arch": [], "optimizer_class": torch.optim.RMSprop}),
    "multi-discrete": ("MlpPolicy", spaces.MultiDiscrete([3, 4]), {"optimizer_class": torch.optim.SGD}),
    "bytes": (
        "MlpPolicy",
        spaces.Box(0, 255, (1200,), np.uint8),
        {"net_arch": [2], "activation_fn": nn.Tanh},
    ),
    "flat-image": ("MlpPolicy", IMAGE, {"net_arch": [4]}),
    "cnn": ("CnnPolicy", IMAGE, {"features_extractor_kwargs": {"features_dim": 16}}),
    "scaled-cnn": ("CnnPolicy", spaces.Box(0, 1, (2, 36, 36)), {"normalize_images": False}),
    "dict": ("MultiInputPolicy", MIXED, {}),
    "own-extractor": ("CnnPolicy", IMAGE, OWN),
}


def load(path, env=None, **changes):
    return DQN.load(path, env, **{"backend": "eager", **changes})


@pytest.mark.parametrize("case", CASES)
def test_an_archive_gives_the_same_q_values_goes_on_training_and_saves_again(case, caplog):
    policy, space, kwargs = CASES[case]
    original = theirs(Noise(space), policy, policy_kwargs=kwargs, learning_rate=1e-3).learn(16)
    original.save("theirs")
    original.policy.set_training_mode(False)
    obs, model = samples(space), load("theirs")
    for network in ("q_net", "q_net_target"):
        np.testing.assert_allclose(q_values(model, obs, network), q_values(original, obs, network), atol=1e-5)
    assert (model.predict(obs, deterministic=True)[0] == original.predict(obs, deterministic=True)[0]).all()
    assert model.observation_space == original.observation_space

    model.set_env(Noise(space))
    np.testing.assert_allclose(model.agent.q_values(obs), q_values(original, obs), atol=1e-5)
    model.learn(8, reset_num_timesteps=False).save("ours")
    assert (model.num_timesteps, model._n_updates) == (24, 4)
    assert not torch.equal(weights(model), weights(original))
    np.testing.assert_array_equal(q_values(load("ours"), obs), q_values(model, obs))
    assert "optimiser" not in caplog.text


def test_an_archive_brings_its_arguments_its_clock_and_adams_moments():
    arguments = {"train_freq": (2, "episode"), "n_steps": 3, "gamma": 0.9, "tau": 0.5, "gradient_steps": 3}
    original = theirs(**arguments).learn(60)
    original.save("theirs.zip")
    model = load(
        "theirs.zip", make_vec_env("CartPole-v1", 2), custom_objects={"lr_schedule": abs}, batch_size=9
    )
    assert {name: getattr(model, name) for name in arguments} == arguments
    assert (model.batch_size, model.n_envs, model.num_timesteps) == (9, 2, original.num_timesteps)
    assert model.exploration_rate == original.exploration_rate
    moments, state = model.get_parameters()["policy.optimizer"], original.policy.optimizer.state.values()
    torch.testing.assert_close(list(moments["state"].values()), list(state), atol=0, rtol=0)


def test_a_pickled_learning_rate_stays_at_its_last_value_and_learn_says_so(caplog):
    theirs(learning_rate=lambda left: 1e-3 * (1 + left)).learn(16).save("theirs")
    load("theirs", "CartPole-v1", learning_rate=0.5).learn(0)
    model = load("theirs", "CartPole-v1")
    assert (model.learning_rate, caplog.text) == (1e-3, "")
    model.learn(0)
    assert "learning_rate: it is a pickled function" in caplog.text


def test_a_dict_space_is_read_in_its_own_order_as_older_versions_wrote_it():
    text = (
        "OrderedDict([('b', Box([-1. -2.], [ 1. inf], (2,), float32)), ('a', Discrete(3, start=-1)), "
        "('c', Box([[[0 0 ... 0]]], [[[255 255 ... 255]]], (1, 40, 40), uint8))])"
    )
    space = read_space({":type:": "<class 'gym.spaces.dict.Dict'>", "spaces": text})
    assert list(space.items()) == [
        ("b", spaces.Box(np.float32([-1, -2]), np.float32([1, np.inf]))),
        ("a", spaces.Discrete(3, start=-1)),
        ("c", spaces.Box(0, 255, (1, 40, 40), np.uint8)),
    ]


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_no_pickle_in_an_archive_is_run():
    original = theirs(policy_kwargs={"activation_fn": nn.ELU})
    original.save("theirs.zip")

    def mark_pickles(members):
        data = json.loads(members["data"])
        for entry in data.values():
            if isinstance(entry, dict) and ":serialized:" in entry:
                entry[":serialized:"] = base64.b64encode(pickle.dumps(Marker())).decode()
        members["data"] = json.dumps(data)

    rewrite("theirs.zip", mark_pickles)
    obs = samples(original.observation_space).clip(-1, 1)
    np.testing.assert_allclose(q_values(load("theirs"), obs), q_values(original, obs), atol=1e-5)
    torch.save(Marker(), stream := io.BytesIO())
    rewrite("theirs.zip", lambda members: members.update({"policy.pth": stream.getvalue()}))
    with pytest.raises(rlkit.RlkitError, match="not tensors"):
        load("theirs")
    Path("replay.pkl").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(rlkit.RlkitError, match="is a pickle"):
        ours().load_replay_buffer("replay")
    assert not Path("unpickled").exists()


def test_an_extractor_that_this_program_lacks_must_be_given():
    original = theirs(Noise(IMAGE), "CnnPolicy", policy_kwargs=OWN)
    original.save("theirs.zip")
    rewrite("theirs.zip", lambda files: files.update(data=files["data"].replace(b".Extractor'", b".Gone'")))
    with pytest.raises(rlkit.RlkitError, match="features_extractor_class"):
        load("theirs")
    model = load("theirs", policy_kwargs={"features_extractor_class": Extractor})
    assert torch.equal(weights(model), weights(original))


def test_files_that_cannot_be_used_are_refused_with_the_reason():
    PPO("MlpPolicy", "CartPole-v1").save("ppo")
    theirs().save("theirs")
    rlkit.Agent("CartPole-v1", backend="eager").save("plain.rlkit")
    Path("cut.zip").write_bytes(Path("theirs.zip").read_bytes()[:5000])
    for path, changes, reason in (
        ("ppo", {}, "only those of Stable-Baselines3's own DQN"),
        ("cut", {}, "cut.zip: it is damaged"),
        ("plain.rlkit", {}, "rlkit.Agent.load"),
        ("absent", {}, "no file absent or absent.zip"),
        ("theirs", {"head": "dueling"}, "do not fit the network"),
        ("theirs", {"env": "Acrobot-v1"}, "does not fit"),
        ("theirs", {"custom_objects": {"gama": 1}}, "gamma"),
    ):
        with pytest.raises(rlkit.RlkitError, match=reason):
            load(path, **changes)


@pytest.mark.skipif(not ZOO.exists(), reason="RL Zoo's agent is not beside the repository")
def test_the_zoo_agent_of_version_1_scores_500_and_trains_on(capsys):
    model = load(ZOO, "CartPole-v1", gradient_steps=2)
    assert evaluate_policy(model, model.get_env(), 3) == (500, 0)
    assert model.train_freq == (256, "step")
    assert model.get_parameters()["policy.optimizer"]["state"][0]["step"] == 24_704
    assert model.learn(1, reset_num_timesteps=False)._n_updates == 24_706
    assert (
        main(["eval", str(ZOO), "--env", "CartPole-v1", "--episodes", "3", "--json", "--backend", "eager"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["mean"] == 500


def test_the_command_evaluates_both_kinds_of_file_on_images_as_the_env_gives_them(capsys, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Pictures-v0", lambda: Noise(IMAGE))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    theirs(Noise(IMAGE), "CnnPolicy").save("theirs")
    load("theirs", "Pictures-v0").save("ours")
    reports = []
    for words in (["theirs.zip", "--env", "Pictures-v0"], ["ours.zip"]):
        assert main(["eval", *words, "--episodes", "2", "--json", "--backend", "eager"]) == 0
        reports.append(json.loads(capsys.readouterr().out))
    assert reports[0] == reports[1]
    assert main(["eval", "theirs.zip"]) == 1
    assert "--env ENV" in capsys.readouterr().err


def test_a_save_keeps_the_target_the_optimiser_and_the_shape_of_a_learning_rate():
    model = ours(learning_rate=lambda left: 1e-3 * left**2, policy_kwargs={"net_arch": [np.int64(8)]}).learn(
        24
    )
    model.save(stream := io.BytesIO())
    loaded = load(stream, "CartPole-v1")
    torch.testing.assert_close(loaded.get_parameters(), model.get_parameters(), atol=0, rtol=0)
    assert loaded.learning_rate(0.333) == pytest.approx(1e-3 * 0.333**2, rel=1e-3)
    assert (loaded.policy_kwargs, loaded.replay_buffer.size()) == ({"net_arch": [8]}, 0)
    assert (loaded.num_timesteps, loaded.exploration_rate) == (24, 0.05)


def test_paths_gain_a_suffix_only_where_they_have_none():
    model = ours()
    for given in ("a", Path("new/b"), "c.v2"):
        model.save(given)
        assert torch.equal(weights(load(given)), weights(model))
    model.save_replay_buffer("d")
    assert {str(path) for path in Path().rglob("*.*")} == {"a.zip", "new/b.zip", "c.v2", "d.pkl"}


def test_a_replay_moves_whole_through_a_file_and_through_set_env():
    def records(model):
        ring = model.agent.training.trainer.context.ledger.parts["training.buffer"].ring
        batch = ring.batch(torch.arange(ring.n_slots))
        return batch.obs, batch.action, batch.next_obs, batch.weight

    model = ours(buffer_size=20).learn(32)
    model.save("model")
    model.save_replay_buffer("replay")
    loaded = load("model", buffer_size=99)
    loaded.load_replay_buffer("replay")
    assert (loaded.replay_buffer.size(), loaded.replay_buffer.full, loaded.buffer_size) == (20, True, 20)
    for _ in range(2):
        loaded.set_env(gymnasium.make("CartPole-v1"))
        torch.testing.assert_close(records(loaded), records(model), atol=0, rtol=0)
    with pytest.raises(rlkit.RlkitError, match="number of envs is 1, but here it is 2"):
        loaded.set_env(make_vec_env("CartPole-v1", 2))
    assert loaded.replay_buffer.size() == 20
