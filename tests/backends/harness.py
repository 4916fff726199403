"""Random tensors, and the comparison of a compiled function with torch itself."""

import copy
import math
from unittest.mock import patch

import torch
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

from rlkit.backends import get_backend
from rlkit.backends.native import backend
from rlkit.core.random import Stream

FLOATS = (torch.float32, torch.float32, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.uint8)
NUMBERS = FLOATS + INTEGERS
ANY = (*NUMBERS, torch.bool)
SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 100.0, -100.0, 1e-6)


class Maker:
    """Makes the arguments of one example: every layout, and sizes around the widths of vectors."""

    def __init__(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def below(self, high):
        return int(torch.randint(high, (), generator=self.generator))

    def pick(self, *options):
        return options[self.below(len(options))]

    def flag(self):
        return self.pick(False, True)

    def size(self):
        return self.pick(1, 2, 3, 4, 5, 7, 8, 16, 17, 32, 35, 70)

    def shape(self, *ranks):
        rank = self.pick(*ranks or (1, 2, 2, 3))
        return [self.size() if axis >= rank - 2 else self.pick(1, 2, 3) for axis in range(rank)]

    def dim(self, x):
        return self.below(2 * x.ndim) - x.ndim

    def tensor(self, dtypes=FLOATS, shape=None, *, special=False, low=-9, high=10):
        dtype = self.pick(*dtypes) if isinstance(dtypes, tuple) else dtypes
        shape = self.shape() if shape is None else list(shape)
        order = torch.randperm(len(shape), generator=self.generator).tolist()
        order = order if self.flag() else sorted(order)
        offset, step = self.pick((0, 1), (0, 1), (1, 1), (1, 2))
        sizes = [offset + step * shape[axis] for axis in order]
        if dtype.is_floating_point:
            base = 2 * torch.randn(sizes, generator=self.generator, dtype=dtype)
            for value in SPECIAL if special and base.numel() else ():
                base.view(-1)[self.below(base.numel())] = value
        else:
            low, high = (
                (0, 2) if dtype == torch.bool else (max(low, 0) if dtype == torch.uint8 else low, high)
            )
            base = torch.randint(low, high, sizes, generator=self.generator).to(dtype)
        view = base[tuple(slice(offset, None, step) for _ in shape)]
        return view.permute([order.index(axis) for axis in range(len(shape))])

    def like(self, x, dtypes=None, **options):
        return self.tensor(dtypes or x.dtype, x.shape, **options)

    def broadcasting(self, x, dtypes=None, **options):
        shape = [self.pick(1, size, size) for size in x.shape][self.pick(0, 0, 1, x.ndim) :]
        return self.tensor(dtypes or x.dtype, shape, **options)

    def indices(self, shape, size, *, negative=False):
        distinct = [self.pick(1, n, n, n) for n in shape]
        return self.tensor(torch.int64, distinct, low=-size if negative else 0, high=size).expand(shape)


makers = st.integers(0, 2**32).map(Maker)


def compiled(fn, stream=None):
    """With no plan from the cache, so that every rule is applied."""
    with patch.object(backend, "cached", lambda key, build: build()):
        return get_backend("numba").compile(fn, stream or Stream(0))


def assert_matches_eager(function, *args, tolerance=2e-5, runs=1, in_torch=False):
    """The results, their shapes, strides and dtypes, and all the memory under the arguments.

    Returns the operations that ran in torch.
    """
    reference = copy.deepcopy(args)
    for _ in range(runs):
        expected = tree_leaves(function(*reference))
    results = [torch.zeros_like(x) for x in expected]

    def step():
        for result, model, value in zip(results, expected, tree_leaves(function(*args)), strict=True):
            assert (value.shape, value.dtype) == (result.shape, result.dtype)
            assert value.stride() == model.stride() or value.numel() <= 1
            result.copy_(value.detach())

    built = compiled(step)
    assert in_torch is None or bool(built.program.called) == in_torch, built.program.called
    for _ in range(runs):
        built.run()
    for result, value in zip([*results, *_memory(args)], [*expected, *_memory(reference)], strict=True):
        close = {torch.float32: tolerance, torch.float64: tolerance * 1e-2}.get(value.dtype, 0)
        torch.testing.assert_close(result, value.detach(), rtol=close, atol=close, equal_nan=True)
    return built.program.called


def _memory(args):
    tensors = [x.detach() for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
    return [x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0) for x in tensors]


def with_gradients(function):
    """`function`, also giving the gradient of a weighted sum of its result for each float argument."""

    def both(*args):
        args = [
            x.detach().requires_grad_() if torch.is_tensor(x) and x.is_floating_point() else x for x in args
        ]
        result = function(*args)
        weights = torch.linspace(-1, 2, result.numel(), dtype=result.dtype).view(result.shape)
        inputs = [x for x in args if torch.is_tensor(x) and x.requires_grad]
        return result, torch.autograd.grad((result * weights).sum(), inputs)

    return both
