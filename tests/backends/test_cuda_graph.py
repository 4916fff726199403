import pytest
import torch

from rlkit.backends import get_backend
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream
from tests.backends.updates import Learner

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    "work",
    [
        lambda host, device: host.add_(1),
        lambda host, device: device.mul_(host[0]),
        lambda host, device: device.copy_(host, non_blocking=True),
        lambda host, device: device.cpu(),
        lambda host, device: device + torch.tensor(2.0),
    ],
)
def test_work_on_the_host_is_refused(work):
    host, device = torch.ones(3), torch.ones(3, device="meta")
    with pytest.raises(CompileError, match="on the CPU"):
        get_backend("cuda-graph").compile(lambda: work(host, device), Stream(0, "meta"))


@pytest.mark.parametrize("work", [lambda x: x.__setitem__(x > 0, x.sum()), torch.linalg.inv])
def test_work_that_waits_for_the_host_is_refused(work):
    x = torch.ones(3, 3, device="meta")
    with pytest.raises(CompileError, match="waits for a result"):
        get_backend("cuda-graph").compile(lambda: work(x), Stream(0, "meta"))


def test_a_whole_update_does_no_work_on_the_host():
    with pytest.raises(CompileError, match="stream is on a GPU"):
        Learner("cuda-graph", device="meta")


@needs_gpu
def test_replayed_updates_match_eager():
    replayed, eager = (Learner(backend, device="cuda").after(10) for backend in ("cuda-graph", "eager"))
    torch.testing.assert_close(replayed, eager)
