from functools import partial
from typing import Literal

import optuna
import pytest

import rlkit
from rlkit.cli import main
from rlkit.core.errors import ExperimentError, SpecError
from rlkit.envs import Recipe
from rlkit.experiments import packed_run
from rlkit.experiments.run import Procedure, Result, Run, Task
from rlkit.experiments.space import Space
from rlkit.parts import Backup, TargetSpec
from tests.experiments.toys import IDLER, LEARNER, QUICK, Bandit

pytestmark = pytest.mark.usefixtures("no_figure")
GAMMA = {"gamma": {"low": 0, "high": 1}}


class Tempered(TargetSpec):
    kind: Literal["tempered"] = "tempered"
    temperature: float = 1.0

    def backup(self, step):
        return Backup.of_distribution((step.target_next / self.temperature).softmax(-1))


@pytest.fixture
def tune(tmp_path):
    return partial(rlkit.tune, **QUICK, workers=0, out=tmp_path, seeds=2, fresh_seeds=2)


@pytest.fixture
def pretended(monkeypatch):
    """Runs are not trained: their score is highest at a gamma of 0.3, and they diverge above 0.8."""
    runs = []

    def pretend(run):
        runs.append(run)
        if run.spec.gamma > 0.8:
            return Result(error="diverged", diverged=True)
        score = -abs(run.spec.gamma - 0.3) + run.seed / 1000
        pruned = any(floor is not None and score < floor for floor in run.floors)
        return Result(returns=[score] * 4, seconds=[1] * 4, probes=[{}] * 4, pruned=pruned)

    monkeypatch.setattr(packed_run, "carry_out", pretend)
    return runs


def test_it_writes_the_best_spec_and_scores_it_on_fresh_seeds(tune, carried_out, tmp_path):
    result = tune(IDLER, Bandit, {"learner.learning_rate": [0.0, 0.5]}, trials=3, seed=10, fresh_seeds=4)
    assert (
        rlkit.load_spec(tmp_path / "best.yaml")
        == result.spec
        == IDLER.replace(**{"learner.learning_rate": 0.5})
    )
    assert {run.seed for run in carried_out[:-8]} == {10, 11}
    assert result.check.seeds == [12, 13, 14, 15]
    assert "tuned is better" in (tmp_path / "report.md").read_text()


def test_a_run_stops_at_the_first_floor_that_its_best_return_is_below():
    procedure = Procedure(20, 4, 2, None, None, "cpu", "eager")
    for spec, points in ((IDLER, 2), (LEARNER, 4)):
        result = packed_run.carry_out(
            Run(spec, Task(Recipe(Bandit), Recipe(Bandit)), 0, procedure, floors=(None, 0.5, 0.5, None))
        )
        assert (len(result.returns), result.pruned) == (points, points < 4)


def test_the_search_closes_in_and_spends_one_seed_on_a_poor_trial(tune, pretended):
    result = tune(LEARNER.replace(gamma=0.7), Bandit, GAMMA, trials=28)
    assert result.spec.gamma == pytest.approx(0.3, abs=0.03)
    assert result.study.best_trial.number == result.best.number
    seeds_run = {(trial.state, len(trial.results)) for trial in result.trials}
    assert seeds_run == {("complete", 2), ("pruned", 1), ("failed", 1)}
    assert "pruned" not in {
        trial.state
        for trial in tune(LEARNER.replace(gamma=0.7), Bandit, GAMMA, trials=12, prune=False).trials
    }


def test_a_study_that_is_cut_short_or_extended_is_the_same_study(tune, pretended, tmp_path, monkeypatch):
    study = partial(tune, LEARNER.replace(gamma=0.7), Bandit, GAMMA)
    study(trials=18, out=tmp_path / "whole")
    whole, pretend = list(pretended), packed_run.carry_out
    pretended.clear()

    def interrupted(run):
        if len(pretended) == 15:
            raise KeyboardInterrupt
        return pretend(run)

    with monkeypatch.context() as patch:
        patch.setattr(packed_run, "carry_out", interrupted)
        with pytest.raises(KeyboardInterrupt):
            study(trials=18)
    study(trials=18)
    assert pretended == whole
    study(trials=6, out=tmp_path / "extended")
    pretended.clear()
    study(trials=18, out=tmp_path / "extended", reuse=True)
    assert whole[0] not in pretended
    assert (
        len(
            {
                (folder / "trials.csv").read_text()
                for folder in (tmp_path, tmp_path / "whole", tmp_path / "extended")
            }
        )
        == 1
    )


def test_it_is_an_error_if_every_trial_fails(tune, pretended):
    with pytest.raises(ExperimentError, match="diverged"):
        tune(LEARNER, Bandit, {"gamma": [0.9, 1]}, trials=2)


def test_a_space_reaches_any_field_with_values_of_its_type():
    fields = {
        **GAMMA,
        "learner.batch_size": {"low": 8, "high": 1e2, "log": True},
        "network.hidden": [[8], [8, 8]],
        "learner.target_sync": [{"kind": "polyak", "tau": 0.5}],
        "target": [Tempered()],
        "target.temperature": {"low": 0.1, "high": 2.0},
    }
    space = Space(fields, rlkit.preset("nature-dqn"))
    spec = space.apply(space.suggest(optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()))
    assert 0 < spec.gamma < 1
    assert 8 <= spec.learner.batch_size <= 100
    assert spec.network.hidden in ((8,), (8, 8))
    assert spec.learner.target_sync.tau == 0.5
    assert spec.target.temperature != 1


def test_values_that_do_not_fit_together_fail_their_trial_alone(tune, pretended):
    space = {"target": ["vanilla", "double"], "network.tables": [1, 2]}
    result = tune(LEARNER.replace(gamma=0.5), Bandit, space, trials=10)
    for trial in result.trials:
        assert (trial.state == "failed") == (trial.changes == {"target": "double", "network.tables": 1})
    assert "needs a second estimate" in str(result)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "one or more fields"),
        ({"gama": [0.5]}, "Did you mean 'gamma'"),
        ({"gamma": {"low": 0.5, "high": 2}}, "tries gamma = 2"),
        ({"gamma": {"low": 1, "high": 0}}, "must be below"),
        ({"gamma": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"gamma": {"min": 0, "high": 1}}, "unknown field 'min'"),
        ({"gamma": (0, 1)}, "a list of choices"),
        ({"gamma": []}, "a list of choices"),
    ],
)
def test_a_faulty_space_is_refused_before_anything_runs(tune, carried_out, space, message):
    with pytest.raises(SpecError, match=message):
        tune(LEARNER, Bandit, space)
    assert not carried_out


def test_the_command_joins_a_space_file_and_single_fields(tmp_path, pretended, capsys):
    (tmp_path / "space.yaml").write_text("gamma: {low: 0.1, high: 0.5}")
    line = f"--preset sarsa --steps 20 --points 4 --trials 3 --workers 0 --out {tmp_path} --set gamma=0.7"
    searches = ["--space", str(tmp_path / "space.yaml"), "--search", "n_steps=[2]"]
    assert main(["tune", "FrozenLake-v1", *line.split(), *searches]) == 0
    best = rlkit.load_spec(tmp_path / "best.yaml")
    assert (best.gamma <= 0.5, best.n_steps, best.target.kind) == (True, 2, "sarsa")
    assert "fresh seeds from 3 up" in capsys.readouterr().out
