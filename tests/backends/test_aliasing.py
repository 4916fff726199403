"""Whether two tensors share memory depends on torch's strides, and a compiled step agrees with it."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from rlkit.backends import get_backend
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream
from tests.backends.harness import assert_matches_eager, compiled, with_gradients

LAST = torch.channels_last


def _kernel(x):
    return torch.arange(2.0 * x.shape[1]).view(2, -1, 1, 1) % 3


def _viewed(x):
    """A view that some strides allow. Others would make it raise."""
    last = x.movedim(1, -1)
    return last.view(-1, 1, 1, x.shape[1]) if last.is_contiguous() else x + 1


# Each gives four axes, and is exact on small whole numbers.
MAKERS = {
    "permute": lambda x: x.permute(0, 3, 1, 2),
    "transpose": lambda x: x.transpose(0, 2),
    "slice": lambda x: x[:, -2:, :, ::2],
    "diagonal": lambda x: x.diagonal(0, 1, 3)[:, None],
    "flatten": lambda x: x.flatten(1)[:, :, None, None],
    "reshape": lambda x: x.reshape(x.shape[0], -1, 1, x.shape[3]),
    "reshape last": lambda x: x.movedim(1, -1).reshape(1, 1, -1, x.shape[1]),
    "view, if it can": _viewed,
    "bits": lambda x: (x.view(torch.int32) | 0).view(torch.float32),
    "as_strided": lambda x: x.as_strided([1, 1, 1, min(3, x.numel())], [1, 1, 1, 1]),
    "contiguous": lambda x: x.contiguous(),
    "contiguous last": lambda x: x.contiguous(memory_format=LAST),
    "clone": lambda x: x.clone(),
    "clone last": lambda x: x.clone(memory_format=LAST),
    "to": lambda x: x.double().to(torch.float32, memory_format=LAST),
    "like": lambda x: torch.ones_like(x),
    "like last": lambda x: torch.zeros_like(x, memory_format=LAST).add_(x),
    "scale": lambda x: x * 2,
    "broadcast": lambda x: x[:1, :, :1].contiguous() + x,
    "where": lambda x: torch.where(x.contiguous() > 0, x, 1.0),
    "flip": lambda x: x.flip(2),
    "roll": lambda x: x.roll(1, 1),
    "cat": lambda x: torch.cat([x, x], 1)[:, :4],
    "pad": lambda x: F.pad(x, (1, 0))[..., :4],
    "index": lambda x: x[:, torch.tensor([0, -1])],
    "index_put": lambda x: x.index_put((torch.tensor([0]),), torch.tensor(3.0)),
    "sum": lambda x: x.sum(2, keepdim=True),
    "max": lambda x: x.max(0, keepdim=True).values,
    "cumsum": lambda x: x.cumsum(1),
    "sort": lambda x: x.sort(2).values,
    "convolution": lambda x: F.conv2d(x, _kernel(x)) % 7,
    "average pool": lambda x: F.avg_pool2d(x, 1),
}
WRITERS = {
    "subtract": lambda x: x.sub_(1),
    "fill a row": lambda x: x[:, 0].fill_(5),
    "out": lambda x: torch.neg(x + 1, out=x),
    "index_add": lambda x: x.index_add_(3, torch.tensor([0]), x[..., :1] + 1),
}
operations = st.sampled_from(list(MAKERS)) | st.sampled_from(["permute", "scale", "flatten", *WRITERS])
shapes = st.sampled_from([(2, 3, 4, 2), (3, 2, 2, 3), (1, 4, 3, 2), (2, 3, 3, 1), (2, 1, 1, 4)])


@settings(max_examples=settings().max_examples * 6)
@given(st.lists(st.tuples(operations, st.integers(1, 2)), min_size=4, max_size=12), shapes)
def test_random_programs_of_views_and_writes_match_eager(program, shape):
    def step(x):
        values = [x, x.permute(0, 3, 1, 2) * 2]
        for name, age in program:
            if name in WRITERS:
                WRITERS[name](values[-age])
            else:
                values.append(MAKERS[name](values[-age]))
        return values

    x = torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(0)).float()
    assert_matches_eager(step, x, tolerance=0, runs=2)


LAYERS = {
    **{name: MAKERS[name] for name in ("scale", "clone", "to", "like", "cat", "pad", "convolution")},
    "max pool": lambda x: F.max_pool2d(x, 2),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, 2),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "group norm": lambda x: F.group_norm(x, 1),
    "softmax": lambda x: x.softmax(1),
    "gradient": lambda x: with_gradients(lambda x: F.conv2d(x, _kernel(x.detach())).relu())(x)[1][0],
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_write_to_a_flattened_image_reaches_the_image_only_if_it_does_in_torch(name):
    def step(x):
        image = LAYERS[name](x.permute(0, 3, 1, 2))
        by_channel, by_pixel = image.flatten(1), image.permute(0, 2, 3, 1).flatten(1)
        by_channel -= 1
        by_pixel *= 3
        return image, by_channel, by_pixel

    x = torch.randn(2, 4, 6, 3, generator=torch.Generator().manual_seed(0))
    assert_matches_eager(step, x, in_torch=None)


def test_a_view_that_torch_refuses_is_refused():
    x = torch.ones(2, 3)
    with pytest.raises(CompileError, match="view size is not compatible"):
        compiled(lambda: (x.t() * 2).view(-1))


@pytest.mark.parametrize("backend", ["eager", "numba"])
def test_noise_like_a_tensor_has_its_strides(backend):
    x, strides = torch.ones(2, 3).t(), set()
    get_backend(backend).compile(lambda: strides.add(torch.randn_like(x).stride()), Stream(0)).run()
    assert strides == {torch.randn_like(x).stride()}


def test_a_refused_step_leaves_what_it_kept_in_torchs_order():
    x, kept = torch.arange(6.0).view(2, 3), []
    with pytest.raises(CompileError, match="keeps a tensor"):
        compiled(lambda: kept.append(x.t() * 2))
    assert torch.equal(kept[0], x.t() * 2)


def test_finding_strides_changes_no_running_statistics():
    layer, x = torch.nn.BatchNorm2d(3), torch.ones(2, 4, 4, 3).permute(0, 3, 1, 2)
    before = copy.deepcopy(layer.state_dict())
    compiled(lambda: layer(x))
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
