import math
from collections import Counter
from itertools import accumulate

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import rlkit
from rlkit.parts import Context, Transition
from rlkit.testing import strategies
from rlkit_rainbow import Prioritized
from rlkit_rainbow.sum_tree import SumTree

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
VECTORS = gymnasium.spaces.Box(0, 1e6, (1,))


def context_of(space=VECTORS, n_envs=1):
    return Context(strategies.layout_of(space, 2), n_envs=n_envs)


def tree_of(n_slots, weights):
    tree = SumTree(context_of(), n_slots, lambda: n_slots)
    tree.set(torch.tensor(list(weights)), torch.tensor(list(weights.values()), dtype=torch.float64))
    return tree


def find(tree, fractions):
    return tree.find(torch.tensor(fractions, dtype=torch.float64)).tolist()


@st.composite
def sparse(draw, weights):
    n_slots = draw(st.sampled_from([1, 2, 16, 17, 256, 257, 5000]))
    return n_slots, draw(st.dictionaries(st.integers(0, n_slots - 1), weights, min_size=1, max_size=40))


@quick
@given(sparse(st.integers(1, 9)))
def test_the_tree_finds_what_a_linear_scan_finds(case):
    owners = [slot for slot, weight in sorted(case[1].items()) for _ in range(weight)]
    assert find(tree_of(*case), [(unit + 0.5) / len(owners) for unit in range(len(owners))]) == owners


@quick
@given(sparse(st.floats(1e-30, 1e30)))
def test_an_empty_slot_is_never_found_even_at_a_boundary(case):
    ends = list(accumulate(weight for _, weight in sorted(case[1].items())))
    edges = [math.nextafter(end / ends[-1], side) for end in ends for side in (0, end / ends[-1], 2)]
    assert set(find(tree_of(*case), [0, *edges])) <= set(case[1])


@pytest.mark.parametrize(("rounds", "size"), [(1000, 1), (200, 50_000)])
def test_the_root_equals_the_sum_of_the_leaves_after_many_updates(rounds, size):
    tree, random = tree_of(300, {0: 0}), np.random.default_rng(0)
    for _ in range(rounds):
        weights = random.random(size) * 10.0 ** random.integers(-9, 9)
        tree.set(torch.from_numpy(random.integers(0, 300, size)), torch.from_numpy(weights))
    assert tree.total().item() == pytest.approx(math.fsum(tree.leaves.tolist()), rel=1e-14, abs=0)
    tree.set(torch.arange(300), torch.zeros(300))
    assert tree.total() == 0


def test_a_slot_named_twice_gets_the_larger_weight_in_either_order():
    tree = tree_of(40, {3: 9, 30: 9})
    tree.set(torch.tensor([3, 3, 30, 30]), torch.tensor([1.0, 2.0, 2.0, 1.0]))
    assert (tree.leaves[3], tree.leaves[30], tree.total()) == (2, 2, 4)


def add(buffer, obs, live=None):
    obs = torch.as_tensor(obs)
    yes, zeros = torch.ones(len(obs), dtype=torch.bool), torch.zeros(len(obs))
    mask, live = yes[:, None].expand(-1, 2), yes if live is None else torch.tensor(live)
    buffer.add(Transition(obs, mask, yes, zeros.long(), zeros, obs + 1, mask, None, yes, ~yes, live))


def buffer_with(errors, weight=1.0, **fields):
    """Step i has the observation i, lies in slot i, and has had `errors[i]`."""
    buffer = Prioritized(capacity=8, **fields).build(context_of())
    for step in range(len(errors)):
        add(buffer, [[float(step)]])
    batch = buffer.ring.batch(torch.arange(len(errors)))
    buffer.take_errors(batch._replace(weight=batch.weight * weight), torch.tensor(errors))
    return buffer


