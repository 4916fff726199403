"""The runs of a comparison, and what they show."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import numpy as np

from rlkit.experiments import statistics
from rlkit.experiments.run import Result


class Summary(NamedTuple):
    """The final scores of one spec on one env. `low` and `high` bound the 95% interval of `iqm`."""

    env: str
    spec: str
    runs: int
    failed: int
    iqm: float
    low: float
    high: float
    worst: float
    best: float


class Pair(NamedTuple):
    """`probability` is the chance that a run of `first` beats one of `second`; it is at least a half."""

    env: str
    first: str
    second: str
    probability: float
    low: float
    high: float
    p_value: float
    """Adjusted for the number of pairs in the whole comparison."""
    differ: bool


class Arrival(NamedTuple):
    """The median run's first evaluation at or above the threshold; infinite unless most runs get there."""

    env: str
    spec: str
    threshold: float
    reached: int
    runs: int
    steps: float
    seconds: float


class Failure(NamedTuple):
    env: str
    spec: str
    seed: int
    error: str
    traceback: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The results of every run, and the statistics that follow from them."""

    specs: Sequence[str]
    marks: Mapping[str, Sequence[int]]
    """For each env, the steps at which its runs were evaluated."""
    seeds: Sequence[int]
    results: Mapping[tuple[str, str, int], Result]
    """By env, spec and seed."""
    thresholds: Mapping[str, float | None]
    folder: Path
    baselines: Sequence[str] = ()
    """The `specs` that are plain functions."""
    held_out: Mapping[str, str] = field(default_factory=dict)
    """For each env whose runs were scored on another, that one."""

    @property
    def envs(self) -> list[str]:
        return list(self.marks)

    def title(self, env: str) -> str:
        return f"{env}, scored on {self.held_out[env]}" if env in self.held_out else env

    def curves(self, spec: str, env: str | None = None, *, probe: str | None = None) -> np.ndarray:
        """`[scored runs, marks]`: the greedy agent's mean return, or one of the probe's measures.

        A run that diverged has the lowest return that any evaluation on the env gave, since leaving it out
        would flatter its spec. Any other failure says nothing of the spec, and is left out.
        """
        if env is None and len(self.envs) > 1:
            raise KeyError(f"name one of the envs {self.envs}")
        env = env or self.envs[0]
        rows, points = [], len(self.marks[env])
        for result in (self.results[env, spec, seed] for seed in self.seeds):
            if result.error is None and probe is None:
                rows.append(result.returns)
            elif result.error is None and probe is not None:
                rows.append([math.nan if spec in self.baselines else one[probe] for one in result.probes])
            elif result.diverged and env in self._lowest:
                rows.append([self._lowest[env] if probe is None else math.nan] * points)
        return np.reshape(rows, (len(rows), points))

    @cached_property
    def _lowest(self) -> dict[str, float]:
        lowest: dict[str, float] = {}
        for (env, *_), result in self.results.items():
            if result.returns:
                lowest[env] = min(lowest.get(env, math.inf), *result.returns)
        return lowest

    def scores(self, spec: str, env: str | None = None) -> np.ndarray:
        """`[scored runs]`: the mean return of each final agent."""
        return self.curves(spec, env)[:, -1]

    @cached_property
    def summary(self) -> list[Summary]:
        return [self._summarise(env, spec) for env in self.envs for spec in self.specs]

    def _summarise(self, env: str, spec: str) -> Summary:
        scores = self.scores(spec, env)
        figures = (
            [*statistics.estimate_iqm(scores), min(scores), max(scores)] if len(scores) else [math.nan] * 5
        )
        failed = sum(self.results[env, spec, seed].error is not None for seed in self.seeds)
        return Summary(env, spec, len(self.seeds) - failed, failed, *map(float, figures))

    @cached_property
    def pairs(self) -> list[Pair]:
        found, p_values = [], []
        for env in self.envs:
            scores = {spec: own for spec in self.specs if len(own := self.scores(spec, env))}
            for first, second in combinations(scores, 2):
                chance, low, high = statistics.probability_of_beating(scores[first], scores[second])
                p_values.append(statistics.p_value(scores[first], scores[second]))
                ahead = env, first, second, chance, low, high
                found.append(ahead if chance >= 0.5 else (env, second, first, 1 - chance, 1 - high, 1 - low))
        adjusted = statistics.holm(p_values)
        return [Pair(*pair, p, p <= statistics.ALPHA) for pair, p in zip(found, adjusted, strict=True)]

    @cached_property
    def arrivals(self) -> list[Arrival]:
        return [
            self._arrival(env, spec, threshold)
            for env, threshold in self.thresholds.items()
            for spec in self.specs
            if threshold is not None
        ]

    def _arrival(self, env: str, spec: str, threshold: float) -> Arrival:
        steps, seconds = zip(*(self.time_to_threshold(env, spec, seed) for seed in self.seeds), strict=True)
        reached = sum(map(math.isfinite, steps))
        return Arrival(env, spec, threshold, reached, len(steps), median_high(steps), median_high(seconds))

    def time_to_threshold(self, env: str, spec: str, seed: int) -> tuple[float, float]:
        """Steps and seconds. Both are infinite for a run that never got there, or failed."""
        result, threshold = self.results[env, spec, seed], self.thresholds[env]
        for mark, mean, seconds in zip(self.marks[env], result.returns, result.seconds, strict=False):
            if threshold is not None and mean >= threshold:
                return 0 if spec in self.baselines else mark, seconds
        return math.inf, math.inf

    @property
    def failures(self) -> list[Failure]:
        return [
            Failure(*run, result.error, result.traceback)
            for run, result in self.results.items()
            if result.error is not None
        ]
