import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings

from rlkit.backends.native.lowering import RULES
from rlkit.core.errors import UnsupportedOperationError
from tests.backends.cases import CASES
from tests.backends.harness import Maker, assert_matches_eager, compiled, makers, with_gradients


def test_every_lowered_operation_has_a_case():
    assert set(RULES) == set(CASES)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings().max_examples // 6)
@given(maker=makers)
def test_operation_matches_eager(name, maker):
    calls, declined, rule = [], [], RULES[name]

    def watched(*args, **kwargs):
        calls.append(name)
        try:
            return rule(*args, **kwargs)
        except UnsupportedOperationError:  # It leaves this size or option to torch.
            declined.append(name)
            raise

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RULES, name, watched)
        called = assert_matches_eager(*CASES[name](maker), tolerance=2e-4, in_torch=None)
    assert calls
    assert declined or not called


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "sigmoid"])
def test_float32_approximations_are_within_a_few_roundings(name):
    magnitudes = torch.cat([torch.logspace(-30, 4, 20_000), torch.linspace(0, 90, 20_000)])
    x, function = torch.cat([magnitudes, -magnitudes]), getattr(torch, name)
    result = torch.zeros_like(x)
    compiled(lambda: result.copy_(function(x))).run()
    floor = 1e-11 if name in ("sin", "cos") else 1e-37
    torch.testing.assert_close(result, function(x.double()).float(), rtol=6e-7, atol=floor, equal_nan=True)


COMPOSED = {
    "stack": lambda x: torch.stack([x, 2 * x], 1),
    "pad": lambda x: F.pad(x, (1, 2, -1, 1), value=0.5),
    "pad_replicate": lambda x: F.pad(x.detach(), (1, 2), mode="replicate") * x[0, 0],
    "repeat": lambda x: x.repeat(2, 3),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
    "slices": lambda x: x[1:, ::2].sum() + x[2] * x.diagonal().sum(),
    "chunks": lambda x: math.prod(x.chunk(2, 1)) + sum(x.unbind(1))[:, None],
    "unfold": lambda x: x.unfold(1, 3, 1),
    "batch_norm": lambda x: F.batch_norm(x, None, None, x[0], x[1], training=True),
    "group_norm": lambda x: F.group_norm(x, 2),
    "rms_norm": lambda x: F.rms_norm(x, [8]),
    "normalize": F.normalize,
    "mish": F.mish,
    "selu": F.selu,
    "prelu": lambda x: F.prelu(x, x[0]),
    "glu": F.glu,
    "hardswish": F.hardswish,
    "logsigmoid": F.logsigmoid,
    "logaddexp": lambda x: torch.logaddexp(x, x[0]),
    "cross_entropy": lambda x: F.cross_entropy(x, x.argmin(1)),
    "binary_cross_entropy": lambda x: F.binary_cross_entropy_with_logits(x, x.detach().sigmoid().flip(0)),
    "kl_div": lambda x: F.kl_div(x.log_softmax(1), x.flip(0).softmax(1), reduction="sum"),
    "one_hot": lambda x: F.one_hot(x.argmax(1), 8) * x,
    "einsum": lambda x: torch.einsum("ab,cb,ad->cd", x, x, x) / 20,
    "attention": lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None]),
    "gru_cell": lambda x: torch.gru_cell(x, x, x.repeat(4, 1) / 8, x.repeat(4, 1) / 9),
    "sorted": lambda x: x.sort(1).values + x.topk(2, 0).values.sum() + x.median(),
    "extremes": lambda x: x.max(1).values + x.amin(1) + x.max() + x.maximum(x[0]).sum(1),
    "moments": lambda x: x.std(0) + x.var() + x.norm(dim=0) + x.logsumexp(0),
    "cumulative": lambda x: x.cumsum(1) + x.sigmoid().cumprod(0),
    "product": lambda x: x.prod(0),
    "take_along_dim": lambda x: x.take_along_dim(x.argsort(1), 1),
    "advanced_index": lambda x: x[torch.arange(6), x.argmax(1)],
    "masked_assignment": lambda x: x.clone().index_put_((x > 0,), torch.tensor(0.5)),
    "max_pool": lambda x: F.max_pool2d(x[None, None], 2),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x[None, None], 1),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_operation_made_of_others_matches_eager_with_its_gradient(name):
    x = Maker(0).tensor(torch.float32, [6, 8])
    assert_matches_eager(with_gradients(COMPOSED[name]), x, tolerance=1e-4)


def test_a_product_over_many_rows_matches_eager():
    maker = Maker(0)
    a, b = (maker.tensor(torch.float64, [1500, width]).contiguous() for width in (70, 35))
    assert_matches_eager(lambda a, b: a.t() @ b, a, b)


def test_batch_norm_updates_its_running_statistics():
    maker = Maker(0)
    x, mean, variance = maker.tensor(torch.float32, [9, 5]), torch.zeros(5), torch.ones(5)
    assert_matches_eager(lambda *args: F.batch_norm(*args, training=True), x, mean, variance, runs=2)
    assert_matches_eager(F.batch_norm, x, mean, variance)


@pytest.mark.parametrize("shape", [[], [0], [0, 3], [1, 1]])
def test_scalars_and_empty_tensors_match_eager(shape):
    def many(x):
        return x.exp(), x.sum(), x.sum(0), x.mean(), x.cumsum(0), x.softmax(0), x.sort(), x.any(), x.mul_(2)

    assert_matches_eager(many, torch.randn(shape, generator=torch.Generator().manual_seed(0)))


def test_dividing_the_least_integer_by_minus_one_wraps():
    x, divisor, out = (
        torch.tensor([-(2**63), 7]),
        torch.tensor([-1, -1]),
        torch.zeros(2, 2, dtype=torch.int64),
    )
    compiled(lambda: out.copy_(torch.stack([x // divisor, x % divisor]))).run()
    assert out.tolist() == [[-(2**63), -7], [0, 0]]


def test_any_and_all_over_an_empty_list_of_axes_reduce_nothing():
    assert_matches_eager(lambda x: (x.any(dim=()), x.all(dim=(), keepdim=True)), torch.eye(3))
