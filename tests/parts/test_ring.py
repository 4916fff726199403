from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from scipy.stats import chisquare

from rlkit import parts
from rlkit.core.errors import TooLargeError
from tests.parts.records import backed_up, transition, vector_context

GAMMA = 0.5
OUTCOMES = ["go", "go", "go", "terminated", "truncated", "abandoned", "idle"]


class BufferAgainstLists(RuleBasedStateMachine):
    """Every record has its own number as its observation, so a sampled row says which record it is."""

    @initialize(n_envs=st.integers(1, 3), length=st.integers(1, 6), n_steps=st.integers(1, 4))
    def build(self, n_envs, length, n_steps):
        context = vector_context(
            masked=True, gamma=GAMMA, n_steps=n_steps, n_envs=n_envs, needs_next_action=True
        )
        self.buffer = parts.Uniform(capacity=length * n_envs).build(context)
        self.length, self.n_steps, self.count = length, n_steps, 0
        self.lists, self.starting = [[] for _ in range(n_envs)], [True] * n_envs

    @rule(outcomes=st.lists(st.sampled_from(OUTCOMES), min_size=3, max_size=3))
    def add(self, outcomes):
        outcomes = outcomes[: len(self.lists)]
        numbers = torch.arange(len(outcomes)) + self.count
        self.count += len(outcomes)
        self.buffer.add(
            transition(
                numbers[:, None].float(),
                numbers[:, None] + 0.5,
                reward=numbers + 1,
                first=self.starting,
                terminated=[outcome == "terminated" for outcome in outcomes],
                truncated=[outcome == "truncated" for outcome in outcomes],
                live=[outcome != "idle" for outcome in outcomes],
                action=numbers % 2,
                next_action=numbers // 2 % 2,
                mask=numbers[:, None] % 3 != torch.arange(2),
                next_mask=numbers[:, None] % 5 != torch.arange(2),
            )
        )
        for env, outcome in enumerate(outcomes):
            if outcome != "idle":
                self.lists[env] = [*self.lists[env], (int(numbers[env]), outcome)][-self.length :]
                self.starting[env] = outcome != "go"

    def windows(self):
        for records in self.lists:
            for start, (number, _) in enumerate(records):
                reward, discount = 0.0, 1.0
                for last, outcome in records[start : start + self.n_steps]:
                    reward, discount = reward + discount * (last + 1), discount * GAMMA
                    if outcome != "go":
                        break
                masks = [number % 3 != 0, number % 3 != 1], [last % 5 != 0, last % 5 != 1]
                discount *= outcome != "terminated"
                yield number, (number % 2, reward, discount, [last + 0.5], last // 2 % 2, *masks, 1)

    @precondition(lambda self: any(self.lists))
    @rule()
    def sample(self):
        expected, batch = dict(self.windows()), self.buffer.sample(600)
        fields = ("action", "reward", "discount", "next_obs", "next_action", "mask", "next_mask", "weight")
        rows = zip(*(getattr(batch, field).tolist() for field in fields), strict=True)
        numbers = batch.obs[:, 0].long().tolist()
        assert list(rows) == [expected[number] for number in numbers]
        counts = Counter(numbers)
        assert len(expected) == 1 or chisquare([counts[number] for number in expected]).pvalue > 1e-7


TestBufferAgainstLists = BufferAgainstLists.TestCase
TestBufferAgainstLists.settings = settings(stateful_step_count=30)


def ring_of(steps, capacity=10, **facts):
    """A ring that has seen `steps`, and the batch of all its records, oldest first."""
    ring = parts.Ring(vector_context(**facts), capacity)
    for time, step in enumerate(steps):
        ring.add(transition([[float(time)]], [[time + 0.5]], **step))
    return ring.batch(ring.recent(torch.arange(int(ring.sizes)).flip(0), torch.tensor(0)))


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_truncation_bootstraps_and_termination_does_not(terminated, truncated, expected):
    batch = ring_of([{"reward": 1, "terminated": terminated, "truncated": truncated}], gamma=0.9)
    step = {"reward": batch.reward.item(), "discount": batch.discount.item()}
    assert backed_up(parts.Vanilla(), None, online=[10, 0], target=[10, 0], **step) == pytest.approx(expected)


def test_a_window_stops_at_a_truncation():
    steps = [{"reward": 1}, {"reward": 1, "truncated": True}, {"reward": 100, "first": True}]
    batch = ring_of(steps, gamma=0.5, n_steps=3)
    assert (batch.reward[0], batch.discount[0]) == (1.5, 0.25)


def test_a_window_stops_at_the_write_head():
    batch = ring_of([{"reward": 10**time} for time in range(6)], capacity=4, gamma=1.0, n_steps=3)
    assert batch.reward.tolist() == [11_100, 111_000, 110_000, 100_000]


def image_context(shape, stack_axis, as_frames=True, **facts):
    axes = tuple(axis for axis in range(len(shape)) if axis != stack_axis)[-2:] if as_frames else None
    leaf = parts.Leaf(shape, "uint8", np.array(0), np.array(255), image_axes=axes, stack_axis=stack_axis)
    return parts.Context(parts.Layout({"": leaf}, 2), **facts)


def stacked_steps(rng, n_envs, depth, axis, padding, end_rate):
    """Endless transitions of envs that stack their latest frames, with one padding at an episode's start."""

    def frames(count):
        return rng.integers(0, 256, (count, 2, 3), dtype=np.uint8)

    def start():
        stack = frames(1).repeat(depth, 0)
        stack[:-1] *= padding != "zeros"
        return stack

    def shown(stacks):
        return np.stack(stacks)[:, 0] if axis is None else np.moveaxis(np.stack(stacks), 1, axis + 1)

    def advance(stack):
        return frames(depth) if padding == "none" else np.concatenate([stack[1:], frames(1)])

    stacks, first, live = [start() for _ in range(n_envs)], np.ones(n_envs, bool), np.ones(n_envs, bool)
    while True:
        later = [advance(stack) if moves else start() for stack, moves in zip(stacks, live, strict=True)]
        ended = live & (rng.random(n_envs) < end_rate)
        yield transition(shown(stacks), shown(later), rng.random(n_envs), first, truncated=ended, live=live)
        # An ended env resets at once, or spends its next step on that.
        at_once = ended & (rng.random(n_envs) < 0.5)
        first, live = at_once | ~live, at_once | ~ended
        stacks = [start() if fresh else stack for fresh, stack in zip(at_once, later, strict=True)]


def compare_with_plain_storage(steps, count, shape, axis, capacity, **facts):
    """Asserts that every record still held reads as it does from plain storage; returns the share held."""
    once, plain = (
        parts.Ring(image_context(shape, axis, frames, **facts), capacity) for frames in (True, False)
    )
    for _, step in zip(range(count), steps, strict=False):
        once.add(step)
        plain.add(step)
    slots = torch.arange(plain.n_slots)
    ours, theirs = once.batch(slots), plain.batch(slots)
    held = ours.weight > 0
    for mine, expected in zip(ours, theirs, strict=True):
        assert mine is None or torch.equal(mine[held], expected[held])
    return (held.sum() + 1) / (theirs.weight.sum() + 1)


@given(
    seed=st.integers(0, 2**32),
    n_envs=st.integers(1, 3),
    depth=st.integers(1, 4),
    axis=st.sampled_from([None, 0, 2]),
    padding=st.sampled_from(["zeros", "repeat", "none"]),
    end_rate=st.sampled_from([0, 0.2, 1]),
    capacity=st.integers(1, 20),
    n_steps=st.integers(1, 3),
    count=st.integers(1, 60),
)
def test_frames_stored_once_give_the_batches_of_plain_storage(
    seed, n_envs, depth, axis, padding, end_rate, capacity, n_steps, count
):
    depth = 1 if axis is None else depth
    shape = {None: (2, 3), 0: (depth, 2, 3), 2: (2, 3, depth)}[axis]
    steps = stacked_steps(np.random.default_rng(seed), n_envs, depth, axis, padding, end_rate)
    assert (
        compare_with_plain_storage(steps, count, shape, axis, capacity, n_envs=n_envs, n_steps=n_steps) == 1
    )


def test_very_short_episodes_cost_old_records_but_never_give_wrong_frames():
    steps = stacked_steps(np.random.default_rng(0), 128, 4, 0, "zeros", end_rate=0.5)
    assert 0.3 < compare_with_plain_storage(steps, 150, (4, 2, 3), 0, 128 * 60, n_envs=128, n_steps=2) < 0.9


@pytest.mark.parametrize("n_envs", [1, 64])
def test_a_million_atari_transitions_take_at_most_seven_and_a_half_gigabytes(n_envs, monkeypatch):
    context = image_context((4, 84, 84), 0, n_envs=n_envs, device=torch.device("meta"))
    monkeypatch.setattr(context.ledger.memory, "reserve", lambda *_: None)
    parts.Ring(context, 1_000_000)
    assert 7.0e9 < sum(kept.tensor.nbytes for kept in context.ledger.state.values()) <= 7.5e9


def test_a_replay_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(TooLargeError, match=r"1,000,000,000,000 steps needs 2\.20e\+4 GB.*buffer\.capacity"):
        parts.Ring(vector_context(), 10**12)
