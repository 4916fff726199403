import csv
import errno
import os
from pathlib import Path

import pytest
from PIL import Image

from rlkit import Agent, Callback, load_spec, preset


def rows(folder):
    return list(csv.DictReader(Path(folder, "episodes.csv").read_text().splitlines()))


def test_a_run_folder_holds_the_spec_the_agent_the_episodes_and_the_curve(train):
    result = train("--steps 3e2 --set gamma=0.9 --set learner.learning_rate=5e-1 --out run")
    spec = preset("q-learning").replace(gamma=0.9, learner={"learning_rate": 0.5})
    assert load_spec("run/spec.yaml") == Agent.load("run/agent.rlkit").spec == spec
    assert Image.open("run/curve.png").format == "PNG"
    assert "Mean return over 20 greedy episodes: -3." in result.out
    assert "300/300 steps" in result.err

    seen = []

    class Watcher(Callback):
        def on_episode(self, agent, episode):
            seen.append(episode)

    Agent("hallway:Hallway-v0", spec, seed=0, backend="eager").learn(300, callback=Watcher())
    assert list(rows("run")[0]) == ["episode", "step", "return", "length", "loss", "epsilon"]
    assert [[*map(float, row.values())] for row in rows("run")] == [
        pytest.approx(e[:-1], rel=1e-5) for e in seen
    ]


def test_evaluations_are_shown_logged_and_resumed(train, rlkit):
    assert "| eval -" in train("--steps 200 --eval-every 50 --out whole").err
    train("--steps 120 --eval-every 50 --out parts")
    with Path("parts/evaluations.csv").open("a") as file:
        file.write("150,9,9,9,9,9\n")  # As after a kill between two checkpoints.
    rlkit("train hallway:Hallway-v0 --resume parts --steps 200")
    lines = Path("whole/evaluations.csv").read_text().splitlines()
    assert [line.partition(",")[0] for line in lines] == ["step", "50", "100", "150", "200"]
    assert lines[-1] == "200,-3.3,0.458257569496,-4,-3,3.3"
    assert Path("parts/evaluations.csv").read_text().splitlines() == lines


def test_a_run_that_has_learned_nothing_ends_by_saying_so(rlkit, no_curves):
    out = rlkit("train FrozenLake-v1 --preset q-learning --steps 5000 --env-arg reward_schedule=(0,0,0)").out
    assert out.splitlines()[-1].startswith("No reward yet")


def test_each_run_gets_a_fresh_folder(train, no_curves):
    train("--episodes 3")
    train("--episodes 1_0")
    assert [len(rows(f"runs/Hallway-v0-{number}")) for number in (1, 2)] == [3, 10]


