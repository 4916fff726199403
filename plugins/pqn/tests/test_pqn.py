import random
from typing import Literal

import gymnasium
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import rlkit
from rlkit.parts import (
    Backup,
    Context,
    EpsilonGreedy,
    LearnerParts,
    Objective,
    Scalar,
    TargetSpec,
    Transition,
    ValueSpec,
    Vanilla,
)
from rlkit.testing import conformance_tests, strategies
from rlkit_pqn import Pqn

test_conformance = conformance_tests(Pqn(rollout_steps=8, minibatches=2, epochs=2), examples=10)

GAMMA = 0.9


class Mirror(torch.nn.Module):
    """Q(x) = [x, -x] at first. It notes the observations that it is trained on."""

    def __init__(self):
        super().__init__()
        self.signs, self.trained_on = torch.nn.Parameter(torch.tensor([1.0, -1.0])), []

    def forward(self, obs):
        if self.training:
            self.trained_on.append(obs[:, 0].tolist())
        return (obs * self.signs)[..., None]


class Tipped(TargetSpec):
    kind: Literal["tipped"] = "tipped"

    def backup(self, step):
        return Backup.of_action(step.target_next.argmax(-1), bonus=torch.ones(len(step.action)))


class Feeder:
    """A learner that is handed steps `(obs, reward, next_obs, outcome)`, with None for an idle env."""

    def __init__(self, spec, n_envs, rule=None):
        layout = strategies.layout_of(gymnasium.spaces.Box(-1e4, 1e4, (1,)), 2)
        self.context, self.network = Context(layout, gamma=GAMMA, n_envs=n_envs), Mirror().eval()
        objective = Objective(rule or Vanilla(), Scalar(), EpsilonGreedy(), torch.zeros(()))
        self.learner = spec.build(self.context, LearnerParts(self.network, objective, None, None))
        self._first = torch.ones(n_envs, dtype=torch.bool)

    def feed(self, steps):
        live = torch.tensor([step is not None for step in steps])
        *numbers, outcomes = zip(*(step or (99.0, 99.0, 99.0, "goes on") for step in steps), strict=True)
        obs, reward, next_obs = (torch.tensor(column, dtype=torch.float32) for column in numbers)
        terminated, truncated, ended = (
            torch.tensor([outcome in names for outcome in outcomes])
            for names in ({"terminated", "both"}, {"truncated", "both"}, set(outcomes) - {"goes on"})
        )
        mask, action = torch.ones(len(steps), 2, dtype=torch.bool), torch.zeros(len(steps)).long()
        before, after = (obs[:, None], mask, self._first), (next_obs[:, None], mask, None)
        self.learner.observe(Transition(*before, action, reward, *after, terminated, truncated, live))
        self._first = torch.where(live, ended, self._first)
        self.context.clock.steps += int(live.sum())

    def returns(self):
        self.learner.fix_returns()
        return self.learner.returns.view(-1, self.context.n_envs).T.tolist()


def naive_returns(steps, q_lambda, bonus=0):
    returns = []
    for _, reward, next_obs, outcome in reversed(steps):
        future = 0 if outcome in ("terminated", "both") else abs(next_obs)
        if outcome == "goes on" and returns:
            future = (1 - q_lambda) * future + q_lambda * returns[0]
        returns.insert(0, reward + bonus + GAMMA * future)
    return returns


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 19), st.integers(1, 3), st.sampled_from([0, 0.65, 1]), st.booleans(), st.integers())
def test_returns_are_pengs_q_lambda_of_each_envs_latest_steps(length, n_envs, q_lambda, tipped, seed):
    draw, histories = random.Random(seed), [[] for _ in range(n_envs)]
    spec = Pqn(rollout_steps=length * n_envs, minibatches=1, q_lambda=q_lambda)
    feeder = Feeder(spec, n_envs, Tipped() if tipped else None)
    outcomes = ["goes on"] * 12 + ["terminated", "truncated", "both", "abandoned"]
    for _ in range(draw.randint(1, 3 * length)):
        steps = [
            None if draw.random() < 0.2 else (0, draw.gauss(), draw.gauss(0, 5), draw.choice(outcomes))
            for _ in histories
        ]
        feeder.feed(steps)
        for history, step in zip(histories, steps, strict=True):
            history += [step] if step else []

    for found, history in zip(feeder.returns(), histories, strict=True):
        expected = naive_returns(history[-length:], q_lambda, bonus=tipped)
        assert found[length - len(expected) :] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("outcome", "target"), [("truncated", 10), ("terminated", 1), ("both", 1)])
