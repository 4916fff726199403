"""The GPU path. Without a GPU, the meta device shows that each step could be captured."""

import contextlib
import gc
import os
import subprocess
import sys
import weakref
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rlkit
from rlkit.backends.cuda_graph import CudaGraphBackend, CudaGraphStep, check_capturable
from rlkit.core.precision import LACK_FLOAT64
from rlkit.engine import Actor, devices, gpu, parse_device
from rlkit.engine.devices import gains_from_gpu
from rlkit.engine.gpu import GpuTrainer
from rlkit.envs import open_envs
from rlkit.parts import Context, Ring, SpecError, TooLargeError, Uniform
from tests.agent.toys import same_weights, small_spec

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def env_for(preset):
    return "ALE/Pong-v5" if preset == "atari" else "Taxi-v4"


@pytest.mark.parametrize("preset", rlkit.presets())
def test_every_step_could_be_captured_on_the_meta_device(preset, monkeypatch):
    monkeypatch.setattr(CudaGraphBackend, "compile", staticmethod(check_capturable))
    spec, envs = small_spec(preset), open_envs(env_for(preset), n_envs=2, seed=0)
    facts = {"n_steps": spec.n_steps, "needs_next_action": spec.target.needs_next_action}
    actor = Actor(spec, Context(envs.spaces.layout, device=torch.device("meta"), **facts))
    assert (
        len(GpuTrainer(actor, envs.record.arrays, envs.spaces.layout.masked, "cuda-graph").compiler.steps)
        >= 3
    )


@pytest.mark.parametrize(
    ("env", "preset", "expected"),
    [("CartPole-v1", "default", False), ("Taxi-v4", "sarsa", False), ("ALE/Pong-v5", "atari", True)],
)
def test_only_a_large_network_goes_to_the_gpu(env, preset, expected):
    agent = rlkit.Agent(env, small_spec(preset), device="cpu", backend="eager")
    assert gains_from_gpu(agent.network, agent.spaces.layout) == expected


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """The GPU's trainer on the CPU, where its tensors are as separate from the envs' arrays."""
    monkeypatch.setattr(gpu, "Trainer", GpuTrainer)


@pytest.mark.parametrize("preset", ["sarsa", "pqn.pqn"])
def test_the_gpus_trainer_learns_the_same_with_one_upload_a_step(preset, request, monkeypatch):
    def train():
        return (
            rlkit.Agent("Taxi-v4", small_spec(preset), seed=0, n_envs=2, backend="eager").learn(30).learn(420)
        )

    expected, uploads, send = train(), [], gpu.Upload.send
    request.getfixturevalue("as_on_a_gpu")
    monkeypatch.setattr(gpu.Upload, "send", lambda upload: uploads.append(send(upload)))
    assert same_weights(train(), expected)
    assert len(uploads) == 225 + 4  # One more at the start, for each call, and after the episodes' end.


@pytest.mark.usefixtures("as_on_a_gpu")
def test_closing_releases_the_steps_and_the_replay_and_loses_nothing(tmp_path):
    envs = [gymnasium.make("CartPole-v1") for _ in range(2)]
    closed, kept = (rlkit.Agent(env, small_spec(), seed=0).learn(30) for env in envs)
    trainer = closed.training.trainer
    step = weakref.ref(trainer.compiler.steps["training.act"].built)
    rewards = trainer.context.ledger.state["training.buffer.reward"].tensor
    place = rewards.data_ptr()
    closed.close()
    assert step() is None
    assert rewards.data_ptr() != place
    assert same_weights(closed.learn(30), kept.learn(30))


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_replay_that_the_gpu_cannot_hold_stays_on_the_host(monkeypatch, caplog):
    build, attempts = Uniform.build, []

    def refuse_once(spec, context):
        buffer = build(spec, context)
        attempts.append(None)
        if len(attempts) == 1:
            raise TooLargeError("the GPU is full")
        return buffer

    monkeypatch.setattr(Uniform, "build", refuse_once)
    assert rlkit.Agent("CartPole-v1", small_spec(), seed=0).learn(30).backend == "eager"
    assert "replay on the host: the GPU is full" in caplog.text