def test_an_episode_before_the_first_update_has_an_empty_loss(rlkit, no_curves):
    rlkit("train CartPole-v1 --preset dqn --backend eager --episodes 2 --seed 0 --out run")
    assert [row["loss"] for row in rows("run")] == ["", ""]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("train", 1, "name an env"),
        ("train CartPol-v1", 1, "Did you mean CartPole-v1"),
        ("train nowhere:Env-v0", 1, "No module named 'nowhere'"),
        ("train Pendulum-v1 --out a/b", 1, "Box"),
        ("train CartPole-v1 --preset '[/dqn]'", 1, "'[/dqn]'"),
        ("train CartPole-v1 --preset dqn --spec s.yaml", 1, "not both"),
        ("train CartPole-v1 --spec s.yaml", 1, "cannot read s.yaml"),
        ("train CartPole-v1 --set gamma=1.5", 1, "gamma: Input should be less than or equal to 1"),
        ("train CartPole-v1 --set gama=0.5", 1, "Did you mean 'gamma'"),
        ("train CartPole-v1 --set gamma", 1, "FIELD=VALUE"),
        ("train CartPole-v1 --steps 5 --episodes 5", 1, "not both"),
        ("train CartPole-v1 --stop-at nan", 1, "finite"),
        ("train CartPole-v1 --device tpu", 1, "'tpu'"),
        *(
            (f"train CartPole-v1 --steps {n}", 2, "whole number")
            for n in ("0", "1.5", "nan", "1e999999", "x")
        ),
        ("train CartPole-v1 --backend eager --out hallway.py", 1, "a file is in the place of a folder"),
        ("train CartPole-v1 --backend eager --out hallway.py/a", 1, "a file is in the place of a folder"),
        (f"train CartPole-v1 --backend eager --out a/{'b' * 300}", 1, "cannot write a"),
        ("train --resume nowhere", 1, "does not exist"),
        ("train --resume .", 1, "not a run folder"),
        ("train --resume . --seed 0", 1, "--seed does not go with --resume"),
        ("eval nowhere", 1, "does not exist"),
        ("eval .", 1, "holds no agent.rlkit"),
        ("eval hallway.py", 1, "not an rlkit checkpoint"),
        ("play . --video a.avi", 1, ".gif or .mp4"),
        ("plot .", 1, "not a run folder"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(rlkit, line, code, message):
    result = rlkit(line, code)
    assert message in result.err
    assert len(result.err.splitlines()) <= 4
    assert os.listdir() == ["hallway.py"]


def test_a_run_is_replaced_only_when_asked_and_only_by_a_valid_one(train, files, no_curves):
    train("--steps 50 --eval-every 25 --out run")
    Path("run/notes.txt").write_text("mine")
    before = files("run")
    assert "rlkit train hallway:Hallway-v0 --resume run" in train("--steps 20 --out run", 1).err
    train("--steps 20 --out run --overwrite --set gamma=2", 1)
    train("--steps 20 --out run --overwrite", 1, env="Missing-v0")
    assert files("run") == before
    train("--steps 20 --out run --overwrite")
    assert set(before) - set(files("run")) == {"best.rlkit", "evaluations.csv"}
    assert Agent.load("run/agent.rlkit").num_timesteps == 20 >= int(rows("run")[-1]["step"])


def test_overwrite_leaves_no_old_curve_for_tensorboard_to_join_to_the_new(train, no_curves):
    train("--steps 20 --out run")
    Path("run/tensorboard").mkdir()
    for name in ("events.out.tfevents.1", "notes.txt"):
        Path("run/tensorboard", name).touch()
    train("--steps 20 --out run --overwrite")
    assert os.listdir("run/tensorboard") == ["notes.txt"]


@pytest.mark.parametrize("name", ["spec.yaml", "run.json", "agent.rlkit"])
def test_overwrite_spares_a_file_that_only_has_the_name_of_a_runs(train, name):
    Path(name).write_text("{}")
    assert name in train("--steps 5 --out . --overwrite", 1).err
    assert Path(name).read_text() == "{}"


def test_a_full_disk_loses_no_run_and_leaves_no_folder(train, rlkit, files, monkeypatch, no_curves):
    train("--steps 50 --out run")
    before = files("run")

    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    for options in ("--out run --overwrite", "--out a/b", ""):
        assert "No space left on device" in train(f"--steps 20 {options}", 1).err
    assert "No space left on device" in rlkit("train hallway:Hallway-v0 --resume run --steps 90", 1).err
    assert files("run") == before
    assert set(os.listdir()) - {"__pycache__"} == {"hallway.py", "run"}


def test_a_guard_error_keeps_the_last_good_checkpoint_the_episodes_and_the_curve(train, monkeypatch):
    monkeypatch.setenv("HALLWAY_FAULT", "nan@130")
    result = train("--steps 200 --checkpoint-every 50 --out run", 1)
    assert "at step 130" in result.err
    assert "The checkpoint of step 100 is kept" in result.err
    assert Agent.load("run/agent.rlkit").num_timesteps == 100 < int(rows("run")[-1]["step"])
    assert Path("run/curve.png").exists()


def test_an_exception_in_the_users_env_keeps_its_traceback(train, monkeypatch, no_curves):
    monkeypatch.setenv("HALLWAY_FAULT", "raise@5")
    with pytest.raises(FileNotFoundError, match="a file that the env needs"):
        train("--steps 20")


def test_checkpoints_go_by_the_clock_and_further_apart_the_longer_they_take(train, monkeypatch, no_curves):
    saves, save = [], Agent.save
    now = [0.0]

    def slow_save(agent, path):
        saves.append(agent.num_timesteps)
        now[0] += 1
        save(agent, path)

    class Clock:
        @staticmethod
        def monotonic():
            now[0] += 0.2
            return now[0]

    monkeypatch.setattr("rlkit.runs.training.time", Clock)
    monkeypatch.setattr(Agent, "save", slow_save)
    train("--steps 2000")
    start, first, second, end = saves
    assert (start, end) == (0, 2000)
    assert second - first > 3 * first


@pytest.mark.parametrize("options", ["--stop-at -4.5", "--stop-at -4.5 --eval-every 100"])
def test_a_run_that_reaches_its_return_stops_and_stays_finished(train, rlkit, no_curves, options):
    assert "Reached a mean return of -4.5" in train(f"--steps 5000 {options} --out run").out
    steps = Agent.load("run/agent.rlkit").num_timesteps
    assert "is finished" in rlkit("train hallway:Hallway-v0 --resume run").err
    assert Agent.load("run/agent.rlkit").num_timesteps == steps < 5000
    assert Path("run/best.rlkit").exists() == ("--eval-every" in options)
