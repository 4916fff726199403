"""Containers, GPUs and workers are stand-ins here."""

import pickle
from concurrent.futures import Future
from functools import partial

import pytest
import torch

import rlkit
from rlkit.core import memory
from rlkit.core.errors import TooLargeError
from rlkit.experiments import packed_run, pools
from rlkit.experiments.run import Result
from tests.experiments.toys import LEARNER, QUICK, Bandit

pytestmark = pytest.mark.usefixtures("no_figure")
GB, GPU = 10**9, torch.device("cuda", 0)


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(groups, limits):
        for name, text in {"own": groups, **limits}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(memory, "_CGROUPS", tmp_path)

    return enter


@pytest.fixture
def gpu(monkeypatch):
    """It has 4 GB free. Of the 6 GB more that torch holds, 5 are in live tensors."""
    sizes = {"mem_get_info": (4 * GB, 10 * GB), "memory_reserved": 6 * GB, "memory_allocated": 5 * GB}
    for name, value in {**sizes, "device_count": 2, "current_device": 1}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    return sizes


@pytest.fixture
def workers(monkeypatch):
    """Eight CPUs, whose workers are this process. Gives the environments of those alive at each run."""
    alive, counts = [], []

    class Worker:
        def __init__(self, environment):
            self.environment = environment
            alive.append(self)

        def submit(self, function, *arguments):
            future = Future()
            try:
                future.set_result(function(*arguments))
                counts.append([worker.environment for worker in alive])
            except memory.Crowded as error:
                future.set_exception(pickle.loads(pickle.dumps(error)))
            return future

        def shutdown(self, kill_workers):
            alive.remove(self)

    monkeypatch.setattr(pools, "_new_worker", Worker)
    monkeypatch.setattr(pools.loky, "cpu_count", lambda: 8)
    monkeypatch.setattr("gymnasium.registry", {})
    return counts


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/", {"memory.max": GB}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": GB}),
        ("5:cpu:/other\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": GB, "other/memory.max": 1}),
    ],
)
def test_a_replay_past_a_containers_limit_is_refused(container, groups, limits):
    container(groups, limits)
    with pytest.raises(TooLargeError, match="container has 1 GB"):
        rlkit.Agent("CartPole-v1", rlkit.preset("dqn").replace(**{"buffer.capacity": 3 * 10**7}))


def test_workers_share_a_containers_memory(container, workers, tmp_path, caplog):
    container("0::/", {"memory.max": 2 * GB})
    spec = rlkit.preset("dqn").replace(**{"buffer.capacity": 2 * 10**7})
    compare = partial(rlkit.compare, spec, Bandit, seeds=4, out=tmp_path, **QUICK)
    with pytest.raises(TooLargeError, match=r"2 GB .* cannot hold 4 workers"):
        compare(workers=4)
    assert not workers
    assert not compare().failures
    assert max(map(len, workers)) == 2
    assert "Running 2 at a time" in caplog.text


def test_live_tensors_are_not_free_memory_and_an_agents_own_count_once(gpu, monkeypatch):
    budget = memory.MemoryBudget()
    budget.reserve(3 * GB, GPU, "the network", "")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (GB, 10 * GB))
    budget.reserve(GB, GPU, "the priorities", "")
    with pytest.raises(TooLargeError, match="GPU has 5 GB free"):
        budget.reserve(GB, GPU, "the replay", "")


@pytest.mark.parametrize(("size", "fitting"), [(0, 7), (GB, 2), (4 * GB, 1)])
def test_a_gpu_gets_the_workers_that_fit_on_it(gpu, workers, tmp_path, monkeypatch, size, fitting):
    def pretend(run):
        memory.MemoryBudget().reserve(size, GPU, "the replay", "")
        return Result(returns=[0] * 4, seconds=[1] * 4, probes=[{}] * 4)

    monkeypatch.setattr(packed_run, "carry_out", pretend)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: type("Host", (), {"total": 64 * GB}))
    monkeypatch.setattr(memory, "_container_limits", list)
    monkeypatch.setattr(memory.gc, "collect", int)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert not rlkit.compare(LEARNER, Bandit, seeds=9, device="cuda", out=tmp_path, **QUICK).failures
    assert max(workers, key=len) == [{"CUDA_VISIBLE_DEVICES": "6"}] * fitting
