"""Habits of torch code that a plain copy, or one flat vector of weights, would break."""

import argparse
import copy
import pickle
import random
from collections import UserDict

import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation
from gymnasium.wrappers.utils import RunningMeanStd
from torch import nn
from torch.nn.utils import prune

import rlkit
from rlkit.parts import SpecError
from tests.agent.test_users_modules import OBS, Encoder, assert_agree, make, own, q_of_one, target_of
from tests.agent.toys import small_spec


def moves(agent, name="layer"):
    before = getattr(own(agent.network), name).weight.detach().clone()
    return not torch.equal(getattr(own(agent.learn(30).network), name).weight, before)


class Closing(Encoder):
    def __init__(self):
        super().__init__()
        self.embed = lambda obs: self.layer(obs).tanh()

    def forward(self, obs):
        return self.embed(obs)


class Tapping(Encoder):
    def __init__(self):
        super().__init__()
        self.taps = taps = {}
        self.layer.register_forward_hook(lambda _, __, output: taps.update(inner=output))

    def forward(self, obs):
        self.layer(obs)
        return self.taps["inner"]


@pytest.mark.parametrize("kind", [Closing, Tapping])
def test_a_closure_refers_to_the_network_that_holds_it(kind, tmp_path):
    agent = make(kind(), average_steps=0)
    assert moves(agent)
    for network in (agent.network, target_of(agent)):
        encoder, obs = own(network), torch.ones(1, 4)
        assert encoder(obs).sum() in (encoder.layer(obs).sum(), encoder.layer(obs).tanh().sum())
    agent.save(tmp_path / "agent")
    np.testing.assert_allclose(
        rlkit.Agent.load(tmp_path / "agent", encoder=kind()).q_values(OBS), q_of_one(agent)
    )


class Keeping(Encoder):
    def __init__(self):
        super().__init__()
        self.arguments, self.table = argparse.Namespace(gain=1.0), UserDict(gain=1.0)
        self.moments, self.order = RunningMeanStd(shape=(4,)), random.sample(range(4), 4)
        self.prior = torch.distributions.Normal(torch.zeros(4), torch.ones(4), validate_args=False)

    def forward(self, obs):
        shifted = obs[:, self.order] - torch.tensor(self.moments.mean.tolist())
        return self.layer(self.prior.cdf(shifted) * self.arguments.gain * self.table["gain"])


@pytest.mark.parametrize(
    "change",
    [
        lambda encoder: setattr(encoder.arguments, "gain", 3.0),
        lambda encoder: encoder.table.update(gain=3.0),
        lambda encoder: encoder.moments.update(np.ones((5, 4))),
        lambda encoder: setattr(encoder.prior, "loc", torch.ones(4)),
    ],
)
def test_state_in_a_librarys_object_is_followed_and_saved(change, tmp_path):
    encoder = Keeping()
    compiled, eager = (make(encoder, backend).learn(12) for backend in ("auto", "eager"))
    before = q_of_one(compiled)
    for agent in (compiled, eager):
        change(own(agent.network))
    assert not np.allclose(q_of_one(compiled), before)
    assert_agree(compiled.learn(12), eager.learn(12))
    compiled.save(tmp_path / "agent")
    other = Keeping()
    other.order = encoder.order[::-1]
    for twin in (compiled.snapshot(), rlkit.Agent.load(tmp_path / "agent", encoder=other)):
        np.testing.assert_allclose(twin.q_values(OBS), q_of_one(compiled), atol=1e-6)


class Detaching(Encoder):
    is_frozen = False

    def forward(self, obs):
        return self.layer(obs).detach() if self.is_frozen else self.layer(obs)


@pytest.mark.parametrize("backend", ["numba", "eager"])
def test_neither_decay_nor_momentum_moves_a_weight_that_gets_no_gradient(backend):
    optimizer = {"learner.optimizer": {"kind": "adam", "weight_decay": 0.1}}
    agent = make(Detaching(), backend, average_steps=0, **optimizer)
    assert moves(agent)
    own(agent.network).is_frozen = True
    assert not moves(agent)


def test_a_gradient_hook_is_copied_and_one_that_cannot_run_is_refused(tmp_path, caplog):
    encoder = Encoder()
    encoder.layer.weight.register_hook(torch.zeros_like)
    assert not moves(make(encoder))

    agent = make(Encoder())
    own(agent.network).layer.weight.register_hook(torch.zeros_like)
    assert not moves(copy.deepcopy(agent))
    agent.save(tmp_path / "agent")
    rlkit.Agent.load(tmp_path / "agent", encoder=Encoder())
    assert "had a hook" in caplog.text

    handle = own(agent.network).layer.bias.register_post_accumulate_grad_hook(print)
    with pytest.raises(SpecError, match="would never run"):
        agent.learn(1)
    handle.remove()
    assert not moves(agent)


def test_shared_weights_stay_current_when_another_layer_is_frozen():
    agent = make(Encoder()).learn(12)
    shared = agent.network.share_memory().state_dict()
    own(agent.network).requires_grad_(False)
    torch.testing.assert_close(shared, agent.learn(30).network.state_dict(), atol=0, rtol=0)


class Squeezing(Encoder):
    def forward(self, obs):
        return self.layer(obs).squeeze()


class Labelling(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Embedding(2, 3, sparse=True)

    def forward(self, obs):
        return self.layer((obs > 0).long())


def pruned():
    encoder = Encoder()
    prune.l1_unstructured(encoder.layer, "weight", 0.5)
    return encoder


def lazy():
    encoder = Encoder()
    encoder.layer = nn.LazyBatchNorm1d()
    return encoder


@pytest.mark.parametrize("kind", [Squeezing, Labelling, pruned, lazy])
def test_an_encoder_that_torch_can_train_trains(kind):
    agent = make(kind())
    before = [weight.detach().clone() for weight in own(agent.network).parameters()]
    assert not any(map(torch.equal, before, own(agent.learn(30).network).parameters()))
    q_of_one(agent)


def test_two_weights_in_one_memory_are_refused():
    encoder = Encoder()
    encoder.back = nn.Parameter(encoder.layer.weight.t())
    with pytest.raises(SpecError, match="share memory"):
        make(encoder)


@pytest.mark.parametrize(
    "change",
    [
        lambda encoder: setattr(encoder, "bank", torch.ones(5)),
        lambda encoder: setattr(encoder.second, "weight", encoder.layer.weight),
    ],
)
def test_a_resized_buffer_or_a_late_tie_is_copied_and_a_load_names_the_way(change, tmp_path):
    encoder = Encoder()
    encoder.second = nn.Linear(4, 4)
    encoder.register_buffer("bank", torch.zeros(2))
    agent = make(encoder).learn(12)
    change(own(agent.network))
    assert_agree(copy.deepcopy(agent.learn(5)).learn(12), agent.learn(12))
    agent.save(tmp_path / "agent", weights_only=True)
    with pytest.raises(rlkit.RlkitError, match="network="):
        rlkit.Agent.load(tmp_path / "agent", encoder=encoder)


def test_a_pickle_keeps_the_wrappers():
    agent = rlkit.Agent("CartPole-v1", small_spec(), wrappers=[NormalizeObservation], seed=0).learn(12)
    assert_agree(pickle.loads(pickle.dumps(agent)).learn(12), agent.learn(12))
