"""What a handful of seeds does and does not show. Scores are `[seeds]`, or `[seeds, points]` for curves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

ALPHA = 0.05
FEWEST_SEEDS = 3
"""With fewer there is no interval."""
_Z = stats.norm.isf(ALPHA / 2)
_SEEDS_THAT_BRACKET = 10
"""With so many, the truth is almost never beyond the worst or the best run."""
_MAX_EXACT_SPLITS = 15_000


class Estimate(NamedTuple):
    """A value and its 95% interval: numbers, or one of each for every point of a curve."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: ArrayLike, axis: int = 0) -> np.ndarray:
    """The mean without the lowest and the highest quarter (Agarwal et al., 2021)."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def estimate_iqm(scores: ArrayLike, resamples: int = 4_999) -> Estimate:
    """A percentile bootstrap over seeds, with each arm stretched by `t(n - 1) / z`.

    Unstretched, it covers the truth only about 88% of the time with 5 seeds and 93% with 10: like a normal
    interval in place of Student's, it takes the sample's spread for the true one.
    """
    scores = np.asarray(scores, dtype=float)
    value = interquartile_mean(scores)
    if len(scores) < FEWEST_SEEDS:
        return Estimate(value, value * np.nan, value * np.nan)
    interval = stats.bootstrap(
        (scores,),
        interquartile_mean,
        n_resamples=resamples,
        batch=max(1, 2**22 // scores.size),
        confidence_level=1 - ALPHA,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    stretch = stats.t.isf(ALPHA / 2, len(scores) - 1) / _Z
    ends = [value + stretch * (end - value) for end in interval]
    if len(scores) >= _SEEDS_THAT_BRACKET:
        ends = [np.clip(end, scores.min(0), scores.max(0)) for end in ends]
    return Estimate(value, *ends)


def probability_of_beating(first: ArrayLike, second: ArrayLike) -> tuple[float, float, float]:
    """The chance that a run of `first` scores above one of `second`, a tie counting half; and its interval.

    The interval is Newcombe's score interval (2006). A bootstrap would claim certainty whenever the two
    samples happen not to overlap.
    """
    signs = np.sign(np.subtract.outer(first, second))
    seen, others = float(signs.mean() + 1) / 2, sum(signs.shape) / 2 - 1

    def excess(chance: float) -> float:
        shape = 1 + others * ((1 - chance) / (2 - chance) + chance / (1 + chance))
        return abs(seen - chance) - _Z * math.sqrt(chance * (1 - chance) * shape / signs.size)

    inside = min(max(seen, 1e-12), 1 - 1e-12)
    low, high = (end if seen == end else optimize.brentq(excess, inside, end) for end in (0.0, 1.0))
    return seen, low, high


def p_value(first: ArrayLike, second: ArrayLike) -> float:
    """Of the two-sided Mann-Whitney test. Small samples are split in every way, which is right with ties."""
    ranks, size = stats.rankdata(np.concatenate([first, second])), np.size(first)
    if np.ptp(ranks) == 0 or min(size, len(ranks) - size) < 2:
        return 1.0
    if math.comb(len(ranks), size) > _MAX_EXACT_SPLITS:
        return float(stats.mannwhitneyu(first, second).pvalue)
    samples = ranks[:size], ranks[size:]
    test = stats.permutation_test(samples, lambda own, _, axis: own.sum(axis), n_resamples=np.inf)
    return float(test.pvalue)


def smallest_p_value(seeds: int) -> float:
    """That `p_value` can give for two samples of this size."""
    return 2 / math.comb(2 * seeds, seeds)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of even one false finding is at most the level (Holm, 1979)."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in adjusted[np.argsort(order)]]
