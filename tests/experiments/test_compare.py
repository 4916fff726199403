import csv
import threading
from functools import partial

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


def test_a_rerun_does_only_what_is_new_or_damaged(compare, carried_out, tmp_path):
    first = compare({"a": LEARNER}, Bandit, seeds=2)
    again = compare({"renamed": LEARNER, "twin": LEARNER}, Bandit, seeds=3)
    assert [run.seed for run in carried_out] == [0, 1, 2]
    assert np.array_equal(again.curves("twin")[:2], first.curves("a"))
    next((tmp_path / "runs").iterdir()).write_text('{"returns": [1')
    compare({"a": LEARNER}, Bandit, seeds=3)
    assert len(carried_out) == 4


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
    compare(**{**same, **change})
    assert len(carried_out) == 2


def test_a_failed_run_is_reported_and_tried_again(compare, carried_out, caplog):
    for _ in range(2):
        result = compare(LEARNER, Bandit, seeds=3, probe=sabotage)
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