class Padded(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.layers = torch.nn.TransformerEncoder(
            torch.nn.TransformerEncoderLayer(2, 2, 4, batch_first=True), 1, **options
        )

    def forward(self, obs):
        padding = torch.tensor([False, True]).expand(len(obs), 2)
        return self.layers(obs.view(-1, 2, 2), src_key_padding_mask=padding).flatten(1)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("options", [{}, {"mask_check": False}, {"enable_nested_tensor": False}])
def test_a_transformer_that_drops_its_padding_runs_eagerly_and_the_way_out_is_named(options, caplog):
    agent = rlkit.Agent("CartPole-v1", small_spec(), encoder=Padded(**options), seed=0)
    obs = torch.linspace(-1, 1, 8).view(2, 4).numpy()
    torch.testing.assert_close(agent.q_values(obs[0]), agent.q_values(obs)[0])
    nests = "enable_nested_tensor" not in options
    assert (agent.backend == "eager") == nests == ("enable_nested_tensor=False" in caplog.text)


def test_going_eager_makes_no_second_replay(monkeypatch):
    rings, build = [], Ring.__init__
    monkeypatch.setattr(Ring, "__init__", lambda ring, *arguments: rings.append(build(ring, *arguments)))
    encoder = torch.nn.Identity()
    encoder.register_forward_hook(lambda _, given, out: out if out.isfinite().all() else 0 * out)
    agent = rlkit.Agent("CartPole-v1", small_spec(), encoder=encoder)
    assert (agent.backend, len(rings)) == ("eager", 1)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_capture_that_fails_goes_on_eagerly_and_sees_no_collection(monkeypatch, caplog):
    collecting = []

    @contextlib.contextmanager
    def failing_capture(*_, **__):
        collecting.append(gc.isenabled())
        raise RuntimeError("operation not permitted when stream is capturing")
        yield

    def stream(*_):
        return SimpleNamespace(wait_stream=id)

    stand_ins = {"Stream": stream, "current_stream": stream, "CUDAGraph": object, "graph": failing_capture}
    for name, stand_in in (stand_ins | dict.fromkeys(["stream", "device"], contextlib.nullcontext)).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", list, raising=False)
    monkeypatch.setattr(CudaGraphBackend, "compile", staticmethod(CudaGraphStep))
    monkeypatch.setitem(devices._FASTEST, "cpu", "cuda-graph")
    failed, eager = (
        rlkit.Agent("CartPole-v1", small_spec(), seed=0, backend=name) for name in ("auto", "eager")
    )
    assert same_weights(failed.learn(30), eager.learn(30))
    assert (failed.backend, collecting, gc.isenabled()) == ("eager", [False], True)
    assert "not permitted when stream is capturing" in caplog.text


def test_cuda_means_the_current_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    assert [parse_device(name).index for name in ("cuda", "cuda:0")] == [1, 0]


def test_mps_runs_eagerly(monkeypatch):
    with pytest.raises(SpecError, match="no such GPU"):
        parse_device("mps:1")
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    assert devices.choose_backend("auto", parse_device("mps")) == "eager"


@pytest.fixture
def without_float64():
    """Call it with a type of device, which then lacks float64 as MPS does."""
    yield LACK_FLOAT64.add
    LACK_FLOAT64.intersection_update({"mps"})


class RefusingFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        tensors = [one for one in tree_leaves(result) if isinstance(one, torch.Tensor)]
        assert not any(one.is_meta and one.dtype == torch.float64 for one in tensors), operation
        return result


@pytest.mark.parametrize("preset", rlkit.presets())
def test_no_step_needs_float64_on_a_device_that_lacks_it(preset, without_float64):
    without_float64("meta")
    spec, envs = small_spec(preset), open_envs("CartPole-v1" if preset == "default" else "Taxi-v4", seed=0)
    facts = {"n_steps": spec.n_steps, "needs_next_action": spec.target.needs_next_action}
    with RefusingFloat64():
        actor = Actor(spec, Context(envs.spaces.layout, device=torch.device("meta"), **facts))
        for step in GpuTrainer(actor, envs.record.arrays, False, "eager").compiler.steps.values():
            step.function()


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("preset", ["default", "rainbow.rainbow"])
def test_an_agent_goes_to_a_device_without_float64_and_back(preset, without_float64, tmp_path):
    first = rlkit.Agent("CartPole-v1", small_spec(preset), seed=0, backend="eager").learn(40)
    first.save(tmp_path / "wide")
    without_float64("cpu")
    narrow = rlkit.Agent.load(tmp_path / "wide", backend="eager")
    np.testing.assert_allclose(narrow.q_values(np.ones(4)), first.q_values(np.ones(4)), rtol=1e-5)
    narrow.learn(40).save(tmp_path / "narrow")
    expected = narrow.q_values(np.ones(4))
    LACK_FLOAT64.remove("cpu")
    back = rlkit.Agent.load(tmp_path / "narrow", backend="eager")
    np.testing.assert_allclose(back.q_values(np.ones(4)), expected, rtol=1e-5)
    assert not same_weights(back.learn(10), first)


@needs_gpu
def test_many_agents_come_and_go_on_one_gpu():
    def make():
        return rlkit.Agent(
            "CartPole-v1", small_spec(buffer={"capacity": 10**6}), seed=0, device="cuda"
        ).learn(30)

    first, last = make(), make()
    for _ in range(12):
        other, held = make(), torch.cuda.memory_allocated()
        other.close()
        assert torch.cuda.memory_allocated() < held - 32 * 10**6
        first.learn(10)
    assert same_weights(first, last.learn(120))


@needs_gpu
@pytest.mark.parametrize("preset", rlkit.presets())
def test_cuda_graphs_equal_eager_on_the_gpu(preset):
    graph, eager = (
        rlkit.Agent(
            env_for(preset), small_spec(preset), seed=0, n_envs=2, device="cuda", backend=backend
        ).learn(80)
        for backend in ("cuda-graph", "eager")
    )
    torch.testing.assert_close(graph.network.state_dict(), eager.network.state_dict(), atol=1e-3, rtol=1e-3)


@needs_gpu
def test_an_agent_saved_on_a_gpu_goes_on_without_one(tmp_path):
    agent = rlkit.Agent("CartPole-v1", small_spec(), seed=0, device="cuda").learn(40)
    agent.save(tmp_path / "agent")
    on_cpu = rlkit.Agent.load(tmp_path / "agent", device="cpu")
    np.testing.assert_allclose(on_cpu.q_values(np.ones(4)), agent.q_values(np.ones(4)), atol=1e-4)
    assert same_weights(rlkit.Agent.load(tmp_path / "agent", device="cuda").learn(20), agent.learn(20))
    command = [sys.executable, "-c", "import rlkit; rlkit.Agent.load('agent').learn(20)"]
    assert (
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).returncode == 0
    )
