"""What a released version stored opens whole, and learns on as it would have then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlkit
from rlkit.cli import main
from rlkit.sb3 import DQN
from tests.formats.cases import CASES, LEARNED_ON, MODELS, made, values


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: f"format-{path.name}")
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_stands_at(agent, expected):
    found = values(agent)
    assert (found["steps"], found["episodes"]) == (expected["steps"], expected["episodes"])
    np.testing.assert_allclose(found["q"], expected["q"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_predicts_and_learns_on_as_it_did(folder, expected, name, saved_again, tmp_path, caplog):
    path = folder / f"{name}.rlkit"
    if saved_again:
        rlkit.Agent.load(path, encoder=CASES[name].encoder()).save(path := tmp_path / "again.rlkit")
    agent = CASES[name].load(path)
    assert_stands_at(agent, expected[name]["saved"])
    assert_stands_at(agent.learn(LEARNED_ON), expected[name]["learned on"])
    assert agent.recent_returns == pytest.approx(expected[name]["returns"])
    assert not [record for record in caplog.records if record.name == "rlkit"]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_the_sb3_face_opens_with_its_replay(folder, expected, name):
    assert_stands_at(rlkit.Agent.load(folder / f"{name}.zip"), expected[name]["saved"])
    model = DQN.load(folder / f"{name}.zip", made(MODELS[name][1]))
    assert_stands_at(model.agent, expected[name]["saved"])
    model.load_replay_buffer(folder / f"{name}.pkl")
    assert model.replay_buffer.size() == 40
    model.learn(8, reset_num_timesteps=False)
    assert (model.num_timesteps, model.replay_buffer.size(), model._n_updates) == (48, 48, 10)


def test_a_run_folder_is_evaluated_drawn_and_resumed(folder, expected, tmp_path, caplog):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    rows = (run / "episodes.csv").read_text()
    for command in (["eval", str(run / "best.rlkit")], ["eval", str(run)], ["plot", str(run)]):
        assert main(command) == 0
    assert_stands_at(rlkit.Agent.load(run / "agent.rlkit"), expected["run"]["saved"])
    assert main(["train", "--resume", str(run), "--steps", "400"]) == 0
    assert_stands_at(rlkit.Agent.load(run / "agent.rlkit"), expected["run"]["learned on"])
    assert (run / "episodes.csv").read_text().startswith(rows)
    assert not caplog.records
