import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import rlkit
from rlkit.parts import Atoms, Batch, RuleInputs, mixture
from rlkit.testing import Row, conformance_tests, strategies, targets
from rlkit_munchausen import Mellowmax, Munchausen, Soft

test_conformance = conformance_tests("munchausen", examples=10)

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
scales = st.sampled_from([1e-6, 0.03, 1.0, 30.0])


def legal(values, mask):
    return [value for value, allowed in zip(values, mask, strict=True) if allowed] or values


def soft_maximum(values, tau):
    return max(values) + tau * math.log(sum(math.exp((value - max(values)) / tau) for value in values))


def soft_target(row, tau):
    return row.reward + row.discount * soft_maximum(legal(row.target_next, row.next_mask), tau)


@quick
@given(strategies.rows(), scales)
def test_soft_backs_up_the_log_sum_exp_of_legal_actions(rows, tau):
    expected = [soft_target(row, tau) for row in rows]
    assert targets(Soft(tau=tau), *rows) == pytest.approx(expected, rel=1e-5, abs=1e-4)


@quick
@given(strategies.rows(), scales, st.sampled_from([0.0, 0.9]), st.sampled_from([-0.1, -1.0, -1e3]))
def test_munchausen_adds_the_clipped_log_policy_of_the_action_taken(rows, tau, alpha, clip):
    def target(row):
        scaled_log_policy = row.target_now[row.action] - soft_maximum(legal(row.target_now, row.mask), tau)
        return alpha * max(scaled_log_policy, clip) + soft_target(row, tau)

    rule = Munchausen(tau=tau, alpha=alpha, clip=clip)
    assert targets(rule, *rows) == pytest.approx(list(map(target, rows)), rel=1e-5, abs=1e-4)


@quick
@given(strategies.rows(), scales)
def test_mellowmax_averages_over_legal_actions_only(rows, omega):
    def target(row):
        count = len(legal(row.target_next, row.next_mask))
        return soft_target(row, 1 / omega) - row.discount * math.log(count) / omega

    assert targets(Mellowmax(omega=omega), *rows) == pytest.approx(
        list(map(target, rows)), rel=1e-5, abs=1e-4
    )


def test_mellowmax_runs_from_the_mean_to_the_max():
    row = Row(target_next=[1, 2, 6, 99], next_mask=[True, True, True, False])
    assert targets(Mellowmax(omega=1e-12), row) == pytest.approx([3])
    assert targets(Mellowmax(omega=1e12), row) == pytest.approx([6])


@pytest.mark.parametrize(
    "rule", [Munchausen(), Mellowmax(), Soft(), Soft(tau=1e-12), Soft(tau=1e12), Mellowmax(omega=1e-12)]
)
def test_a_masked_action_adds_neither_value_nor_entropy(rule):
    only_legal = {"target_next": [9, 1], "mask": [True, False]}
    assert targets(rule, Row(**only_legal, next_mask=[False, True])) == pytest.approx([1])
    assert targets(rule, Row(**only_legal, next_mask=[False, False], reward=2, discount=0)) == [2]


@pytest.mark.parametrize("rule", [Munchausen(tau=0.5), Soft(tau=0.5), Mellowmax(omega=2)])
def test_a_distribution_keeps_its_spread_and_gets_the_scalar_target_as_its_mean(rule):
    atoms = Atoms(torch.tensor([[[-3.0, 5.0], [-2.0, 6.0]]]), torch.full((1, 2, 2), 0.5))
    mask, zero, half = torch.ones(1, 2, dtype=torch.bool), torch.zeros(1).long(), torch.tensor([0.5])
    batch = Batch(zero, mask, zero, half, half, zero, mask, None, half, zero)
    step = RuleInputs(batch, lambda _: atoms, lambda _: atoms, None)
    target = mixture(rule.backup(step), atoms, batch.reward, batch.discount)

    (mean,) = targets(rule, Row(target_next=[1, 2], target_now=[1, 2], reward=0.5, discount=0.5))
    assert target.mean().item() == pytest.approx(mean)
    assert (target.probs * (target.values - mean) ** 2).sum().item() == pytest.approx((0.5 * 4) ** 2)


def test_soft_refuses_windows_that_would_skip_entropy():
    with pytest.raises(ValidationError, match="Set n_steps to 1"):
        rlkit.AgentSpec(target="munchausen.soft", n_steps=3)


def test_the_preset_learns_compiled():
    agent = rlkit.Agent("CartPole-v1", "munchausen.munchausen", seed=0, backend="numba").learn(15_000)
    assert rlkit.evaluate(agent, episodes=5).mean > 100
