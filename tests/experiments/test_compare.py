import csv
import os
import sys
import threading
import time
from functools import partial
from importlib import import_module

import numpy as np
import pytest

import rlkit
from rlkit.cli import main
from rlkit.core.errors import ExperimentError, RlkitError
from tests.experiments.toys import IDLER, LEARNER, QUICK, Bandit, sabotage

pytestmark = pytest.mark.usefixtures("no_figure")


@pytest.fixture
def compare(tmp_path):
    return partial(rlkit.compare, **QUICK, workers=0, out=tmp_path, seeds=1)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_every_spec_runs_on_every_env_with_every_seed(compare, tmp_path):
    envs = {"small": Bandit, "large": partial(Bandit, 5)}
    result = compare({"idler": IDLER, "learner": LEARNER}, envs, seeds=5, threshold={"large": 4})
    assert [round(row.iqm) for row in result.summary] == [0, 1, 0, 5]
    assert [(pair.first, pair.probability, pair.differ) for pair in result.pairs] == [
        ("learner", 1, True)
    ] * 2
    assert [(row.env, row.reached) for row in result.arrivals] == [("large", 0), ("large", 5)]
    assert len(rows_of(tmp_path / "runs.csv")) == 20
    assert [row["step"] for row in rows_of(tmp_path / "curves.csv")] == ["5", "10", "15", "20"] * 20


@pytest.mark.parametrize("n_envs", [1, 8])
def test_a_run_is_the_agent_that_its_seed_gives_alone(compare, n_envs):
    result = compare(
        LEARNER, Bandit, seeds=[7], steps=23, n_envs=n_envs, probe=lambda a: {"q": a.q_values(0)[1]}
    )
    alone = rlkit.Agent(Bandit, LEARNER, seed=7, n_envs=n_envs, backend="eager").learn(23)
    assert result.marks == {"Bandit": [6, 12, 18, 23]}
    assert result.curves("spec 1", probe="q")[0, -1] == alone.q_values(0)[1]


def test_a_rerun_that_is_told_to_reuse_does_only_what_is_new_or_damaged(compare, carried_out, tmp_path):
    first = compare({"a": LEARNER}, Bandit, seeds=2)
    again = compare({"a": LEARNER}, Bandit, seeds=3, reuse=True)
    assert [run.seed for run in carried_out] == [0, 1, 2]
    assert np.array_equal(again.curves("a")[:2], first.curves("a"))
    next((tmp_path / "runs").iterdir()).write_text('{"returns": [1')
    compare({"a": LEARNER}, Bandit, seeds=3, reuse=True)
    assert len(carried_out) == 4


def prizes(result):
    return result.scores("spec 1").round().tolist()


def test_a_rerun_scores_todays_env_and_a_later_reuse_takes_nothing_older(compare, tmp_path):
    def env():
        return Bandit(data["prize"])

    data = {"prize": 1}
    assert prizes(compare(LEARNER, env, seeds=2)) == [1, 1]
    data["prize"] = 5
    assert prizes(compare(LEARNER, env, seeds=1)) == [5]
    assert prizes(compare(LEARNER, env, seeds=2, reuse=True)) == [5, 5]
    assert {file.name for file in (tmp_path / "earlier-1").iterdir()} == set(os.listdir(tmp_path)) - {
        "earlier-1"
    }
    assert prizes(compare(LEARNER, env, seeds=2, reuse=True, out=tmp_path / "earlier-1")) == [1, 1]


def test_a_number_that_an_envs_function_captures_is_part_of_its_run(compare):
    for prize in (1, 5):
        assert prizes(compare(LEARNER, lambda: Bandit(prize), seeds=1, reuse=True)) == [prize]  # noqa: B023


def test_two_functions_that_look_alike_are_two_envs(compare):
    result = compare(LEARNER, [lambda: Bandit(2), lambda: Bandit(3)])
    assert [round(row.iqm) for row in result.summary] == [2, 3]


