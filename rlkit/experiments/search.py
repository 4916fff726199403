"""The search of `rlkit.tune`: Optuna proposes a batch of trials, the batch runs, and Optuna is told.

Nothing depends on which run ends first, so a study is fixed by its seed and its batch size. That is also how
it resumes: it is played again from the start, and the runs that it asks for are found already finished.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any, Literal

import optuna

from rlkit.agent.spec import AgentSpec
from rlkit.core.errors import SpecError
from rlkit.experiments.run import Procedure, Result, Run, Task
from rlkit.experiments.runner import Runner
from rlkit.experiments.space import Space

_COMPLETE_BEFORE_PRUNING = 4


@dataclass(frozen=True)
class Trial:
    number: int
    changes: dict[str, Any]
    """By dotted path."""
    spec: AgentSpec | None
    """None if the changes do not fit together."""
    results: Sequence[Result] = ()
    """One for each seed that it ran."""

    @property
    def error(self) -> str | None:
        return next((result.error for result in self.results if result.error), None)

    @property
    def state(self) -> Literal["complete", "pruned", "failed"]:
        return "failed" if self.error else "pruned" if self.results[0].pruned else "complete"

    @property
    def score(self) -> float:
        """The mean over seeds of the final return; NaN unless complete."""
        return fmean(run.returns[-1] for run in self.results) if self.state == "complete" else math.nan

    @property
    def mean_return(self) -> float:
        """Over the whole learning curve, so higher for a faster learner; NaN unless complete."""
        return fmean(fmean(run.returns) for run in self.results) if self.state == "complete" else math.nan


class Search:
    def __init__(
        self, space: Space, task: Task, procedure: Procedure, seeds: Sequence[int], prune: bool
    ) -> None:
        self._space, self._task, self._procedure = space, task, procedure
        self._seeds, self._prune = seeds, prune
        self.trials: list[Trial] = []
        # `constant_liar` keeps the trials of one batch apart.
        sampler = optuna.samplers.TPESampler(seed=seeds[0] % 2**32, constant_liar=True)
        with _quiet_optuna():
            self.study = optuna.create_study(study_name="rlkit", direction="maximize", sampler=sampler)

    @property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "complete"]

    def run_batch(self, runner: Runner, size: int, activity: str) -> None:
        """The first seed of each trial, which may be pruned; then the other seeds of those that were not."""
        with _quiet_optuna():
            asked = [self.study.ask() for _ in range(size)]
            batch = [self._propose(trial) for trial in asked]
        batch = self._advance(runner, batch, self._seeds[:1], self._floors(), activity)
        batch = self._advance(runner, batch, self._seeds[1:], (), activity)
        with _quiet_optuna():
            for proposal, trial in zip(asked, batch, strict=True):
                self._tell(proposal, trial)
        self.trials += batch

    def _propose(self, proposal: optuna.Trial) -> Trial:
        changes = self._space.suggest(proposal)
        try:
            return Trial(proposal.number, changes, self._space.apply(changes))
        except SpecError as error:
            return Trial(proposal.number, changes, None, [Result(error=str(error))])

    def _floors(self) -> tuple[float | None, ...]:
        """The median rule, from a third of the run until just before its end."""
        curves = [trial.results[0].returns for trial in self.complete]
        if not self._prune or len(curves) < _COMPLETE_BEFORE_PRUNING:
            return ()
        steps = self._procedure.steps
        return tuple(
            median(returns) if steps <= 3 * mark < 3 * steps else None
            for mark, *returns in zip(self._procedure.marks, *curves, strict=True)
        )

    def _advance(
        self,
        runner: Runner,
        batch: list[Trial],
        seeds: Sequence[int],
        floors: tuple[float | None, ...],
        activity: str,
    ) -> list[Trial]:
        runs = {
            (trial.number, seed): Run(trial.spec, self._task, seed, self._procedure, floors)
            for trial in batch
            for seed in seeds
            if trial.spec is not None and (not trial.results or trial.state == "complete")
        }
        ended = list(zip(runs, runner.results(list(runs.values()), activity), strict=True))
        return [
            replace(trial, results=[*trial.results, *(new for (own, _), new in ended if own == trial.number)])
            for trial in batch
        ]

    def _tell(self, proposal: optuna.Trial, trial: Trial) -> None:
        if trial.error:
            proposal.set_user_attr("error", trial.error)
        else:
            for mark, mean in zip(self._procedure.marks, trial.results[0].returns, strict=False):
                proposal.report(mean, mark)
        if trial.state == "complete":
            self.study.tell(proposal, trial.score)
        else:  # TPE ranks a pruned trial as a poor one. It ignores a failed one, and would propose it again.
            self.study.tell(proposal, state=optuna.trial.TrialState.PRUNED)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
