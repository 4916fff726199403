"""`rlkit.tune`: search for a better spec, then check it on seeds that the search never saw."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlkit.agent.spec import AgentSpec, SpecLike, resolve_spec
from rlkit.core.arguments import require_count, resolve_seed
from rlkit.core.errors import ExperimentError, SpecError
from rlkit.envs.recipe import Wrapper
from rlkit.experiments import arguments
from rlkit.experiments.comparing import Comparison, run_comparison
from rlkit.experiments.document import Document, Heading, Table, write_csv, write_text
from rlkit.experiments.report import describe, number, write_report
from rlkit.experiments.run import EnvLike, Procedure
from rlkit.experiments.runner import Runner
from rlkit.experiments.space import Space, SpaceLike, label_of

if TYPE_CHECKING:
    from optuna import Study

    from rlkit.experiments.search import Search, Trial


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `rlkit.tune` returns. Printing it gives the report."""

    spec: AgentSpec
    """The best trial's, also written to `best.yaml`."""
    best: "Trial"
    trials: "list[Trial]"
    check: Comparison
    """`tuned` against `base`, on fresh seeds."""
    study: "Study"
    """For Optuna's own plots and importances."""

    def describe(self) -> Document:
        counts, seeds = Counter(trial.state for trial in self.trials), self.check.seeds
        errors = [f"The first failure: {trial.error}" for trial in self.trials if trial.error]
        changes = self.best.changes.items()
        rows = [
            [path, f"{value:.4g}" if isinstance(value, float) else label_of(value)] for path, value in changes
        ]
        return Document(
            [
                Heading(f"Best of {len(self.trials)} trials: number {self.best.number}"),
                f"{counts['complete']} complete, {counts['pruned']} pruned, {counts['failed']} failed.",
                *errors[:1],
                Table(["Field", "Value"], rows),
                f"It scored {number(self.best.score)} in the search, where a winner is partly lucky. "
                f"The scores to quote are those below, on fresh seeds from {seeds[0]} up.",
                *describe(self.check).blocks,
            ]
        )

    def __str__(self) -> str:
        return self.describe().as_text()

    __repr__ = __str__

    def _repr_markdown_(self) -> str:
        return self.describe().as_markdown()


def tune(
    spec: SpecLike,
    env: EnvLike,
    space: SpaceLike,
    *,
    steps: int,
    trials: int = 40,
    seeds: int = 3,
    fresh_seeds: int = 10,
    seed: int = 0,
    batch: int = 4,
    prune: bool = True,
    out: str | os.PathLike[str] = "runs/tune",
    reuse: bool | None = None,
    points: int = 10,
    episodes: int = 10,
    max_steps: int | None = None,
    n_envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Iterable[Wrapper] | None = None,
    eval_env: EnvLike | None = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    device: str = "cpu",
    backend: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
    progress_bar: bool = True,
) -> Tuning:
    """Search `space` for the changes to `spec` that give the highest final return on `env`.

    The same command resumes a study that was cut short; `reuse=True` with more `trials` extends one. The
    arguments from `out` on are those of `rlkit.compare`.

    Args:
        space: By dotted path, a list of choices or `{"low", "high", "log", "step"}`; or a YAML file of that.
        seeds: Runs for each trial. Its score is their mean.
        fresh_seeds: Runs of the best spec, and of `spec`, afterwards.
        seed: Fixes the study. Trials run the seeds from this one up, and the fresh seeds follow them.
        batch: Trials that run at once. It is part of the study, so it does not follow the number of workers.
        prune: Whether to stop a trial whose first seed falls behind the median of the complete ones.
    """
    if find_spec("optuna") is None:
        raise SpecError('tuning needs Optuna. In a clone of rlkit, run: pip install ".[tune]"')
    from rlkit.experiments.search import Search

    base = resolve_spec(spec)
    ((name, task),) = arguments.named_tasks([env], env_kwargs, wrappers, eval_env, eval_env_kwargs).items()
    trials, batch = require_count("trials", trials, least=1), require_count("batch", batch, least=1)
    seeds, fresh_seeds = (
        require_count("seeds", seeds, least=1),
        require_count("fresh_seeds", fresh_seeds, least=1),
    )
    arguments.require_few_runs(trials * seeds + 2 * fresh_seeds)
    seed = require_count("seed", seed)
    every_seed = list(map(resolve_seed, range(seed, seed + seeds + fresh_seeds)))
    procedure = Procedure(steps, points, episodes, max_steps, n_envs, device, backend)
    search = Search(Space(space, base), task, procedure, every_seed[:seeds], prune)

    with Runner(out, reuse, workers, ray, progress_bar) as runner:
        for done in range(0, trials, batch):
            size = min(batch, trials - done)
            search.run_batch(runner, size, f"Trials {done + 1} to {done + size} of {trials}")
            _write_trials(search, runner.folder)
        if not search.complete:
            raise ExperimentError(f"every trial failed. The first: {search.trials[0].error}")
        # Where many trials end on an env's highest score, the fastest learner wins.
        best = max(search.complete, key=lambda trial: (trial.score, trial.mean_return))
        assert best.spec is not None
        write_text(runner.folder / "best.yaml", best.spec.to_yaml())
        specs = {"tuned": best.spec, "base": base}
        check = run_comparison(runner, specs, {name: task}, every_seed[seeds:], {name: procedure}, {})
    tuning = Tuning(best.spec, best, search.trials, check, search.study)
    write_report(tuning.describe(), check.folder)
    return tuning


def _write_trials(search: "Search", folder: Path) -> None:
    rows = []
    for trial in search.trials:
        values = [
            value if isinstance(value, int | float) else label_of(value) for value in trial.changes.values()
        ]
        rows.append([trial.number, trial.state, trial.score, trial.mean_return, *values, trial.error])
    header = ["trial", "state", "score", "mean_return", *search.trials[0].changes, "error"]
    write_csv(folder / "trials.csv", header, rows)
