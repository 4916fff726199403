import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlkit import parts
from tests.parts.records import backed_up

GREEDY = parts.EpsilonGreedy()
RULES = [parts.Vanilla(), parts.Double(), parts.Sarsa(), parts.ExpectedSarsa()]


@st.composite
def cases(draw):
    size = draw(st.integers(1, 6))
    # Quarters, so that ties are common and exact.
    values = st.lists(st.integers(-40, 40).map(lambda n: n / 4), min_size=size, max_size=size)
    mask = draw(st.lists(st.booleans(), min_size=size, max_size=size).filter(any))
    return {
        "online": draw(values),
        "target": draw(values),
        "mask": mask,
        "reward": draw(st.floats(-10, 10)),
        "discount": draw(st.floats(0, 1)),
        "next_action": draw(st.sampled_from([a for a in range(size) if mask[a]])),
        "level": draw(st.floats(0.01, 1)),
    }


def legal(case):
    return [action for action, allowed in enumerate(case["mask"]) if allowed]


def epsilon_greedy(case):
    q, actions, epsilon = case["online"], legal(case), case["level"]
    best = [a for a in actions if q[a] == max(q[b] for b in actions)]
    return {a: epsilon / len(actions) + (1 - epsilon) * (a in best) / len(best) for a in actions}


def boltzmann(case):
    q, actions = case["online"], legal(case)
    weights = {a: math.exp((q[a] - max(q[b] for b in actions)) / case["level"]) for a in actions}
    return {a: weight / sum(weights.values()) for a, weight in weights.items()}


def expectation(policy):
    return lambda case: sum(p * case["target"][a] for a, p in policy(case).items())


@pytest.mark.parametrize(
    ("rule", "policy", "next_value"),
    [
        (parts.Vanilla(), GREEDY, lambda case: max(case["target"][a] for a in legal(case))),
        (
            parts.Double(),
            GREEDY,
            lambda case: case["target"][max(legal(case), key=case["online"].__getitem__)],
        ),
        (parts.Sarsa(), GREEDY, lambda case: case["target"][case["next_action"]]),
        (parts.ExpectedSarsa(), GREEDY, expectation(epsilon_greedy)),
        (parts.ExpectedSarsa(), parts.Boltzmann(), expectation(boltzmann)),
    ],
)
@given(case=cases())
def test_a_rule_equals_its_formula(rule, policy, next_value, case):
    expected = case["reward"] + case["discount"] * next_value(case)
    assert backed_up(rule, policy, **case) == pytest.approx(expected, abs=1e-4)


@given(cases())
def test_double_equals_vanilla_when_the_networks_are_equal(case):
    case["online"] = case["target"]
    assert backed_up(parts.Double(), GREEDY, **case) == backed_up(parts.Vanilla(), GREEDY, **case)


def test_double_values_the_online_choice_with_the_target_network():
    assert backed_up(parts.Double(), GREEDY, online=[1, 2], target=[5, 3]) == 3


@pytest.mark.parametrize("rule", RULES)
def test_an_illegal_action_is_never_backed_up(rule):
    case = {"online": [9, 1], "target": [9, 1], "mask": [False, True], "next_action": 1, "level": 0.5}
    assert backed_up(rule, GREEDY, **case) == 1


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("policy", [GREEDY, parts.Boltzmann()])
def test_a_terminal_state_with_no_legal_action_gives_the_reward(rule, policy):
    assert (
        backed_up(rule, policy, online=[9, 1], target=[9, 1], mask=[False, False], reward=1.0, discount=0.0)
        == 1
    )


def test_dueling_centres_the_advantages_of_each_row_alone():
    rows = torch.tensor([[0.0, 1, 3], [0, 10, 30]])[..., None]
    assert parts.Dueling().combine(rows)[..., 0].tolist() == [[-1, 1], [-10, 10]]


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=8), st.sampled_from(["mse", "huber"]))
def test_scalar_losses_and_their_gradients_equal_torchs(errors, criterion):
    raw = torch.tensor(errors, requires_grad=True)
    zeros = torch.zeros(len(errors), 1)
    ours, size = parts.Scalar(criterion=criterion, delta=2).loss(raw[:, None], parts.Atoms(zeros, zeros + 1))
    theirs = torch.nn.functional.huber_loss(
        raw, zeros[:, 0], "none", delta=2 if criterion == "huber" else 1e9
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), raw) for loss in (ours, theirs)))
    torch.testing.assert_close(size, raw.abs())