@pytest.mark.parametrize(
    "change", ["none", "module", "module in mid-run", "arguments", "prompt", "earlier call", "told not to"]
)
def test_only_the_same_command_on_the_same_files_finishes_one_that_was_cut_short(
    compare, carried_out, tmp_path, monkeypatch, change
):
    module, stops = tmp_path / "edited_env.py", [KeyboardInterrupt]
    module.write_text("PRIZE = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def probe(agent):
        if change == "module in mid-run" and stops:
            module.write_text("PRIZE = 10")
            os.utime(module, ns=(time.time_ns(),) * 2)
        if agent.seed == 1 and stops:
            raise stops.pop()
        return {}

    same = partial(compare, LEARNER, lambda: Bandit(import_module("edited_env").PRIZE), seeds=2, probe=probe)
    with pytest.raises(KeyboardInterrupt):
        same()
    del sys.modules["edited_env"]
    if change == "module":
        module.write_text("PRIZE = 10")
    elif change == "arguments":
        monkeypatch.setattr(sys, "orig_argv", [*sys.orig_argv, "--gravity=2"])
    elif change == "prompt":
        monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    elif change == "earlier call":
        compare(LEARNER, Bandit, out=tmp_path / "other")
    carried_out.clear()
    result = same(reuse=False if change == "told not to" else None)
    del sys.modules["edited_env"]
    assert [run.seed for run in carried_out] == ([1] if change == "none" else [0, 1])
    assert prizes(result) == [10 if "module" in change else 1] * 2
    assert not (tmp_path / ".unfinished.json").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"specs": {"a": IDLER}},
        {"envs": {"e": partial(Bandit, 2)}},
        {"steps": 24},
        {"episodes": 3},
        {"n_envs": 2},
    ],
)
def test_a_changed_run_under_the_same_name_is_not_served_the_old_result(compare, carried_out, change):
    same = {"specs": {"a": LEARNER}, "envs": {"e": Bandit}}
    compare(**same)
    compare(**{**same, **change}, reuse=True)
    assert len(carried_out) == 2


def test_a_failed_run_is_reported_and_tried_again(compare, carried_out, caplog):
    for _ in range(2):
        result = compare(LEARNER, Bandit, seeds=3, probe=sabotage, reuse=True)
    assert [run.seed for run in carried_out] == [0, 1, 2, 1]
    (failure,) = result.failures
    assert (failure.seed, len(result.scores("spec 1"))) == (1, 2)
    assert "in sabotage" in failure.traceback
    assert "RuntimeError: =broken" in str(result)
    assert "\x1b" not in str(result)
    assert "1 of 3 runs failed" in caplog.text


def test_it_is_an_error_if_no_run_succeeds(compare):
    with pytest.raises(ExperimentError, match=r"q-learning on CartPole-v1: .*bounded"):
        compare("q-learning", "CartPole-v1")


def test_a_notice_that_every_run_gives_is_shown_once(compare, caplog):
    compare("dqn", Bandit, seeds=2)
    assert len(caplog.messages) == len(set(caplog.messages))
    assert "too short to learn" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"specs": []}, "at least one spec"),
        ({"specs": ["sarsa", "sarsa"]}, "'sarsa' is given twice"),
        ({"specs": ["sarsaa"]}, "Did you mean 'sarsa'"),
        ({"specs": {"a\nb": "sarsa"}}, "one line"),
        ({"envs": "CartPol-v1"}, "Did you mean CartPole"),
        ({"envs": Bandit()}, "an env of its own"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"seeds": [None]}, "each seed must be"),
        ({"seeds": 10**15}, "limit of 100,000 runs"),
        ({"steps": 0}, "steps must be"),
        ({"steps": {"other": 5}}, "the envs are"),
        ({"points": 10**9}, "at most 1,000"),
        ({"threshold": float("nan")}, "finite"),
        ({"backend": "numbaa"}, "Did you mean 'numba'"),
        ({"reuse": "no"}, "reuse must be"),
        ({"workers": -1}, "workers must be"),
        ({"workers": 2, "ray": "auto"}, "not both"),
        ({"workers": 1, "envs": lambda lock=threading.Lock(): Bandit()}, "workers=0"),  # noqa: B008
    ],
)
def test_a_mistake_is_refused_before_anything_runs(compare, carried_out, change, message):
    with pytest.raises(RlkitError, match=message):
        compare(**{"specs": LEARNER, "envs": Bandit, **change})
    assert not carried_out


def test_the_command_prints_the_table_and_fails_if_a_run_does(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text(
        "preset: q-learning\nnetwork: {bounds: [[-1, 1], [-1, 1], [-1, 1], [-1, 1]]}"
    )
    line = f"--steps 20 --seeds 2 --points 1 --episodes 1 --backend eager --workers 0 --out {tmp_path}"
    command = ["compare", "--env", "CartPole-v1", *line.split(), str(tmp_path / "mine.yaml")]
    assert main(command) == 0
    printed = capsys.readouterr()
    assert "Reached 475" in printed.out
    assert "2/2 runs" in printed.err
    assert main([*command, "sarsa"]) == 1
    assert [(row["spec"], row["failed"]) for row in rows_of(tmp_path / "summary.csv")] == [
        ("mine", "0"),
        ("sarsa", "2"),
    ]
