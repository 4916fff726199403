"""onnxruntime gives an agent's own Q-values and actions, from the env's raw observations."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import nn

import rlkit
from rlkit.cli import main
from tests.sb3.toys import IMAGE, MIXED, Noise, theirs

VECTOR = spaces.Box(-3, 5, (3,))
NESTED = spaces.Tuple(
    [spaces.Discrete(3, start=-1), spaces.Dict(a=spaces.MultiDiscrete([2, 3], start=[5, 1]))]
)
TABULAR = {"learner": "tabular"}


class Counting(nn.Module):
    """An encoder as users write them: with `len`, batch statistics and dropout."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout())

    def forward(self, obs):
        return self.layers(obs.reshape(len(obs), -1))


def network(kind, **fields):
    return {"network": {"kind": kind, "hidden": [16], **fields}}


CASES = {
    "table": (NESTED, {"network": {"kind": "table", "head": "dueling"}, **TABULAR}),
    "two-binned-tables": (VECTOR, {"network": {"kind": "table", "tables": 2}, "target": "double", **TABULAR}),
    "standardized-dueling": (VECTOR, network("mlp", layer_norm=True, standardize_steps=9, head="dueling")),
    "nature-in-a-dict": (MIXED, network("auto", activation="gelu")),
    "impala": (spaces.Box(0, 255, (2, 12, 12), np.uint8), network("cnn", architecture="impala")),
    "small": (spaces.Box(0, 1, (10, 10, 4), bool), network("cnn", head="dueling", head_hidden=[8])),
    "own-encoder": (VECTOR, network("mlp")),
    "c51-noisy": (VECTOR, {**network("mlp", layer="rainbow.noisy"), "value": "rainbow.c51"}),
    "quantile": (VECTOR, {**network("mlp", head="dueling"), "value": "rainbow.quantile"}),
    "iqn": (VECTOR, {**network("mlp"), "value": "rainbow.iqn"}),
}


def trained(env, spec, encoder=None):
    """With observed statistics, and with weights that differ from each other."""
    agent = rlkit.Agent(env, spec, seed=0, backend="eager", encoder=encoder).learn(10)
    generator = torch.Generator().manual_seed(0)
    for weight in agent.network.parameters():
        weight.data += 0.02 * torch.randn(weight.shape, generator=generator)
    return agent


def run(session, obs, **more):
    feeds = dict(more)
    for given in session.get_inputs():
        if given.name not in feeds:
            leaf = obs
            for key in given.name.split(".")[1:]:
                leaf = leaf[int(key) if isinstance(leaf, tuple) else key]
            feeds[given.name] = leaf.astype(dtype_of(given))
    return session.run(["q_values", "action"], feeds)


def dtype_of(given):
    return given.type.removeprefix("tensor(")[:-1].replace("float", "float32")


def batch(space, rows):
    batched = batch_space(space, rows)
    batched.seed(rows)
    return batched.sample()


@pytest.mark.parametrize("case", CASES)
def test_q_values_and_actions_match_for_any_batch_size(case, tmp_path):
    space, spec = CASES[case]
    if "rainbow" in str(spec):
        pytest.importorskip("rlkit_rainbow")
    spec = spec if "learner" in spec else {**spec, "buffer": {"capacity": 50}}
    agent = trained(Noise(space), spec, Counting() if case == "own-encoder" else None)
    rlkit.export_onnx(agent, tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    assert {one.shape[0] for one in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
    for rows in (1, 7):
        q, action = run(session, obs := batch(space, rows))
        np.testing.assert_allclose(q, agent.q_values(obs), atol=1e-5, rtol=0)
        np.testing.assert_array_equal(action, agent.predict(obs)[0])


def test_an_agent_that_learned_with_masks_gets_a_mask_input_and_gives_the_envs_own_actions(tmp_path, capsys):
    env = Noise(spaces.Discrete(5))
    env.action_space, env.action_masks = spaces.Discrete(3, start=-1), lambda: np.ones(3, bool)
    (agent := trained(env, "q-learning")).save(tmp_path / "agent.rlkit")
    assert main(["export", str(tmp_path / "agent.rlkit")]) == 0
    assert "Inputs: observation, action_mask" in capsys.readouterr().out
    session, obs = onnxruntime.InferenceSession(tmp_path / "agent.onnx"), np.arange(3)
    q, action = run(session, obs, action_mask=np.eye(3, dtype=bool))
    assert action.tolist() == [-1, 0, 1]
    np.testing.assert_allclose(q, agent.q_values(obs), atol=1e-5)
    assert rlkit.__path__[0].encode() not in (tmp_path / "agent.onnx").read_bytes()


def test_a_mask_in_the_observation_is_obeyed(tmp_path):
    env = Noise(spaces.Dict(action_mask=spaces.Box(1, 1, (3,), np.int8), x=VECTOR))
    inputs = rlkit.export_onnx(trained(env, network("mlp")), tmp_path / "agent.onnx")
    assert inputs == ["observation.action_mask", "observation.x"]
    obs = {"action_mask": np.eye(3), "x": np.zeros((3, 3))}
    assert run(onnxruntime.InferenceSession(tmp_path / "agent.onnx"), obs)[1].tolist() == [0, 1, 2]


def test_the_command_exports_a_stable_baselines3_archive(tmp_path):
    (original := theirs(Noise(IMAGE), "CnnPolicy")).save(tmp_path / "theirs")
    assert main(["export", str(tmp_path / "theirs.zip"), "--out", str(tmp_path / "new/model.onnx")]) == 0
    obs = batch(original.observation_space, 2)
    q, _ = run(onnxruntime.InferenceSession(tmp_path / "new/model.onnx"), obs)
    np.testing.assert_allclose(q, original.q_net(torch.tensor(obs)).detach(), atol=1e-5)


def test_a_failed_export_says_why_and_leaves_files_alone(tmp_path, capsys):
    class Branching(nn.Module):
        def forward(self, obs):
            return obs if obs.sum() > 0 else -obs

    agent, path = trained(Noise(VECTOR), network("mlp"), Branching()), tmp_path / "agent.onnx"
    path.write_text("earlier")
    with pytest.raises(rlkit.RlkitError, match="cannot be exported"):
        rlkit.export_onnx(agent, path)
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "agent.rlkit")]) == 1
    assert "ends in .onnx" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
