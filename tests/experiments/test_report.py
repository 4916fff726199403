"""What is said of given scores. Nothing is trained here."""

import csv
import math
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.text import Text

from rlkit.experiments.comparing import Comparison
from rlkit.experiments.figures import save_comparison
from rlkit.experiments.report import write_files
from rlkit.experiments.run import Result

NAMES = ["=1+1", "-2+3", "@A1", "a;=b", r"$\nope$", "_x_ | **y**", "[/bold] <b>&amp;", "../[z](u) `c` ~~d~~"]


def comparison_of(curves, folder=None, env="env", threshold=None):
    """`curves` maps each spec to one curve, or one final score, for each seed. None is a failed run."""
    results = {
        (env, spec, seed): Result(error="boom") if curve is None else result_of(np.atleast_1d(curve))
        for spec, runs in curves.items()
        for seed, curve in enumerate(runs)
    }
    marks = [100 * (point + 1) for point in range(max(len(run.returns) for run in results.values()))]
    seeds = range(len(results) // len(curves))
    return Comparison(list(curves), {env: marks}, seeds, results, {env: threshold}, folder)


def result_of(curve):
    return Result(returns=list(curve), seconds=list(range(1, len(curve) + 1)), probes=[{}] * len(curve))


def test_it_names_the_better_spec_only_when_the_data_can_tell():
    base = np.arange(10.0)
    comparison = comparison_of({"a": base, "b": base + 1, "c": base + 20})
    verdicts = {(pair.first, pair.second): pair.differ for pair in comparison.pairs}
    assert verdicts == {("b", "a"): False, ("c", "a"): True, ("c", "b"): True}
    assert re.search(r"b +a +0.59 .* the data cannot tell them apart", str(comparison))
    assert re.search(r"c +a +1.00 .* c is better", str(comparison))


def test_many_equal_specs_rarely_give_even_one_false_finding():
    rng = np.random.default_rng(0)
    studies = [comparison_of(dict(zip("abcde", rng.normal(size=(5, 10)), strict=True))) for _ in range(100)]
    assert np.mean([any(pair.differ for pair in study.pairs) for study in studies]) <= 0.08


@pytest.mark.parametrize("seeds", [1, 2, 3])
def test_it_says_when_there_are_too_few_seeds_for_any_verdict(seeds):
    comparison = comparison_of({"a": [500] * seeds, "b": [9] * seeds})
    assert not comparison.pairs[0].differ
    assert "Use 4 or more" in str(comparison)


def test_runs_that_miss_the_threshold_or_fail_count_against_the_median():
    curves = {"most": [[5, 0, 0], [0, 5, 5], [0, 0, 0]], "few": [[5, 5, 5], [0, 0, 0], None]}
    most, few = comparison_of(curves, threshold=5).arrivals
    assert (most.reached, most.steps, most.seconds) == (2, 200, 2)
    assert (few.reached, few.steps) == (1, math.inf)


def test_a_spec_with_no_finished_run_is_still_listed(tmp_path):
    comparison = comparison_of({"good": [1, 2, 3], "bad": [None] * 3}, tmp_path)
    write_files(comparison)
    assert comparison.pairs == []
    assert re.search(r"bad +0 \(3 failed\) +n/a", str(comparison))


def test_names_stay_text_in_every_file(tmp_path):
    comparison = comparison_of(dict.fromkeys(NAMES, (-1, -2, -3)), tmp_path, env=NAMES[4], threshold=0)
    write_files(comparison)

    for path in tmp_path.glob("*.csv"):
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        risky = [cell for cell in cells if re.search(r"(^|;)[=+@-]", cell)]
        assert all(math.isfinite(float(cell)) for cell in risky)

    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse((tmp_path / "report.md").read_text())
    pieces = [piece for token in tokens for piece in token.children or ()]
    assert [piece.type for piece in pieces if piece.type != "text"] == ["image"]
    assert set(NAMES) <= {piece.content for piece in pieces}

    figure = save_comparison(comparison, tmp_path / "again.png")
    assert set(NAMES) <= {text.get_text() for text in figure.findobj(Text)}
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert all(name in str(comparison) for name in NAMES)


def test_a_spec_that_mostly_diverges_is_not_called_better_for_the_runs_that_are_left():
    comparison = comparison_of({"steady": [[10, 400]] * 12, "wild": [[20, 500]] * 12})
    for seed in range(8):
        comparison.results["env", "wild", seed] = Result(error="the loss is not finite", diverged=True)
    assert comparison.scores("wild").tolist() == [10] * 8 + [500] * 4
    assert [(row.iqm < 100, row.runs, row.failed) for row in comparison.summary] == [
        (False, 12, 0),
        (True, 4, 8),
    ]
    assert comparison.pairs[0].first == "steady"
