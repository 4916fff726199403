import os
import time
from pathlib import Path

import numpy as np
import pytest

from rlkit import Agent
from rlkit.cli import messages
from rlkit.runs.csv_logs import EPISODES, CsvLog, read_log

pytestmark = pytest.mark.usefixtures("no_curves")
RESUME = "train hallway:Hallway-v0 --resume"


def assert_same_run(one, other):
    assert Path(one, "episodes.csv").read_text() == Path(other, "episodes.csv").read_text()
    agents = [Agent.load(Path(folder, "agent.rlkit")) for folder in (one, other)]
    assert agents[0].num_timesteps == agents[1].num_timesteps
    np.testing.assert_array_equal(*(agent.q_values(np.arange(5)) for agent in agents))


@pytest.mark.parametrize(
    ("first", "total"),
    [("--steps 101", "--steps 202"), ("--episodes 7", "--episodes 30"), ("--episodes 7", "--steps 202")],
)
@pytest.mark.parametrize("n_envs", [1, 4])
def test_going_further_equals_one_longer_run(train, rlkit, first, total, n_envs):
    train(f"{total} --n-envs {n_envs} --out whole")
    train(f"{first} --n-envs {n_envs} --out parts")
    rlkit(f"{RESUME} parts {total}")
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), *[("SIGBREAK", 149)] * (os.name == "nt")]
)
def test_a_signal_saves_and_prints_the_command_that_finishes_the_run(train, rlkit, monkeypatch, name, code):
    train("--steps 200 --out whole")
    with monkeypatch.context() as patch:
        patch.setenv("HALLWAY_FAULT", f"{name}@77")
        result = train("--steps 200 --out '$(my) [b]run'", code)
    assert "Saved at step 77" in result.out
    rlkit(result.out.splitlines()[-1].strip().removeprefix("rlkit "))
    assert_same_run("whole", "$(my) [b]run")


def test_a_resumed_run_stops_at_its_return_where_an_unbroken_one_does(train, rlkit, monkeypatch):
    train("--steps 2000 --stop-at -4.5 --out whole")
    with monkeypatch.context() as patch:
        patch.setenv("HALLWAY_FAULT", f"SIGINT@{Agent.load('whole/agent.rlkit').num_timesteps - 9}")
        train("--steps 2000 --stop-at -4.5 --out parts", 130)
    rlkit(f"{RESUME} parts")
    assert_same_run("whole", "parts")


def test_a_run_killed_before_its_first_checkpoint_resumes(train, rlkit, spawn):
    process = spawn("--steps 300 --out killed", "kill@130")
    train("--steps 300 --out whole")
    assert process.wait() != 0
    assert Agent.load("killed/agent.rlkit").num_timesteps == 0
    rlkit(f"{RESUME} killed")
    assert_same_run("whole", "killed")


def test_a_run_has_one_writer_and_resumes_once_that_is_killed(train, rlkit, spawn, files):
    process = spawn("--steps 300 --checkpoint-every 50 --out killed", "hang@130")
    train("--steps 300 --out whole")
    while not Path("hanging").exists():
        assert process.poll() is None
        time.sleep(0.05)
    before = files("killed")
    assert "another process" in rlkit(f"{RESUME} killed", 1).err
    assert "another process" in train("--out killed --overwrite", 1).err
    assert files("killed") == before
    process.kill()
    process.wait()
    assert "from step 100" in rlkit(f"{RESUME} killed").err
    assert_same_run("whole", "killed")


def test_the_process_exits_with_the_signals_code(spawn):
    assert spawn("--steps 300 --out run", "SIGTERM@30").wait() == 143
    assert Agent.load("run/agent.rlkit").num_timesteps == 30


@pytest.mark.parametrize("tail", [b"", b"3,9,1,1,,1\n4,9,1,1,,1\n", b"3,9,", b"\0\0\0\n"])
def test_rows_from_after_the_checkpoint_are_dropped(tail):
    kept = b"episode,step,return,length,loss,epsilon\n1,3,1,3,,1\n2,6,1,3,,1\n"
    Path("log.csv").write_bytes(kept + tail)
    CsvLog(Path("log.csv"), EPISODES, last=2)
    assert Path("log.csv").read_bytes() == kept


