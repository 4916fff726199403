"""A script that changes a model's networks gets what it gets from Stable-Baselines3."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import rlkit
from rlkit.sb3 import DQN

OBS = np.array([[0.1, 0.2, 0.3, 0.4]], np.float32)
SMALL = {"learning_starts": 10, "buffer_size": 100, "batch_size": 4, "train_freq": 1, "learning_rate": 0.01}


class Fourier(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.directions, self.layer = torch.randn(4, 4), nn.Linear(4, 4)

    def forward(self, obs):
        return self.layer((obs @ self.directions).cos())


def make(kind=DQN, **policy_kwargs):
    options = {**SMALL, "target_update_interval": 5, "policy_kwargs": {"net_arch": [8], **policy_kwargs}}
    return kind("MlpPolicy", "CartPole-v1", seed=0, **options)


def q_of(network):
    with torch.no_grad():
        return network(torch.tensor(OBS)).numpy()


def seeded(build):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return build()


def double(module, inputs, output):
    return 2 * output


EDITS = {
    "an extractor": lambda net: setattr(net, "features_extractor", seeded(lambda: Fourier(None))),
    "all layers": lambda net: setattr(net, "q_net", seeded(lambda: nn.Sequential(nn.Linear(4, 2)))),
    "one layer": lambda net: net.q_net.__setitem__(1, nn.Tanh()),
    "one more layer": lambda net: net.q_net.append(nn.Tanh()),
    "a hook on the layers": lambda net: net.q_net.register_forward_hook(double),
    "a hook on one layer": lambda net: net.q_net[0].register_forward_hook(double),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_both_networks_is_used_and_kept(edit):
    ours, theirs = make().learn(15), make(stable_baselines3.DQN)
    theirs.policy.load_state_dict(ours.policy.state_dict())
    ours.predict(OBS[0], deterministic=True)
    for model in (ours, theirs):
        for network in (model.q_net, model.q_net_target):
            EDITS[edit](network)
    np.testing.assert_allclose(ours.agent.q_values(OBS), q_of(theirs.q_net), atol=1e-6)
    np.testing.assert_allclose(q_of(ours.q_net_target), q_of(theirs.q_net_target), atol=1e-6)

    expected = ours.learn(15).agent.q_values(OBS)
    assert not np.allclose(expected, q_of(theirs.q_net))
    networks = [ours.q_net, copy.deepcopy(ours.q_net), pickle.loads(pickle.dumps(ours)).q_net]
    ours.set_env(gymnasium.make("CartPole-v1"))
    for network in (*networks, ours.q_net, copy.deepcopy(ours.policy).q_net):
        np.testing.assert_allclose(q_of(network), expected, atol=1e-6)


def test_the_target_takes_an_extractor_whose_weights_it_lacks():
    model = make()
    EDITS["an extractor"](model.q_net)
    model.learn(10)
    assert (q_of(model.q_net_target) == q_of(model.q_net)).all()
    assert model.policy.state_dict().keys() >= {"q_net_target.features_extractor.layer.bias"}


def test_a_hook_on_one_network_leaves_the_other_alone():
    model = make().learn(13)
    before = q_of(model.q_net_target)
    EDITS["a hook on the layers"](model.q_net)
    model.predict(OBS[0])
    assert (q_of(model.q_net_target) == before).all()


def test_a_frozen_layer_stays_fixed_and_a_frozen_target_still_follows(tmp_path):
    model = make()
    model.q_net_target.requires_grad_(False)
    frozen, trained = model.q_net.q_net[0].requires_grad_(False), model.q_net.q_net[2]
    before = copy.deepcopy([frozen.weight, trained.weight, model.q_net_target.q_net[2].weight])
    model.learn(20).set_env(gymnasium.make("CartPole-v1"))
    layers = model.learn(20).q_net.q_net
    now = layers[0].weight, layers[2].weight, model.q_net_target.q_net[2].weight
    assert list(map(torch.equal, before, now)) == [True, False, False]
    assert sorted(model.get_parameters()["policy.optimizer"]["state"]) == [2, 3]
    model.save(tmp_path / "model")
    DQN.load(tmp_path / "model", "CartPole-v1").learn(15)


def test_an_extractors_plain_tensors_are_saved(tmp_path):
    model = make(features_extractor_class=Fourier).learn(15)
    model.save(tmp_path / "model")
    loaded = DQN.load(tmp_path / "model", seed=5)
    for name in ("q_net", "q_net_target"):
        assert (q_of(getattr(loaded, name)) == q_of(getattr(model, name))).all()


def test_a_hook_that_would_never_be_called_is_refused():
    with pytest.raises(rlkit.RlkitError, match=r"model\.q_net\.q_net"):
        make().q_net.register_forward_hook(double)
