"""A user's module does in rlkit what it does in torch, on every backend."""

import copy
import pickle
import random
import time
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest
import torch
from torch import nn

import rlkit
from rlkit import parts
from tests.agent.toys import same_weights, small_spec

OBS = np.array([0.1, 0.2, 0.3, 0.4], np.float32)
GAIN = 1.0


def make(encoder=None, backend="auto", preset="default", **changes):
    return rlkit.Agent("CartPole-v1", small_spec(preset, **changes), seed=0, backend=backend, encoder=encoder)


def target_of(agent):
    return agent.training.trainer.learner.target.network


def own(network):
    return network.encoder.module


def assert_agree(first, second):
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), atol=1e-4, rtol=1e-4)


def q_of_one(agent):
    """After checking that it is also what a batch gives."""
    q = agent.q_values(OBS)
    np.testing.assert_allclose(q, agent.q_values(np.stack([OBS, OBS]))[0], atol=1e-5)
    return q


class Encoder(nn.Module):
    offset = 0.0

    def __init__(self):
        super().__init__()
        self.layer, self.gain, self.options = nn.Linear(4, 4), 1.0, {"shift": 0.0}
        self.scales, self.mix = np.ones(1), torch.eye(4)
        with torch.no_grad():
            self.layer.weight.copy_(torch.arange(16.0).view(4, 4).sin())
            self.layer.bias.fill_(0.1)

    def forward(self, obs):
        gain = self.gain * GAIN * float(self.scales[0])
        return self.layer(obs @ self.mix) * gain + self.options["shift"] + self.offset


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, obs):
        return self.formula(obs)


def new_layer():
    layer = nn.Linear(8, 8)
    with torch.no_grad():
        layer.weight.copy_(torch.eye(8).roll(1, 0))
        layer.bias.zero_()
    return layer


