"""An operation with no rule runs in torch, and the rest of the step stays compiled."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlkit.backends import get_backend
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream
from tests.backends.harness import assert_matches_eager, compiled, with_gradients
from tests.backends.stock_layers import LAYERS, training_step


@pytest.mark.parametrize("name", LAYERS)
def test_a_stock_layer_compiles_and_matches_eager(name):
    def after_two_runs(backend):
        step, results = training_step(name)
        built = get_backend(backend).compile(step, Stream(0))
        built.run()
        built.run()
        return results

    torch.testing.assert_close(after_two_runs("numba"), after_two_runs("eager"), rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("name", ["LSTM", "GRU", "encoder", "causal encoders", "decoder"])
def test_short_sequences_need_no_call_of_torch(name):
    assert compiled(training_step(name)[0]).program.called == []


@torch.library.custom_op("rlkit_tests::count_up", mutates_args=("x",))
def count_up(x: torch.Tensor) -> None:
    x.numpy()[...] += 1


@torch.library.custom_op("rlkit_tests::positives", mutates_args=())
def positives(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


@torch.library.custom_op("rlkit_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(2 * x.numpy())


doubled.register_fake(torch.empty_like)

OPERATIONS = {
    "scale": lambda x: x * 2 - 1,
    "transpose": lambda x: x.t(),
    "product": lambda x: (x @ x) % 5,
    "write a row": lambda x: x[0].copy_(x[1] + 1).expand(4, 4).clone(),
    "constant": lambda x: torch.ones(4, 4),
    "running maximum": lambda x: x.cummax(1).values,
    "half": lambda x: (x.half() + 1).float(),
    "in place": lambda x: count_up(x) or x,
    "in part": lambda x: count_up(x[:, 1:3]) or x,
    "partly lowered": lambda x: (torch._foreach_add_([x, x.half()], 1), x)[1],
}


@settings(max_examples=settings().max_examples * 3)
@given(st.lists(st.tuples(st.sampled_from(list(OPERATIONS)), st.integers(1, 2)), min_size=3, max_size=8))
def test_random_programs_of_lowered_and_called_operations_match_eager(program):
    def step(x):
        values = [x, x + 1]
        for name, age in program:
            values.append(OPERATIONS[name](values[-age]))
        return values[-2:]

    assert_matches_eager(step, torch.arange(16.0).view(4, 4) % 3, tolerance=0, runs=2, in_torch=None)


def test_only_the_operation_with_no_rule_is_called():
    x = torch.eye(3) * 2
    assert compiled(lambda: x.copy_((x + 1).cummax(0).values * 2)).program.called == ["aten.cummax.default"]
    assert_matches_eager(with_gradients(lambda x: torch.linalg.inv(x + 1) * 2), x, in_torch=True)


def test_a_call_follows_a_storage_that_moves_and_is_blind_to_autocast():
    x, out, trilinear = torch.ones(2, 2), torch.zeros(2, 2), lambda x: torch.bilinear(x, x, x.expand(2, 2, 2))
    step = compiled(lambda: out.copy_(trilinear(x)))
    step.run()
    x.share_memory_().fill_(1.001)
    with torch.autocast("cpu"):
        step.run()
    assert step.program.called
    torch.testing.assert_close(out, trilinear(x))


def test_a_call_that_draws_takes_its_seed_from_the_stream():
    def draws(backend):
        x = torch.full([50], 4.0)
        step = get_backend(backend).compile(lambda: x.add_(torch.poisson(x) + torch.rand(50)), Stream(1))
        step.run()
        step.run()
        return x

    global_state = torch.get_rng_state()
    torch.testing.assert_close(draws("numba"), draws("eager"))
    assert torch.equal(torch.get_rng_state(), global_state)


def test_an_operation_of_ones_own_is_called_only_if_its_shapes_are_known():
    x = torch.ones(3)
    with pytest.raises(CompileError, match=r"rlkit_tests\.positives.*register_fake"):
        compiled(lambda: positives(x))
    assert_matches_eager(doubled, x, in_torch=True)


def test_complex_numbers_and_their_gradients_match_eager():
    def rotated(x, angles):
        return torch.view_as_real(torch.view_as_complex(x) * torch.polar(torch.ones(4), angles))

    x = torch.linspace(-1, 1, 24).view(3, 4, 2)
    assert_matches_eager(with_gradients(lambda x: rotated(x, torch.arange(4.0))), x, in_torch=True)
