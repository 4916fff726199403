"""A comparison in words and tables, and its files."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlkit.experiments import statistics
from rlkit.experiments.document import Document, Heading, Table, write_csv, write_text
from rlkit.experiments.figures import save_comparison
from rlkit.experiments.findings import Arrival, Findings, Pair, Summary

_ROUGH_BELOW = 5
_MAX_ERROR_LENGTH = 300


def describe(comparison: Findings) -> Document:
    blocks: list[Heading | Table | str] = []
    for env in comparison.envs:
        blocks += _about_env(comparison, env)
    return Document([*blocks, *_failures(comparison), *_cautions(comparison)])


def _about_env(comparison: Findings, env: str) -> Iterator[Heading | Table | str]:
    yield Heading(f"{comparison.title(env)}, after {comparison.marks[env][-1]:,} steps")
    header = ["Spec", "Runs", "IQM return", "95% interval", "Worst", "Best"]
    rows = [_summary_cells(row) for row in comparison.summary if row.env == env]
    if arrivals := [row for row in comparison.arrivals if row.env == env]:
        header += [f"Reached {arrivals[0].threshold:g}", "Median steps", "Median seconds"]
        rows = [[*row, *_arrival_cells(arrival)] for row, arrival in zip(rows, arrivals, strict=True)]
    yield Table(header, rows)
    if pairs := [pair for pair in comparison.pairs if pair.env == env]:
        header = ["A", "B", "P(A beats B)", "95% interval", "Adjusted p", "Verdict"]
        yield Table(header, [_pair_cells(pair) for pair in pairs])


def number(value: float) -> str:
    if not math.isfinite(value):
        return "n/a"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _span(low: float, high: float) -> str:
    return f"{number(low)} to {number(high)}" if math.isfinite(low) else "n/a"


def _summary_cells(row: Summary) -> list[str]:
    runs = f"{row.runs} ({row.failed} failed)" if row.failed else str(row.runs)
    return [row.spec, runs, number(row.iqm), _span(row.low, row.high), number(row.worst), number(row.best)]


def _arrival_cells(row: Arrival) -> list[str]:
    times = [f"{row.steps:,}", number(row.seconds)] if math.isfinite(row.steps) else ["not reached"] * 2
    return [f"{row.reached} of {row.runs}", *times]


def _pair_cells(pair: Pair) -> list[str]:
    verdict = f"{pair.first} is better" if pair.differ else "the data cannot tell them apart"
    interval = f"{pair.low:.2f} to {pair.high:.2f}"
    return [pair.first, pair.second, f"{pair.probability:.2f}", interval, f"{pair.p_value:.2g}", verdict]


def _failures(comparison: Findings) -> Iterator[Heading | Table | str]:
    if not comparison.failures:
        return
    yield Heading("Failed runs")
    yield "Above, a run whose loss diverged has the lowest return seen on its env. The others are left out."
    counts = Counter((run.env, run.spec, run.error[:_MAX_ERROR_LENGTH]) for run in comparison.failures)
    rows = [[env, spec, str(count), error] for (env, spec, error), count in counts.items()]
    yield Table(["Env", "Spec", "Runs", "Error"], rows)


def _cautions(comparison: Findings) -> Iterator[str]:
    seeds, pairs = len(comparison.seeds), len(comparison.pairs)
    if seeds < statistics.FEWEST_SEEDS:
        yield f"An interval needs at least {statistics.FEWEST_SEEDS} seeds."
    elif seeds < _ROUGH_BELOW:
        yield f"With fewer than {_ROUGH_BELOW} seeds, the intervals are rough and often too narrow."
    if pairs > 1:
        yield (
            f"The verdicts allow for all {pairs} pairs: the chance that any of them is a false finding is at "
            f"most {statistics.ALPHA:.0%}. Each interval stands alone, so may leave out 0.5 with no verdict."
        )
    needed = next(n for n in range(1, 100) if statistics.smallest_p_value(n) * pairs <= statistics.ALPHA)
    if seeds < needed:
        yield f"So few seeds can never tell two specs apart, however different. Use {needed} or more."


def write_report(document: Document, folder: Path) -> None:
    write_text(folder / "report.md", document.as_markdown() + "\n![Learning curves](curves.png)\n")


def write_files(comparison: Findings) -> None:
    folder = comparison.folder
    write_report(describe(comparison), folder)
    write_csv(folder / "summary.csv", Summary._fields, comparison.summary)
    write_csv(folder / "pairs.csv", Pair._fields, comparison.pairs)
    write_csv(folder / "thresholds.csv", Arrival._fields, comparison.arrivals)
    header = [
        "env",
        "spec",
        "seed",
        "score",
        "seconds",
        "steps_to_threshold",
        "seconds_to_threshold",
        "error",
    ]
    write_csv(folder / "runs.csv", header, _run_rows(comparison))
    probes = sorted({name for run in comparison.results.values() for point in run.probes for name in point})
    header = ["env", "spec", "seed", "step", "return", *probes]
    write_csv(folder / "curves.csv", header, _curve_rows(comparison, probes))
    save_comparison(comparison, folder / "curves.png")


def _run_rows(comparison: Findings) -> Iterator[list[Any]]:
    for run, result in comparison.results.items():
        last = (result.returns[-1], result.seconds[-1]) if result.returns else (None, None)
        yield [*run, *last, *comparison.time_to_threshold(*run), result.error]


def _curve_rows(comparison: Findings, probes: list[str]) -> Iterator[list[Any]]:
    for run, result in comparison.results.items():
        for mark, mean, probed in zip(comparison.marks[run[0]], result.returns, result.probes, strict=False):
            yield [*run, mark, mean, *map(probed.get, probes)]
