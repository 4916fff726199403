"""The GPU path. Without a GPU, the meta device shows that each step could be captured."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import rlkit
from rlkit.backends.cuda_graph import CudaGraphBackend, check_capturable
from rlkit.engine import Actor, Trainer
from rlkit.engine.devices import gains_from_gpu
from rlkit.envs import open_envs
from rlkit.parts import Context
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
        len(Trainer(actor, envs.record.arrays, envs.spaces.layout.masked, "cuda-graph").compiler.steps) >= 3
    )


@pytest.mark.parametrize(
    ("env", "preset", "expected"),
    [("CartPole-v1", "default", False), ("Taxi-v4", "sarsa", False), ("ALE/Pong-v5", "atari", True)],
)
def test_only_a_large_network_goes_to_the_gpu(env, preset, expected):
    agent = rlkit.Agent(env, small_spec(preset), device="cpu", backend="eager")
    assert gains_from_gpu(agent.network, agent.spaces.layout) == expected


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
