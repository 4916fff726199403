"""Whatever a user does to an agent, the compiled backend and the eager one agree, or both refuse."""

import copy
import io
import os
import tempfile
from multiprocessing.reduction import ForkingPickler

import numpy as np
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import rlkit
from tests.agent.test_users_modules import EDITS, OBS, Encoder, own
from tests.agent.toys import small_spec

EXAMPLES = int(os.environ.get("RLKIT_EXAMPLES", 4))
# Random actions and plain descent, so that rounding neither changes an episode nor grows.
STEADY = {"exploration": 1.0, "learner.optimizer": {"kind": "sgd", "momentum": 0.5}}
SPECS = [small_spec(preset, **STEADY) for preset in ("default", "nature-dqn")]


def scale_in_place(network):
    for weight in network.parameters():
        weight.data.mul_(0.9)


def replace_tensors(network):
    network.load_state_dict({name: one.clone() for name, one in network.state_dict().items()}, assign=True)


def remove_hooks(network):
    for module in network.modules():
        module._forward_hooks.clear()


ACTIONS = {
    **{name: edit for name, edit in EDITS.items() if name != "a parametrization"},
    "scale in place": scale_in_place,
    "scale by a vector": lambda net: vector_to_parameters(
        0.9 * parameters_to_vector(net.parameters()), net.parameters()
    ),
    "replace tensors": replace_tensors,
    "freeze the encoder": lambda network: own(network).requires_grad_(False),
    "freeze the head": lambda network: network.head.requires_grad_(False),
    "thaw": lambda network: network.requires_grad_(True),
    "a hook that records": lambda net, seen=[]: net.head.register_forward_hook(lambda *_: seen.append(0)),
    "a hook on a gradient": lambda network: network.hidden[0].bias.register_hook(torch.neg),
    "remove hooks": remove_hooks,
    "dropout": lambda network: network.hidden.append(nn.Dropout(0.1)),
    "a layer that does not fit": lambda network: network.hidden.append(nn.Linear(8, 3)),
    "share": lambda network: network.share_memory(),
    "send": lambda network: ForkingPickler(io.BytesIO()).dump(network.state_dict()),
    "convert": lambda network: network.double(),
}
actions = st.sampled_from(list(ACTIONS))


class BothBackends(RuleBasedStateMachine):
    @initialize(spec=st.sampled_from(SPECS))
    def start(self, spec):
        self.folder = tempfile.TemporaryDirectory()
        self.agents = {
            backend: rlkit.Agent("CartPole-v1", spec, seed=0, backend=backend, encoder=Encoder()).learn(12)
            for backend in ("auto", "eager")
        }

    def on_both(self, action):
        """An agent that `action` returns takes the place of the one that it was given."""
        outcomes = []
        for backend, agent in self.agents.items():
            try:
                result = action(agent, backend)
                self.agents[backend] = agent = result if isinstance(result, rlkit.Agent) else agent
                outcomes.append(None)
            except rlkit.RlkitError as error:
                outcomes.append(type(error))
        assert outcomes[0] == outcomes[1]

    @rule(name=actions)
    def edit(self, name):
        self.on_both(lambda agent, _: ACTIONS[name](agent.network))

    @rule(name=st.none() | actions)
    def learn(self, name):
        def callback(agent):
            if name and agent.num_timesteps % 6 == 3:
                ACTIONS[name](agent.network)

        self.on_both(lambda agent, _: agent.learn(6, callback=callback))
        self.predict()

    @rule()
    def predict(self):
        answers = []

        def ask(agent, _):
            answers.extend([agent.q_values(OBS), agent.q_values(np.stack([OBS, -OBS]))[0]])

        self.on_both(ask)
        for answer in answers:
            np.testing.assert_allclose(answer, answers[0], atol=1e-3, rtol=1e-3)

    @rule(how=st.sampled_from(["deepcopy", "snapshot", "load", "load with the network"]))
    def copy(self, how):
        def twin_of(agent, backend):
            expected = agent.q_values(OBS)
            if how.startswith("load"):
                agent.save(path := os.path.join(self.folder.name, backend))
                network = None if how == "load" else agent.network
                twin = rlkit.Agent.load(path, backend=backend, encoder=Encoder(), network=network)
            else:
                twin = copy.deepcopy(agent) if how == "deepcopy" else agent.snapshot()
            if how != "load" or "hooks" not in agent.actor.networks.edits():
                np.testing.assert_allclose(twin.q_values(OBS), expected, atol=1e-5, rtol=1e-5)
            return twin

        self.on_both(twin_of)

    def teardown(self):
        if hasattr(self, "agents"):
            self.learn(None)
            self.folder.cleanup()


TestBothBackends = BothBackends.TestCase
TestBothBackends.settings = settings(max_examples=EXAMPLES, stateful_step_count=10, deadline=None)