@pytest.mark.parametrize(
    "resave",
    [
        lambda lines: "\r".join(lines),
        lambda lines: (
            "\ufeff" + "\r\n".join([lines[0], *sorted(lines[1:], key=lambda row: row.split(",")[2])])
        ),
        lambda lines: "".join('"' + line.replace(",", '","') + '"\n' for line in lines) + ",,,,,\n",
    ],
)
def test_a_log_that_a_spreadsheet_saved_loses_no_row(train, rlkit, resave):
    train("--steps 300 --out whole")
    train("--steps 200 --out parts")
    log = Path("parts/episodes.csv")
    log.write_bytes(resave(log.read_text().splitlines()).encode())
    rlkit(f"{RESUME} parts --steps 300")
    assert_same_run("whole", "parts")


def test_a_log_that_cannot_be_read_is_named_and_left_as_it_is(train, rlkit, files):
    train("--steps 100 --out run")
    log = Path("run/episodes.csv")
    log.write_text(log.read_text().replace(",", ";"))
    before = files("run")
    assert "line 1 is 'episode;step" in rlkit(f"{RESUME} run --steps 200", 1).err
    assert files("run") == before


def test_a_damaged_best_agent_is_said_and_replaced(train, rlkit, caplog):
    train("--steps 100 --eval-every 50 --out run")
    Path("run/best.rlkit").write_bytes(b"damaged")
    rlkit(f"{RESUME} run --steps 150")
    assert "best.rlkit is damaged" in caplog.text
    assert Agent.load("run/best.rlkit").num_timesteps == 150


def test_a_lost_log_and_an_edited_spec_are_pointed_out(train, rlkit, caplog):
    train("--episodes 5 --out run")
    Path("run/episodes.csv").unlink()
    Path("run/spec.yaml").write_text("gamma: 0.5")
    rlkit(f"{RESUME} run --episodes 6")
    assert "has lost episodes 1 to 5" in caplog.text
    assert "spec.yaml has been edited" in caplog.text
    assert Path("run/episodes.csv").read_text().splitlines()[1].startswith("6,")


def test_a_resume_that_cannot_be_changes_nothing(train, rlkit, files):
    train("--steps 100 --out run")
    before = files("run")
    assert "--steps 130" in rlkit(f"{RESUME} run --steps 30", 1).err
    assert "not 'Taxi-v4'" in rlkit("train Taxi-v4 --resume run", 1).err
    assert "'gpu'" in rlkit(f"{RESUME} run --steps 200 --backend gpu", 1).err
    assert files("run") == before


@pytest.mark.parametrize("closed_at", [150, 1000])
def test_a_run_goes_on_while_a_spreadsheet_locks_its_log_and_loses_no_row(
    train, rlkit, monkeypatch, closed_at
):
    train("--steps 300 --out whole")
    saved, save, open_file = [0], Agent.save, Path.open

    def locking(path, mode="r", *arguments, **options):
        if mode == "ab" and saved[-1] < closed_at:
            raise PermissionError(13, "Permission denied")
        return open_file(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(
            Agent, "save", lambda agent, path: saved.append(agent.num_timesteps) or save(agent, path)
        )
        patch.setattr(Path, "open", locking)
        train("--steps 200 --checkpoint-every 50 --out parts")
    assert (
        len(read_log(Path("parts/episodes.csv"), EPISODES)["step"])
        == Agent.load("parts/agent.rlkit").num_episodes
    )
    rlkit(f"{RESUME} parts --steps 300")
    assert_same_run("whole", "parts")
    assert not list(Path("parts").glob(".waiting*"))


def test_a_command_for_windows_has_only_quotes_that_its_shells_know(monkeypatch):
    monkeypatch.setattr(messages, "ON_WINDOWS", True)
    line = messages.command("play", Path("runs", "pole-1"), Path("my runs", "a&b"), "size=[1,2]", "$it's")
    assert line == """rlkit play runs/pole-1 "my runs/a&b" "size=[1,2]" '$it''s'"""