EDITS = {
    "a number": lambda network: setattr(own(network), "gain", 5.0),
    "a class's number": lambda network: setattr(own(network), "offset", 1.0),
    "an item": lambda network: own(network).options.update(shift=1.0),
    "an array": lambda network: own(network).scales.fill(5),
    "a tensor": lambda network: setattr(own(network), "mix", 3 * torch.ones(4, 4)),
    "torch's number": lambda network: setattr(network.hidden[1], "eps", 1.0),
    "a hook": lambda network: network.hidden.register_forward_hook(lambda module, inputs, output: output * 2),
    "a hook on inputs": lambda network: network.register_forward_pre_hook(
        lambda module, inputs: inputs[0] + 1
    ),
    "an activation": lambda network: network.hidden.append(nn.Tanh()),
    "a layer": lambda network: network.hidden.insert(1, new_layer()),
    "a parametrization": lambda network: nn.utils.parametrize.register_parametrization(
        network.hidden[0], "weight", nn.Tanhshrink()
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_reaches_predictions_training_the_target_and_copies(edit):
    agents = [make(Encoder(), backend).learn(15) for backend in ("numba", "eager")]
    for agent in agents:
        before = q_of_one(agent)
        EDITS[edit](agent.network)
        assert not np.allclose(q_of_one(agent), before)
        target_of(agent).load_state_dict(agent.network.state_dict())
        assert torch.equal(target_of(agent)(torch.ones(1, 4)), agent.network(torch.ones(1, 4)))
        agent.learn(15)
    assert_agree(*agents)
    agent = agents[1]
    assert (agent.snapshot().q_values(OBS) == agent.q_values(OBS)).all()
    assert same_weights(copy.deepcopy(agent).learn(10), agent.learn(10))


def test_a_global_or_a_closure_that_changes_is_followed(monkeypatch):
    scale = 1.0

    def step(agent):
        nonlocal scale
        if agent.num_timesteps == 20:
            monkeypatch.setitem(globals(), "GAIN", 3.0)
        scale = -2.0 if agent.num_timesteps >= 25 else 1.0

    agents = []
    for backend, callback in (("numba", step), ("eager", step), ("eager", None)):
        monkeypatch.setitem(globals(), "GAIN", scale := 1.0)
        encoder = nn.Sequential(Encoder(), Formula(lambda x: x * scale))
        agents.append(make(encoder, backend).learn(40, callback=callback))
    assert_agree(*agents[:2])
    assert not same_weights(*agents[1:])


def test_a_rule_that_reads_the_clock_sees_it_move(caplog):
    class Rule:
        def __init__(self, context):
            self.clock = context.clock

        def backup(self, step):
            bonus = torch.full(step.action.shape, self.clock.steps / 10)
            return parts.Backup.of_action(step.target_next.argmax(-1), bonus)

    class Timed(parts.TargetSpec):
        kind: Literal["timed"] = "timed"

        def build(self, context):
            return Rule(context)

    assert_agree(*(make(backend=backend, target=Timed()).learn(60) for backend in ("auto", "eager")))
    assert ["keeps changing" in message for message in caplog.messages] == [True]


def test_an_agent_is_compiled_again_once_the_cause_has_gone():
    agent, seen = make(), []
    hook = agent.network.hidden.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    assert agent.learn(12).backend == "eager"
    assert seen.count(1) == 12
    hook.remove()
    assert agent.learn(12).backend == "numba"


@pytest.mark.parametrize(
    ("formula", "named"),
    [
        (lambda x: x * 2 if random.random() < 0.1 else x, "random"),
        (lambda x: x * 2 if np.random.rand() < 0.1 else x, "numpy.random"),
        (lambda x: x * 2 if time.time() < 0 else x, "time"),
        (lambda x: print(end="") or x, "print"),
    ],
)
def test_python_that_a_replay_would_skip_runs_eagerly(formula, named, caplog):
    agents = []
    for backend in ("auto", "eager"):
        random.seed(0)
        np.random.seed(0)
        agents.append(make(Formula(formula), backend).learn(40))
    assert same_weights(*agents)
    assert named in caplog.text
    with pytest.raises(parts.CompileError, match=named):
        make(Formula(formula), "numba")


@pytest.mark.parametrize("backend", ["numba", "eager"])
@pytest.mark.parametrize(
    ("in_place", "apart"),
    [(Formula(lambda x: x.mul_(10)), Formula(lambda x: x * 10)), (nn.ReLU(True), nn.ReLU())],
)
def test_an_encoder_may_change_its_input(backend, in_place, apart):
    agents = [make(encoder, backend).learn(30) for encoder in (in_place, apart)]
    assert_agree(*agents)


@pytest.mark.parametrize("preset", ["default", "nature-dqn", "pqn.pqn", "rainbow.rainbow"])
def test_a_layer_stays_fixed_while_it_is_frozen(preset, tmp_path):
    agent = make(preset=preset, **{"learner.optimizer": {"kind": "adamw"}})
    layer, held = agent.network.hidden[0], {}

    def freeze(agent):
        if agent.num_timesteps == 30:
            held.update(copy.deepcopy(layer.requires_grad_(False).state_dict()))

    agent.learn(60, callback=freeze).save(tmp_path / "agent")
    loaded = rlkit.Agent.load(tmp_path / "agent").learn(30)
    assert not same_weights(loaded, agent)
    assert same_weights(loaded, agent.learn(30))
    torch.testing.assert_close(layer.state_dict(), held, atol=0, rtol=0)
    layer.requires_grad_(True)
    assert not torch.equal(next(agent.learn(30).network.hidden[0].parameters()), next(iter(held.values())))
    assert agent.backend == "numba"


@pytest.mark.parametrize("preset", ["default", "pqn.pqn"])
@pytest.mark.parametrize(
    "edit", [lambda net: net.hidden[0].requires_grad_(False), EDITS["a layer"], EDITS["torch's number"]]
)
def test_a_loaded_agent_takes_an_edit_as_the_saved_one_does(edit, preset, tmp_path):
    agent = make(backend="eager", preset=preset).learn(30)
    agent.network.hidden[1].eps = 0.5
    agent.save(tmp_path / "agent")
    loaded = rlkit.Agent.load(tmp_path / "agent", backend="eager")
    for one in (agent, loaded):
        edit(one.network)
    copied = copy.deepcopy(loaded)
    agent.learn(30)
    assert [same_weights(twin.learn(30), agent) for twin in (loaded, copied)] == [True, True]


def test_freezing_one_layer_leaves_the_optimiser_of_the_others_alone():
    class Idle(Encoder):
        def forward(self, obs):
            return obs

    frozen, untouched = (make(Idle(), "eager", **{"learner.max_grad_norm": None}).learn(30) for _ in range(2))
    own(frozen.network).requires_grad_(False)
    assert_agree(frozen.learn(30), untouched.learn(30))


@pytest.mark.parametrize("spec", ["default", "q-learning"])
def test_an_agent_that_is_all_frozen_plays_on(spec):
    agent = rlkit.Agent("FrozenLake-v1", small_spec(spec, **{"network.head": "dueling"}), seed=0).learn(20)
    agent.network.requires_grad_(False)
    before = agent.snapshot()
    assert same_weights(agent.learn(200), before)


@pytest.mark.parametrize("sync", [{"kind": "periodic", "every": 7}, {"kind": "polyak", "tau": 0.1}])
@pytest.mark.parametrize("width", [4, 20_000])
def test_the_target_follows_a_frozen_encoder(sync, width):
    agent = make(nn.Linear(4, width).requires_grad_(False), "eager", **{"learner.target_sync": sync})
    own(agent.network).weight.data.fill_(0.5)
    assert (own(target_of(agent.learn(20))).weight == 0.5).all()


class Counting(nn.Module):
    def __init__(self, inner, context):
        super().__init__()
        self.inner, self.count = inner, context.zeros("count")

    def forward(self, obs):
        return self.inner(obs) + self.count / 100

    def observe(self, obs, live):
        self.count += live.sum()


class Counted(parts.Mlp):
    kind: Literal["counted"] = "counted"

    def build(self, context, value):
        return Counting(super().build(context, value), context)


class Wrapped(parts.Mlp):
    kind: Literal["wrapped"] = "wrapped"

    def encoder(self, context):
        return nn.Sequential(Formula(lambda x: x + 100), super().encoder(context))


def test_state_from_the_context_reaches_the_target_and_a_snapshot():
    agent = make(network=Counted(hidden=[8])).learn(30)
    assert agent.backend == "numba"
    assert target_of(agent).count == agent.snapshot().network.count == 30


@pytest.mark.parametrize(("network", "shift"), [(Wrapped, 100), (Counted, 0)])
def test_features_that_are_wrapped_are_still_standardised(network, shift):
    state = make(network=network(hidden=[8], standardize_steps=100)).learn(30).network.state_dict()
    count, mean = (next(state[key] for key in state if key.endswith(name)) for name in (".count", ".mean"))
    assert count == 30
    assert ((mean - shift).abs() < 2).all()


class Forgetful(nn.Module):
    """State in every kind of attribute that no `state_dict` has."""

    def __init__(self):
        super().__init__()
        self.directions, self.phases = torch.randn(4, 8), [torch.randn(8, dtype=torch.complex64)]
        self.passes, self.mean, self.noise = 0, None, np.random.default_rng()
        self.helper = SimpleNamespace(scale=np.random.rand(1))

    def forward(self, obs):
        if self.training:
            self.passes += 1
            self.mean = obs.mean(0) if self.mean is None else 0.9 * self.mean + 0.1 * obs.mean(0)
            obs = obs + self.noise.normal()
        obs = obs if self.mean is None else obs - self.mean
        return (obs @ self.directions + self.phases[0].imag).cos() * float(
            self.helper.scale[0]
        ) + self.passes / 50


def test_plain_attributes_are_saved_and_reach_the_target(tmp_path):
    agent = make(Forgetful(), preset="nature-dqn").learn(30)
    agent.save(tmp_path / "agent")
    agent.save(tmp_path / "weights", weights_only=True)
    assert own(target_of(agent)).passes == 17
    for twin in (agent.snapshot(), rlkit.Agent.load(tmp_path / "weights", encoder=Forgetful())):
        assert (q_of_one(twin) == q_of_one(agent)).all()
    resumed = rlkit.Agent.load(tmp_path / "agent", encoder=Forgetful())
    assert same_weights(resumed.learn(20, callback=lambda agent: None), agent.learn(20))


def test_a_file_cannot_put_a_value_in_place_of_code(tmp_path):
    agent = make(Encoder(), "eager")
    own(agent.network).extra_repr = 3
    agent.save(tmp_path / "agent")
    assert own(rlkit.Agent.load(tmp_path / "agent", encoder=Encoder()).network).extra_repr() == ""


def test_a_checkpoint_of_other_layers_opens_only_with_them(tmp_path):
    agent, fresh = make(preset="rainbow.rainbow").learn(20), make(preset="rainbow.rainbow")
    for one in (agent, fresh):
        one.network.hidden.insert(1, nn.Tanh())
    agent.learn(10).save(tmp_path / "agent")
    with pytest.raises(parts.CheckpointError, match=r"network\.hidden\.1 was changed.*network="):
        rlkit.Agent.load(tmp_path / "agent")
    twins = rlkit.Agent.load(tmp_path / "agent", network=fresh.network), pickle.loads(pickle.dumps(agent))
    agent.learn(10)
    assert all(same_weights(twin.learn(10), agent) for twin in twins)


def test_a_hook_that_a_checkpoint_cannot_hold_is_named(tmp_path, caplog):
    agent = make(backend="eager")
    EDITS["a hook"](agent.network)
    agent.save(tmp_path / "agent")
    rlkit.Agent.load(tmp_path / "agent")
    assert "network.hidden had a hook" in caplog.text


def test_two_agents_may_share_a_layer():
    first, second = make(Encoder(), average_steps=0), make(Encoder(), average_steps=0)
    second.network.encoder = first.network.encoder
    before = own(first.network).layer.weight.clone()
    second.learn(30)
    assert not torch.equal(own(first.network).layer.weight, before)
    assert np.isfinite(q_of_one(first) + q_of_one(second)).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(
            nn.Unflatten(1, (2, 2)), nn.LSTM(2, 3, batch_first=True), Formula(lambda x: x[0])
        ),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
        lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
        lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()),
        lambda: torch.jit.script(nn.Linear(4, 4)),
    ],
)
def test_torchs_own_modules_train_and_resume_after_an_edit(build):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        encoder = build()
    agents = [make(encoder, backend).learn(15) for backend in ("auto", "eager")]
    for agent in agents:
        EDITS["a hook"](agent.network)
        agent.network.hidden[0].requires_grad_(False)
        agent.learn(15)
    np.testing.assert_allclose(*map(q_of_one, agents), atol=1e-2)
    ours, theirs = (list(own(network).parameters())[-1] for network in (agent.network, target_of(agent)))
    assert not torch.equal(ours, theirs)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("backend", ["numba", "eager"])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")])
def test_a_callers_mode_changes_nothing(backend, mode, tmp_path):
    expected = make(backend=backend).learn(20)
    with mode():
        make(backend=backend).learn(20).save(tmp_path / "agent")
        agent = rlkit.Agent.load(tmp_path / "agent", "CartPole-v1", backend=backend)
        assert (q_of_one(agent) == expected.q_values(OBS)).all()
        twin = agent.snapshot()
    assert same_weights(agent.learn(20), expected.learn(20))
    assert not same_weights(twin.learn(20), agent)


def test_a_default_of_float64_changes_nothing(request):
    expected = make().learn(20)
    request.getfixturevalue("float64")
    assert (q_of_one(make().learn(20)) == expected.q_values(OBS)).all()
