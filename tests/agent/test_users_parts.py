"""Parts that keep weights or state of their own."""

from typing import Literal

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import rlkit
from rlkit import parts
from tests.agent.toys import Chain, same_weights, small_spec, table_spec


class Offset:
    def __init__(self):
        self.offset = nn.Parameter(torch.zeros(()))

    def atoms(self, raw):
        return parts.Scalar().atoms(raw + self.offset)

    def loss(self, raw, target):
        return parts.Scalar().loss(raw + self.offset, target)


class OffsetModule(Offset, nn.Module):
    def __init__(self):
        nn.Module.__init__(self)
        super().__init__()


class Shifted(parts.ValueSpec):
    kind: Literal["shifted"] = "shifted"
    as_module: bool

    def build(self, context):
        return OffsetModule() if self.as_module else Offset()


@pytest.mark.parametrize("as_module", [True, False])
@pytest.mark.parametrize("spec", [small_spec, table_spec])
def test_a_value_models_weights_are_trained_and_saved(spec, as_module, tmp_path):
    agent = rlkit.Agent(Chain, spec(value=Shifted(as_module=as_module)), seed=0, backend="numba").learn(40)
    assert agent.actor.value.offset > 1e-3
    agent.save(tmp_path / "agent")
    for twin in (agent.snapshot(), rlkit.Agent.load(tmp_path / "agent")):
        assert (twin.q_values(1) == agent.q_values(1)).all()


class Alternating:
    """Takes the action that it did not take last, with the state that `remember` keeps."""

    def probabilities(self, q, mask, level):
        action = 1 - self.last
        self.remember(action)
        return nn.functional.one_hot(torch.as_tensor(action).long().expand(len(q)), 2).float()


class InTensor(Alternating):
    def __init__(self, tensor):
        self.last = tensor

    def remember(self, action):
        self.last.copy_(action)


class InPython(Alternating):
    last = 0

    def remember(self, action):
        self.last = action


class Alternate(parts.PolicySpec):
    kind: Literal["alternate"] = "alternate"
    keeps: Literal["zeros", "tensor", "number"] = "zeros"

    def build(self, context):
        if self.keeps == "number":
            return InPython()
        return InTensor(context.zeros("last", context.n_envs) if self.keeps == "zeros" else torch.zeros(1))


@pytest.mark.parametrize("keeps", ["zeros", "tensor", "number"])
def test_only_acting_changes_a_policys_state(keeps, tmp_path):
    env, spec = Chain(), small_spec(policy=Alternate(keeps=keeps), target="expected-sarsa")
    agent = rlkit.Agent(env, spec, seed=0).learn(15)
    assert agent.predict(0, deterministic=False)[0] == 0
    assert agent.predict([0, 1, 2], deterministic=False)[0].tolist() == [0, 0, 0]
    agent.save(tmp_path / "agent")
    rlkit.Agent.load(tmp_path / "agent", env).learn(15)
    assert env.actions == [1, 0] * 15


class Streak:
    """Holds one random action for four steps."""

    def __init__(self, context):
        self.time, self.action = (context.zeros(name, context.n_envs, dtype=torch.int64) for name in "ta")
        self.stream = context.stream()

    def probabilities(self, q, mask, level):
        self.action.copy_(
            torch.where(self.time % 4 == 0, self.stream.integers(2, len(self.time)), self.action)
        )
        self.time += 1
        return nn.functional.one_hot(self.action, 2).float().expand(q.shape)


class Streaky(parts.PolicySpec):
    kind: Literal["streaky"] = "streaky"

    def build(self, context):
        return Streak(context)


def test_each_env_has_its_own_state_of_a_policy():
    envs = [Chain() for _ in range(8)]
    vector = gymnasium.vector.SyncVectorEnv([lambda env=env: env for env in envs], autoreset_mode="SameStep")
    rlkit.Agent(vector, small_spec(policy=Streaky()), seed=0, backend="numba").learn(8 * 48)
    actions = np.array([env.actions for env in envs]).reshape(8, -1, 4)
    assert (actions == actions[..., :1]).all()
    assert len(np.unique(actions, axis=0)) == 8


def test_a_policy_with_no_state_sees_all_the_envs_at_once():
    class ByRow(parts.PolicySpec):
        kind: Literal["by-row"] = "by-row"

        def probabilities(self, q, mask, level):
            return nn.functional.one_hot(torch.arange(len(q)) % 2, 2).float()

    agent = rlkit.Agent.from_spaces(*[gymnasium.spaces.Discrete(2)] * 2, table_spec(policy=ByRow()), n_envs=4)
    assert agent.act([0] * 4).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("backend", ["numba", "eager"])
def test_a_prediction_that_explores_leaves_training_alone(backend):
    asked, left = (
        rlkit.Agent(Chain, small_spec(policy=Streaky()), seed=0, backend=backend) for _ in range(2)
    )
    asked.learn(8).predict(0, deterministic=False)
    assert same_weights(asked.learn(30), left.learn(38))


def test_a_policy_may_change_its_arguments():
    class Careless(parts.EpsilonGreedy):
        kind: Literal["careless"] = "careless"

        def probabilities(self, q, mask, level):
            probs = super().probabilities(q, mask, level)
            q.zero_(), mask.zero_(), level.zero_()
            return probs

    specs = (small_spec(policy=policy, target="expected-sarsa") for policy in (Careless(), "epsilon-greedy"))
    assert same_weights(*(rlkit.Agent("Taxi-v4", spec, seed=0, backend="eager").learn(30) for spec in specs))
