import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlkit.parts import Stream
from tests.parts.records import vector_context


def splitmix64(state):
    while True:
        bits = state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        yield bits ^ bits >> 31


@given(st.integers(0, 2**63 - 1), st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_a_stream_is_splitmix64_however_it_is_drawn(seed, sizes):
    stream, reference = Stream(seed), splitmix64(seed)
    drawn = [value for size in sizes for value in stream.uniform(size, dtype=torch.float64).tolist()]
    assert drawn == [((next(reference) >> 12) + 0.5) / 2**52 for _ in drawn]


def test_draws_follow_their_distributions():
    stream = Stream(0)
    assert stats.kstest(stream.normal(20_000), "norm").pvalue > 1e-3
    counts = stream.choice(torch.tensor([0.0, 1, 0, 3, 0]).expand(20_000, 5)).bincount(minlength=5)
    assert counts[[0, 2, 4]].sum() == 0
    assert stats.chisquare(counts[[1, 3]], [5000, 15_000]).pvalue > 1e-3


def test_adding_a_part_shifts_no_other_stream():
    alone, crowded = vector_context(seed=3), vector_context(seed=3)
    other = crowded.child("other").stream().uniform(4)
    draws = [context.child("mine").stream().uniform(4) for context in (alone, crowded)]
    assert torch.equal(*draws)
    assert not torch.equal(other, draws[0])
