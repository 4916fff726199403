"""Large loops are shared among torch's threads, whose number changes no bit."""

import multiprocessing
import os

import pytest
import torch
from hypothesis import given, settings

from rlkit.backends.native import splitting, threads
from tests.backends.cases import CASES
from tests.backends.harness import Maker, assert_matches_eager, compiled, makers
from tests.backends.stock_layers import training_step
from tests.backends.updates import Learner


@pytest.fixture(scope="module", autouse=True)
def _three_threads_from_the_first_run():
    before, start = torch.get_num_threads(), threads.Governor.__init__

    def start_threaded(governor, *args):
        start(governor, *args)
        governor._credit = float("inf")
        governor._use_threads(True)

    torch.set_num_threads(3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads.Governor, "__init__", start_threaded)
        patch.setattr(threads, "_MOST_CREDIT", float("inf"))
        yield
    torch.set_num_threads(before)


@pytest.fixture
def _any_loop_is_large(monkeypatch):
    monkeypatch.setattr(splitting, "_LARGE_STEP", 0)
    monkeypatch.setattr(splitting, "_LEAST_TASK", 0.01)
    monkeypatch.setattr(splitting, "_PART", 3)


def has_splits(step):
    return any(part.has_splits for part, _ in step.program.compiled)


@pytest.mark.usefixtures("_any_loop_is_large")
@pytest.mark.parametrize("seed", range(2))
def test_every_operation_matches_eager_when_it_is_shared(seed):
    for make in CASES.values():
        assert_matches_eager(*make(Maker(seed)), tolerance=2e-4, in_torch=None)


@settings(max_examples=settings().max_examples // 5)
@given(makers)
def test_the_number_of_threads_changes_no_bit_of_an_update(m):
    shape = {"hidden": [300 + m.below(200), 300 + m.below(200)], "batch": 60 + m.below(50)}

    def weights(count):
        torch.set_num_threads(count)
        learner = Learner("numba", **shape)
        assert has_splits(learner.step)
        return learner.after(3)

    assert torch.equal(weights(1), weights(3))


@pytest.mark.parametrize(
    "name", ["Fourier", "long LSTM", "ConvTranspose2d", "Upsample, bicubic", "AvgPool2d", "Bilinear"]
)
def test_nor_does_it_change_what_runs_in_torch(name):
    def results(count):
        step, written = training_step(name, batch=150)
        torch.set_num_threads(count)
        compiled(step).run()
        assert torch.get_num_threads() == count
        return written

    torch.testing.assert_close(results(1), results(3), rtol=0, atol=0)


def test_a_wide_lstm_in_torch_gives_the_same_bits_on_eight_threads():
    layer, x = torch.nn.LSTM(64, 512), torch.linspace(-1, 1, 32 * 4 * 64).view(32, 4, 64)

    def gradients(count):
        kept = [torch.zeros_like(weight) for weight in layer.parameters()]

        def step():
            found = torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))
            for one, gradient in zip(kept, found, strict=True):
                one.copy_(gradient)

        torch.set_num_threads(count)
        compiled(step).run()
        return kept

    torch.testing.assert_close(gradients(1), gradients(8), rtol=0, atol=0)
    torch.set_num_threads(3)


def test_a_small_network_stays_on_one_thread():
    assert not has_splits(Learner("numba", hidden=[128, 128], batch=32).step)


@pytest.mark.usefixtures("_any_loop_is_large")
def test_every_thread_checks_its_indices_and_flushes_denormals():
    x, index, out = torch.full([9], 1e-30), torch.zeros(999, dtype=torch.int64), torch.ones(999)
    step = compiled(lambda: out.copy_(x[index] * 1e-10))
    index[-1] = 9
    with pytest.raises(IndexError, match="out of range"):
        step.run()
    index[-1] = 0
    step.run()
    assert has_splits(step)
    assert not out.any()
    assert (torch.full([10**6], 1e-30) * 1e-10).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_runs_a_step_that_its_parent_ran_on_threads():
    learner = Learner("numba", hidden=[400, 400], batch=64)
    learner.after(1)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: (learner.step.run(), torch.ones(10**6).exp()), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