def test_a_return_stops_at_an_episodes_end_and_bootstraps_only_after_truncation(outcome, target):
    feeder = Feeder(Pqn(rollout_steps=2, minibatches=1), 1)
    feeder.feed([(0, 1, 10, outcome)])
    feeder.feed([(0, 100, 0, "goes on")])
    assert feeder.returns() == [pytest.approx([target, 100])]


def trained_on(spec, n_envs, steps):
    feeder = Feeder(spec.replace(learning_rate=0), n_envs)
    for start in range(0, steps, n_envs):
        feeder.feed([(start + env, 0, 0, "goes on") for env in range(n_envs)])
        feeder.learner.learn()
    return feeder.network.trained_on


def test_each_epoch_takes_every_step_of_the_rollout_once_in_a_new_order():
    batches = trained_on(Pqn(rollout_steps=12, minibatches=3, epochs=2), n_envs=2, steps=24)
    epochs = [[step for batch in batches[start : start + 3] for step in batch] for start in range(0, 12, 3)]
    assert list(map(sorted, epochs)) == [list(range(12))] * 2 + [list(range(12, 24))] * 2
    assert epochs[0] != epochs[1]


def test_uneven_minibatches_count_every_step_once():
    feeder = Feeder(Pqn(rollout_steps=7, minibatches=3, epochs=1, q_lambda=0, learning_rate=0), 1)
    for step in range(7):
        feeder.feed([(0, 2**step, 0, "goes on")])
        feeder.learner.learn()
    assert 3 * 3 * feeder.context.losses.take_mean() == pytest.approx(sum(4**step / 2 for step in range(7)))


@pytest.mark.parametrize("n_envs", [1, 3, 8, 24])
def test_the_same_steps_give_the_same_number_of_updates(n_envs):
    assert len(trained_on(Pqn(rollout_steps=10, minibatches=2, epochs=2), n_envs, steps=48)) == 4 * 2 * 2


class Pair(ValueSpec):
    kind: Literal["pair"] = "pair"

    @property
    def outputs(self):
        return 2


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"n_steps": 3}, "Set n_steps to 1"),
        ({"value": Pair()}, "no distribution"),
        ({"target": "double"}, "second estimate"),
        ({"buffer": "uniform"}, "has no replay"),
        ({"learner.rollout_steps": 4}, "cannot fill"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(changes, reason):
    with pytest.raises(ValidationError, match=reason):
        rlkit.preset("pqn.pqn").replace(**changes)


@pytest.mark.parametrize("rule", ["munchausen.soft", "munchausen.munchausen"])
def test_entropy_rules_need_one_step_targets(rule):
    pytest.importorskip("rlkit_munchausen")
    one_step = rlkit.preset("pqn.pqn").replace(target=rule, learner={"q_lambda": 0})
    with pytest.raises(ValidationError, match="chains targets"):
        one_step.replace(learner={"q_lambda": 0.5})


@pytest.mark.parametrize("n_envs", [1, 8])
def test_the_preset_learns_compiled(n_envs):
    agent = rlkit.Agent("CartPole-v1", "pqn.pqn", seed=0, n_envs=n_envs, backend="numba").learn(50_000)
    assert rlkit.evaluate(agent, episodes=5).mean > 100
