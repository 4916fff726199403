import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlkit import parts
from tests.parts.records import vector_context

levels, times = st.floats(0, 10), st.integers(0, 10**12)


@given(levels, levels, st.integers(1, 10**9), times, times)
def test_a_linear_schedule_moves_one_way_within_its_bounds(start, end, duration, time, later):
    schedule = parts.Linear(start=start, end=end, duration=duration)
    now, then = schedule.level(time % (2 * duration)), schedule.level(time % (2 * duration) + later)
    assert min(start, end) <= now <= max(start, end)
    assert abs(then - end) <= abs(now - end)
    assert (schedule.level(0), schedule.level(duration)) == (start, end)


@given(levels, levels, st.floats(0.01, 1), st.integers(0, 300))
def test_an_exponential_schedule_is_repeated_multiplication_down_to_its_floor(first, second, decay, time):
    end, start = sorted((first, second))
    expected = start
    for _ in range(time):
        expected = max(end, expected * decay)
    schedule = parts.Exponential(start=start, end=end, decay=decay)
    assert schedule.level(time) == pytest.approx(expected)
    assert end <= schedule.level(10**12) <= schedule.level(time) <= start


@pytest.mark.parametrize(
    ("spec", "theirs"),
    [
        (parts.Adam(), torch.optim.Adam),
        (parts.Adam(betas=(0.5, 0.9), eps=1e-2, weight_decay=0.1), torch.optim.Adam),
        (parts.AdamW(weight_decay=0.3), torch.optim.AdamW),
        (parts.RmsProp(), torch.optim.RMSprop),
        (
            parts.RmsProp(alpha=0.9, eps=0.01, centered=True, momentum=0.5, weight_decay=0.1),
            torch.optim.RMSprop,
        ),
        (parts.Sgd(), torch.optim.SGD),
        (parts.Sgd(momentum=0.9, weight_decay=0.1), torch.optim.SGD),
    ],
)
@given(seed=st.integers(0, 2**32), rates=st.lists(st.sampled_from([0, 1e-3, 0.1]), min_size=1, max_size=8))
def test_an_optimizer_equals_torchs(spec, theirs, seed, rates):
    generator = torch.Generator().manual_seed(seed)
    weights = torch.randn(7, generator=generator)
    parameter = torch.nn.Parameter(weights.clone())
    ours, reference = (
        spec.build(vector_context(), weights),
        theirs([parameter], **spec.model_dump(exclude={"kind"})),
    )
    for rate in rates:
        parameter.grad = torch.randn(7, generator=generator) * (torch.arange(7) > 0)
        reference.param_groups[0]["lr"] = rate
        ours.step(parameter.grad.clone(), torch.tensor(rate))
        reference.step()
    torch.testing.assert_close(weights, parameter.detach())
