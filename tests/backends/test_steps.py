"""The promises of the backend interface."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from rlkit.backends import check_traceable, get_backend
from rlkit.core.errors import CompileError, RlkitError, UnsupportedOperationError
from rlkit.core.random import Stream
from tests.backends.harness import compiled

CHECKS = {"numba": compiled, "dry run": check_traceable}


@pytest.fixture(params=CHECKS)
def check(request):
    return CHECKS[request.param]


def test_compiling_changes_no_tensor_and_no_stream(check):
    x, stream = torch.ones(5), Stream(3)
    step = check(lambda: x.mul_(2).add_(torch.rand(5))[1:].zero_(), stream)
    if step:
        step.prepare()
    assert (x.tolist(), stream.state.item()) == ([1] * 5, 3)


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (lambda x: x.sum().item(), "item"),
        (lambda x: x.tolist(), "tolist"),
        (lambda x: x.numpy(), "numpy"),
        (lambda x: np.asarray(x), "__array__"),
        (lambda x: 1 if x[0] > 0 else 2, "__bool__"),
        (lambda x: x[x.argmax()], "_local_scalar_dense"),
        (lambda x: torch.equal(x, x + 1), "equal"),
        (lambda x: x[x > 0], "index|nonzero"),
        (lambda x: x.nonzero(), "nonzero"),
        (lambda x: F.one_hot(x.long()), "one_hot"),
    ],
)
def test_a_step_that_needs_values_is_refused_by_name(check, fault, named):
    x = torch.ones(3)
    with pytest.raises(CompileError, match=named):
        check(lambda: fault(x), Stream(0))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.random(),
        lambda rng: torch.tensor(rng.random(3).tolist()),
        lambda rng: torch.from_numpy(rng.random(3, dtype=np.float32)),
    ],
)
def test_a_step_that_depends_on_python_state_is_refused(check, draw):
    x, rng = torch.ones(3), np.random.default_rng(0)
    with pytest.raises(CompileError, match="differs from one call to the next"):
        check(lambda: x.add_(draw(rng)), Stream(0))


def test_a_step_that_keeps_a_result_is_refused_and_leaves_it_usable():
    x, kept = torch.arange(3.0), {}

    def step():
        if not kept:
            kept["double"] = x * 2
        x.add_(kept["double"])

    with pytest.raises(CompileError, match="keeps a tensor"):
        compiled(step)
    assert (x.tolist(), kept["double"].tolist()) == ([0, 1, 2], [0, 2, 4])


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: x.to("meta"), "meta"),
        (lambda x: x.clone().resize_(3), "resize_"),
        (lambda x: torch.neg(x, out=torch.empty(0)), "resizes"),
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: torch.bitwise_and(x, x), "bitwise"),
        (lambda x: x @ x[:5], "shapes"),
    ],
)
def test_what_can_be_neither_lowered_nor_left_to_torch_is_refused_by_name(function, named):
    x = torch.zeros(9, 9)
    with pytest.raises(CompileError, match=named):
        compiled(lambda: function(x))


def test_a_second_derivative_that_cannot_be_lowered_is_unsupported_and_not_faulty():
    x = torch.ones(3, requires_grad=True)

    def penalize():
        (slope,) = torch.autograd.grad(x.abs().square().sum(), x, create_graph=True)
        torch.autograd.grad(slope.square().sum(), x)

    with pytest.raises(UnsupportedOperationError):
        compiled(penalize)


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize(
    ("use", "bad"),
    [
        (lambda x, i: x[:1].copy_(x[i].sum()), 5),
        (lambda x, i: x[:1].copy_(x[i].sum()), -6),
        (lambda x, i: x[:1].copy_(x.gather(0, i).sum()), -1),
        (lambda x, i: x.index_put_((i,), x[0] + 1), 2**40),
        (lambda x, i: x.scatter_add_(0, i, i.float()), 5),
        (lambda x, i: x.add_(F.one_hot(i, 5).sum(0)), 5),
        (lambda x, i: x.add_((7 // (i - 3)).sum()), 3),
        (lambda x, i: x.index_fill_(0, (i / (i - 3) * 0).long() + 5 * (i == 3), 1), 3),
    ],
)
def test_a_bad_index_raises_before_anything_is_written(use, bad, size):
    memory, index = torch.zeros(15), torch.zeros(size, dtype=torch.int64)
    step = compiled(lambda: use(memory[5:10], index))
    index[0] = bad
    with pytest.raises(IndexError, match="out of range") as raised:
        step.run()
    assert isinstance(raised.value, RlkitError)
    assert not memory.any()
    index[0] = 0
    step.run()


DRAWS = {
    "rand": lambda x: torch.rand(x.shape) + torch.rand_like(x) + torch.empty_like(x).uniform_(-1, 2),
    "randn": lambda x: (
        torch.randn(x.shape) + torch.randn_like(x) + x.clone().normal_(1, 2) + torch.normal(x, 2)
    ),
    "randint": lambda x: torch.randint(9, x.shape) + torch.randint_like(x, 3, 7),
    "bernoulli": lambda x: torch.bernoulli(x) + x.clone().bernoulli_(0.3),
    "dropout": lambda x: F.dropout(x, 0.3) + torch.native_dropout(x, 0.3, True)[0],
    "inference": torch.inference_mode()(lambda x: F.dropout(x, 0.3)),
    "randperm": lambda x: torch.randperm(len(x)),
    "multinomial": lambda x: torch.multinomial(x, len(x)) + torch.multinomial(x, len(x), replacement=True),
    "gumbel": lambda x: F.gumbel_softmax(x, dim=0) + x.clone().cauchy_().atan(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_torchs_random_operations_draw_from_the_stream_on_every_backend(name):
    def two_draws(backend, seed):
        x, out = torch.full([50], 0.5), torch.zeros(2, 50)
        step = get_backend(backend).compile(
            lambda: out.copy_(torch.stack([out[1], DRAWS[name](x)])), Stream(seed)
        )
        step.run()
        step.run()
        return out

    global_state = torch.get_rng_state()
    eager = two_draws("eager", 1)
    torch.testing.assert_close(two_draws("numba", 1), eager)
    assert not torch.equal(*eager)
    assert not torch.equal(two_draws("eager", 2), eager)
    assert torch.equal(torch.get_rng_state(), global_state)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: x.uniform_(-1, 2), 0.5, 0.75**0.5),
        (lambda x: x.normal_(1, 2), 1, 2),
        (lambda x: x.exponential_(2), 0.5, 0.5),
        (lambda x: x.copy_(torch.randint(3, 7, x.shape)), 4.5, 1.25**0.5),
        (lambda x: x.copy_(F.dropout(x + 1, 0.2)), 1, 0.5),
        (lambda x: x.copy_(torch.poisson(x + 4)), 4, 2),
    ],
)
def test_draws_have_their_distribution_and_leave_the_global_generator_alone(draw, mean, deviation):
    x, global_state = torch.zeros(40_000), torch.get_rng_state()
    get_backend("eager").compile(lambda: draw(x), Stream(0)).run()
    assert (x.mean().item(), x.std().item()) == pytest.approx((mean, deviation), abs=0.04)
    assert torch.equal(torch.get_rng_state(), global_state)


def test_eager_draws_from_the_stream_on_a_branch_that_is_taken_late():
    x, global_state = torch.zeros(()), torch.get_rng_state()
    step = get_backend("eager").compile(lambda: x.add_(torch.rand(()) if x >= 2 else 1), Stream(0))
    for _ in range(3):
        step.run()
    assert 2 < x < 3
    assert torch.equal(torch.get_rng_state(), global_state)


def test_a_stream_gives_exactly_eagers_bits():
    def draws(backend):
        stream, out = Stream(2**62 + 5), torch.zeros(3, 37, dtype=torch.float64)

        def step():
            rows = stream.uniform(37), stream.uniform(37, dtype=torch.float64), stream.integers(10**9, 37)
            out.copy_(torch.stack(rows))

        run = get_backend(backend).compile(step, stream).run
        for _ in range(3):
            run()
        return out.tolist(), stream.state.item()

    assert draws("numba") == draws("eager")


def test_floats_and_seeds_are_not_part_of_the_source():
    def source(gamma, rate, seed):
        x, stream = torch.ones(9), Stream(seed)
        return compiled(lambda: x.add_(gamma * x + stream.uniform(9) * 0.5, alpha=rate)).program.source

    assert source(0.99, 1e-3, 0) == source(0.5, 0.5, 1) == source(1.0, 1.0, 2) == source(0.0, 0.0, 3)


def test_denormals_are_flushed_inside_a_step_only():
    x = torch.full([4], 1e-30)
    compiled(lambda: x.mul_(1e-10)).run()
    assert not x.any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_a_step_on_one_row_of_a_table_never_touches_the_rest():
    # Any pass over this table would take hours: its 2 ** 40 rows all share one.
    table, row, out = torch.ones(4).expand(2**40, 4), torch.tensor([2**39]), torch.zeros(1, 4)
    compiled(lambda: out.copy_(table[row] * 2)).run()
    assert out.tolist() == [[2] * 4]


def test_a_step_outlives_its_closure():
    out = torch.zeros(1000)
    run = (lambda x: compiled(lambda: out.copy_(x + torch.arange(1000))))(torch.ones(1000)).run
    run()
    litter = [torch.full([1000], 7.0) for _ in range(100)]
    run()
    assert out.tolist() == list(range(1, 1001)) != litter[0].tolist()


def test_a_custom_autograd_function_is_traced_through():
    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, grad: -grad)

    x, out = nn.Parameter(torch.arange(3.0)), torch.zeros(3)
    compiled(lambda: out.copy_(*torch.autograd.grad(Reverse.apply(x).square().sum(), x))).run()
    assert out.tolist() == [0, -2, -4]


def test_compiling_an_update_imports_nothing_slow():
    script = (
        "import sys; from tests.backends.updates import Learner;"
        "Learner('numba').step.run(); print({'sympy', 'torch._dynamo', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
