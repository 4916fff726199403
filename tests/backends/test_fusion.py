"""Whatever is fused, reordered or dropped, a step does what its operations do one after another."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backends.harness import assert_matches_eager, compiled

VIEWS = [
    lambda x: x,
    lambda x: x,
    lambda x: x.t(),
    lambda x: x[:1].expand_as(x),
    lambda x: x[:, -1:].expand_as(x),
    lambda x: x.flip(0),
    lambda x: x.roll(1, 1),
    lambda x: x.t().reshape(-1).view(x.shape),
]
# On small whole numbers every one of these is exact, so any difference is a fault.
PURE = [
    lambda a, b: a + b,
    lambda a, b: a.clone(),
    lambda a, b: a * b % 7,
    lambda a, b: torch.where(a > b, a - 1, b),
    lambda a, b: a @ b % 5,
    lambda a, b: a.sum(0) % 5 - b,
    lambda a, b: a.amax(1, keepdim=True) + b,
    lambda a, b: a.sum() % 3 + b,
    lambda a, b: a.cumsum(1) % 9,
    lambda a, b: a[b[0].long() % len(a)],
    lambda a, b: a.gather(1, b.long() % len(a)),
    lambda a, b: torch.cat([a[1:], b[:1]]),
    lambda a, b: torch.zeros_like(a, memory_format=torch.contiguous_format),
    lambda a, b: torch.eye(len(a)),
]
WRITES = [
    lambda x, a: x.copy_(a),
    lambda x, a: x.add_(a),
    lambda x, a: x.t().sub_(a),
    lambda x, a: x[1:].copy_(a[:-1]),
    lambda x, a: x[:, 0].add_(a[-1]),
    lambda x, a: x[0].fill_(2),
    lambda x, a: x.neg_(),
    lambda x, a: x.index_add_(0, a[0].long() % len(a), a % 3),
    lambda x, a: x.index_put_((a[0, :1].long() % len(a),), a[-1]),
    lambda x, a: x.scatter_(1, a.long() % len(a), a),
]
recent = st.integers(1, 6)
instructions = st.tuples(st.sampled_from(PURE + WRITES), recent, recent, *[st.sampled_from(VIEWS)] * 2)


@settings(max_examples=settings().max_examples * 6)
@given(
    st.lists(instructions, min_size=3, max_size=14), st.sampled_from([2, 3, 8, 16, 19]), st.integers(0, 99)
)
def test_random_programs_over_overlapping_tensors_match_eager(program, size, seed):
    def step(flat):
        starts = (0, size, 2 * size * size)
        values = [flat[start : start + size * size].view(size, size) for start in starts]
        for operation, first, second, view_first, view_second in program:
            a, b = values[-first % len(values)], view_second(values[-second % len(values)])
            if operation in WRITES:
                operation(a, b.clone())
            else:
                values.append(operation(view_first(a), b).contiguous())
        return values[-2:]

    flat = torch.randint(-4, 5, [3 * size * size], generator=torch.Generator().manual_seed(seed)).float()
    assert_matches_eager(step, flat, tolerance=0, runs=2)


def test_separate_tensors_over_one_array_see_each_others_writes():
    array = np.arange(40, dtype=np.float32)
    whole, tail, out = torch.from_numpy(array), torch.from_numpy(array[1:]), torch.zeros(39)

    def step():
        before = tail * 2
        whole.add_(100)
        out.copy_(before + tail)
        tail.copy_(whole[:-1] + 1)

    compiled(step).run()
    assert out.tolist() == [3 * i + 100 for i in range(1, 40)]
    assert array.tolist() == [100, *range(101, 140)]


@pytest.mark.parametrize("width", [1, 3, 16, 40])
def test_the_last_write_to_a_repeated_index_wins(width):
    index, table = torch.arange(50) % 3, torch.zeros(3, width)
    values = torch.arange(50.0)[:, None].expand(50, width).clone()
    compiled(lambda: table.index_put_((index,), values)).run()
    assert table.tolist() == [[value] * width for value in (48, 49, 47)]


@pytest.mark.parametrize("index", [lambda i: i.expand(40), lambda i: torch.zeros(40, dtype=torch.int64)])
def test_adding_at_one_index_many_times_counts_each(index):
    assert_matches_eager(
        lambda x, i, v: x.index_add_(0, index(i), v), torch.zeros(3), torch.tensor([1]), torch.ones(40)
    )


def test_a_long_python_loop_shares_its_code():
    def returns(rewards, values):
        rows = [values[-1]]
        for reward, value in zip(rewards, values, strict=True):
            rows.append(reward + 0.9 * torch.lerp(value, rows[-1], 0.7))
        return torch.stack(rows)

    rewards, values = torch.rand(2, 128, 8, generator=torch.Generator().manual_seed(0))
    assert_matches_eager(returns, rewards, values)
    out = torch.zeros(129, 8)
    assert compiled(lambda: out.copy_(returns(rewards, values))).program.source.count("define") < 10
