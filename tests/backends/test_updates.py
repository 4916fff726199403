from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rlkit.backends.native import jit, target
from tests.backends.harness import assert_matches_eager
from tests.backends.updates import Learner


@settings(max_examples=settings().max_examples // 2)
@given(
    hidden=st.lists(st.integers(4, 140), min_size=1, max_size=3),
    batch=st.integers(1, 70),
    actions=st.integers(1, 18),
    activation=st.sampled_from([nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.LeakyReLU]),
)
def test_whole_updates_match_eager(**shape):
    compiled, eager = (Learner(backend, **shape).after(3) for backend in ("numba", "eager"))
    torch.testing.assert_close(compiled, eager, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 32), (32, 16), (64, 32)])
def test_updates_match_eager_at_every_vector_width(monkeypatch, vector_bytes, registers):
    other = replace(target.host(), vector_bytes=vector_bytes, registers=registers)
    monkeypatch.setattr(target, "host", lambda: other)
    torch.testing.assert_close(Learner("numba").after(3), Learner("eager").after(3), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("layouts", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("sizes", [(259, 261, 512), (272, 515, 257)])
def test_large_products_match_eager_with_narrow_vectors(monkeypatch, sizes, layouts):
    other = replace(target.host(), vector_bytes=32, registers=16)
    monkeypatch.setattr(target, "host", lambda: other)
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-3, 4, shape, generator=generator).float() for shape in (sizes[:2], sizes[1:]))
    a, b = (
        x.t().contiguous().t() if is_transposed else x
        for x, is_transposed in zip((a, b), layouts, strict=True)
    )
    assert_matches_eager(torch.mm, a, b, tolerance=0)


def test_cached_code_gives_the_same_bits_as_fresh_code(tmp_path, monkeypatch):
    monkeypatch.setenv("RLKIT_CACHE_DIR", str(tmp_path))
    fresh = Learner("numba").after(20)
    monkeypatch.setattr(jit, "machine_code", lambda *_: pytest.fail("compiled again"))
    assert torch.equal(Learner("numba").after(20), fresh)
