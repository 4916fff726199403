"""Arguments, wrappers, workers, a held-out env and baselines, through the command."""

import csv
import json
import os
import signal
import time
from contextlib import closing
from pathlib import Path

import gymnasium
import pytest
import torch
from PIL import Image

from rlkit import Agent
from rlkit.cli.options import parse_arguments
from tests.cli.test_resume import RESUME, assert_same_run

pytestmark = pytest.mark.usefixtures("no_curves")
CHANGED = "--env-arg toll=3 --wrapper hallway:doubled"
takes_sigterm = pytest.mark.skipif(os.name == "nt", reason="on Windows, SIGTERM from outside is a kill")


def mean(rlkit, options):
    return json.loads(rlkit(f"eval run --json --backend eager {options}").out)["mean"]


def test_eval_play_and_a_resume_get_the_env_that_the_run_was_given(train, rlkit):
    train(f"{CHANGED} --steps 400 --out whole")
    assert "Hallway-v0 (toll=3) in hallway:doubled" in train(f"{CHANGED} --steps 300 --out run").err
    rlkit(f"{RESUME} run --steps 400")
    assert_same_run("whole", "run")
    own = "--env hallway:Hallway-v0"
    assert mean(rlkit, own) == pytest.approx(3 * mean(rlkit, f"{own} --env-arg toll=1"))
    assert rlkit(f"play run {own} --video a.gif").out.split("episode: ")[1][:5] in ("-18.0", "-24.0")
    assert Image.open("a.gif").n_frames > 3


@pytest.mark.parametrize("change", ["--env-arg toll=4", "--wrapper gymnasium:Wrapper", "--env-arg sign=a"])
def test_a_resume_refuses_another_env(train, rlkit, files, change):
    train(f"{CHANGED} --steps 30 --out run")
    before = files("run")
    assert "a run keeps its env" in rlkit(f"{RESUME} run --steps 60 {change}", 1).err
    assert files("run") == before
    rlkit(f"{RESUME} run --steps 60 {CHANGED}")


@pytest.mark.parametrize("line", ["eval run --backend eager", "train --resume run --steps 60"])
def test_wrappers_and_held_out_envs_that_a_run_names_come_with_the_command_to_trust_them(train, rlkit, line):
    train("--wrapper hallway:doubled --eval-env hallway:Lake-v0 --steps 30 --out run", env="FrozenLake-v1")
    for _ in range(1 + line.startswith("train")):
        line = rlkit(line, 1).err.splitlines()[-1].strip().removeprefix("rlkit ")
    assert "Mean return" in rlkit(line).out


@pytest.mark.parametrize(
    ("options", "toll"), [("--eval-env hallway:Dear-v0", 100), ("--eval-env-arg toll=10", 10)]
)
def test_a_run_is_scored_on_its_held_out_env_and_trains_on_its_own(train, rlkit, options, toll):
    train(f"{CHANGED} {options} --steps 200 --eval-every 100 --out run")
    out = rlkit(f"{RESUME} run --steps 400").out
    assert f"min {-8 * toll:.1f}, max {-6 * toll:.1f}" in out
    assert -8 * toll <= float(out.split("which scored ")[1].split()[0]) <= -6 * toll
    assert all(float(row["return"]) == -6 * int(row["length"]) for row in rows("run/episodes.csv"))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(
            (text, text)
            for text in ("2024-01-01", "007", "2024_01", "12:30", "a: b", "#1", "no", "", "*", "(a")
        ),
        *(("3", 3), ("-1e-3", -0.001), ("10_000", 10_000), (".5", 0.5), ("False", False), ("None", None)),
        *(("'3'", "3"), ("[1, 2024-01-01]", [1, "2024-01-01"]), ("(3, 4)", (3, 4)), ("{1: a}", {1: "a"})),
    ],
)
def test_an_argument_is_text_unless_it_is_plainly_something_else(text, value):
    assert repr(parse_arguments([f"x={text}"])) == repr({"x": value})


def test_a_held_out_envs_arguments_come_back_from_the_run_as_they_were(train, rlkit):
    train("--env-arg sign=2024-01-01 --eval-env-arg 'sign={1: 5}' --steps 20 --out run")
    assert "(sign={1: 5})" in rlkit(f"{RESUME} run --steps 40").out


@takes_sigterm
def test_sigterm_to_a_whole_job_with_workers_still_saves(spawn, rlkit):
    process = spawn("--env-workers 2 --steps 1e9 --checkpoint-every 1e8 --out run", "")
    while not (Path("run/episodes.csv").exists() and rows("run/episodes.csv")):
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(60) == 143
    assert "Saved at step" in process.stdout.read()


def test_a_held_out_env_that_does_not_fit_is_refused_before_the_run(train):
    assert "does not fit" in train("--eval-env CartPole-v1 --out run", 1).err
    assert not Path("run").exists()


def test_workers_give_the_run_of_as_many_envs_in_this_process(train, rlkit):
    train("--n-envs 2 --steps 200 --out whole")
    train("--env-workers 2 --steps 100 --out parts")
    rlkit(f"{RESUME} parts --steps 200")
    assert_same_run("whole", "parts")


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_compare_scores_specs_and_a_baseline_on_the_held_out_env(rlkit):
    options = f"{CHANGED} --eval-env-arg toll=10 --steps 300 --seeds 3 --points 2 --backend eager --workers 1"
    out = rlkit(f"compare q-learning hallway:forward --env hallway:Hallway-v0 {options} --set gamma=0.9").out
    assert "scored on Hallway-v0 (toll=10) in hallway:doubled" in out
    agent, rule = rows("runs/compare/summary.csv")
    assert (rule["spec"], rule["iqm"]) == ("hallway:forward", agent["iqm"])
    assert -80 <= float(rule["iqm"]) <= -60
    assert len(rows("runs/compare/curves.csv")) == 2 * 3 * 2


def test_tune_scores_on_the_held_out_env(rlkit):
    search = "--preset q-learning --search 'n_steps=[1, 2]' --trials 2 --seeds 1 --fresh-seeds 1 --points 1"
    rlkit(
        f"tune hallway:Hallway-v0 {search} --eval-env hallway:Dear-v0 --steps 50 --backend eager --workers 0"
    )
    assert all(float(row["score"]) <= -300 for row in rows("runs/tune/trials.csv"))


@takes_sigterm
@pytest.mark.parametrize("fault", ["hang", "stubborn"])
def test_a_run_whose_env_hangs_ends_on_repeated_sigterm_with_its_last_checkpoint(rlkit, spawn, fault):
    process = spawn("--steps 300 --checkpoint-every 50 --out run", f"{fault}@130")
    while not Path("hanging").exists():
        assert process.poll() is None
        time.sleep(0.05)
    for _ in range(3):
        process.send_signal(signal.SIGTERM)
        time.sleep(0.1)
    assert process.wait(60) == 143
    assert "from step 100" in rlkit(f"{RESUME} run").err


class Dice(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, torch.rand(()).item(), True, False, {}


@pytest.mark.skipif(os.name == "nt", reason="only a fork inherits a generator")
def test_workers_do_not_repeat_each_others_draws_from_torch():
    with closing(Agent(Dice, "q-learning", env_workers=2, backend="eager")) as agent:
        assert len(set(agent.learn(4).recent_returns)) == 4