@pytest.mark.parametrize(
    ("errors", "alpha", "shares"),
    [([1.0, 1.0], 1, [0.5, 0.5]), ([1.0, 9.0, 36.0], 0.5, [0.1, 0.3, 0.6]), ([0.0, 50.0], 0, [0.5, 0.5])],
)
def test_steps_are_drawn_in_proportion_to_priority_to_the_power_alpha(errors, alpha, shares):
    counts = Counter(buffer_with(errors, alpha=alpha).sample(1000).obs[:, 0].tolist())
    assert {step: count / 1000 for step, count in counts.items()} == pytest.approx(
        dict(enumerate(shares)), abs=0.002
    )


def test_a_new_step_gets_the_largest_priority_to_the_power_alpha():
    buffer = buffer_with([16.0, 1.0], alpha=0.5)
    add(buffer, [[2.0]])
    assert buffer.tree.leaves[:4].tolist() == pytest.approx([4, 1, 4, 0])


def test_a_priority_is_the_error_plus_epsilon_whatever_the_weight():
    assert buffer_with([2.0], weight=0.1, alpha=1, epsilon=0.25).tree.leaves[0] == 2.25


def test_an_error_that_is_not_finite_leaves_the_priorities_usable():
    assert buffer_with([math.nan, math.inf, 4.0]).tree.leaves[:3].tolist() == pytest.approx([1, 1, 2])


@pytest.mark.parametrize("beta", [0, 0.4, 1])
def test_weights_are_the_papers_over_the_largest_in_the_batch(beta):
    errors = [1.0, 2.0, 5.0]
    batch = buffer_with(errors, alpha=1, beta=beta).sample(16)
    weights = [(len(errors) * errors[slot] / sum(errors)) ** -beta for slot in batch.slots]
    assert batch.weight.tolist() == pytest.approx([weight / max(weights) for weight in weights], rel=1e-5)


def test_beta_follows_its_schedule_and_may_not_pass_one():
    context = context_of()
    context.clock.steps = 50
    buffer = Prioritized(capacity=8, alpha=1, beta={"start": 0, "duration": 100}).build(context)
    add(buffer, [[0.0]])
    buffer.take_errors(buffer.sample(1), torch.tensor([0.25]))
    add(buffer, [[1.0]])
    assert buffer.sample(10).weight.min().item() == pytest.approx(0.25**0.5, rel=1e-5)
    with pytest.raises(ValidationError, match="at most 1"):
        rlkit.AgentSpec(buffer=Prioritized(beta=1.5))


@quick
@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=1, max_size=12))
def test_exactly_the_slots_that_hold_a_record_have_a_priority(lives):
    buffer = Prioritized(capacity=9).build(context_of(n_envs=3))
    slots = torch.arange(buffer.ring.n_slots)
    for live in lives:
        add(buffer, torch.zeros(3, 1), live)
        assert buffer.tree.leaves[slots].tolist() == buffer.ring.batch(slots).weight.tolist()


def test_a_record_that_left_early_has_no_weight_and_then_no_priority():
    # Episodes of one step need two frames each, so the ring runs out of frames before it does of slots.
    n_envs, pictures = 512, gymnasium.spaces.Box(0, 255, (8, 8, 1), np.uint8)
    buffer = Prioritized(capacity=30 * n_envs).build(context_of(pictures, n_envs))
    for step in range(30):
        add(buffer, torch.full((n_envs, 8, 8, 1), 2 * step, dtype=torch.uint8))
    batch = buffer.sample(64)
    held = buffer.ring.batch(batch.slots).weight
    assert set(held.tolist()) == {0, 1}
    assert torch.equal(batch.weight, held)
    buffer.take_errors(batch, torch.ones(64))
    assert torch.equal(buffer.tree.leaves[batch.slots] > 0, held > 0)


def test_a_checkpoint_holds_only_the_priorities_in_use(tmp_path):
    spec = rlkit.AgentSpec(buffer=Prioritized(capacity=1_000_000))
    rlkit.Agent("CartPole-v1", spec, seed=0, backend="eager").learn(20).save(tmp_path / "agent.rlkit")
    assert (tmp_path / "agent.rlkit").stat().st_size < 200_000
