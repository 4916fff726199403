from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlkit.experiments import statistics

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "bimodal": lambda rng, size: rng.normal(size=size) + 8 * (rng.random(size) < 0.7),
}
tied_scores = st.lists(st.integers(0, 3), min_size=2, max_size=5)


def test_the_interquartile_mean_drops_a_quarter_from_each_end():
    assert statistics.interquartile_mean([1000, 2, 3, 4, 5, -1000, 0, 7]) == 3.5


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seeds", [5, 10, 20])
def test_intervals_cover_the_true_iqm_about_95_percent_of_the_time(shape, seeds):
    rng = np.random.default_rng(0)
    truth = statistics.interquartile_mean(SHAPES[shape](rng, 400_000))
    _, low, high = statistics.estimate_iqm(SHAPES[shape](rng, (seeds, 1000)), resamples=499)
    assert 0.91 <= np.mean((low <= truth) & (truth <= high)) <= 0.985


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_intervals_cover_the_true_probability_of_beating(shift):
    rng = np.random.default_rng(0)
    truth = np.mean(rng.normal(shift, 2**0.5, 400_000) > 0)
    found = [
        statistics.probability_of_beating(rng.normal(shift, 1, 10), rng.normal(0, 1, 10)) for _ in range(500)
    ]
    assert 0.925 <= np.mean([low <= truth <= high for _, low, high in found]) <= 0.995


def test_samples_that_do_not_overlap_give_no_certainty():
    chance, low, high = statistics.probability_of_beating([4, 5, 6], [1, 2, 3])
    assert chance == high == 1
    assert low < 0.6


def test_equal_scores_have_a_point_interval_and_too_few_have_none():
    assert statistics.estimate_iqm([500] * 5) == (500, 500, 500)
    assert np.isnan(statistics.estimate_iqm([1, 2])[1:]).all()


def test_ten_seeds_give_no_interval_past_the_best_run():
    assert statistics.estimate_iqm([500] * 6 + [100, 200, 300, 400]).high == 500


def wins(first, second):
    return np.mean([(a > b) + (a == b) / 2 for a in first for b in second])


@given(tied_scores, tied_scores)
def test_the_probability_and_its_p_value_agree_with_counting(first, second):
    chance, low, high = statistics.probability_of_beating(first, second)
    assert low <= chance == pytest.approx(wins(first, second))
    assert chance <= high
    pooled = np.array(first + second)
    splits = [list(own) for own in combinations(range(len(pooled)), len(first))]
    null = np.array([wins(pooled[own], np.delete(pooled, own)) for own in splits])
    tail = min(np.mean(null <= chance + 1e-9), np.mean(null >= chance - 1e-9))
    assert statistics.p_value(first, second) == pytest.approx(min(1, 2 * tail))


def test_holm_multiplies_the_smallest_most_and_keeps_the_order():
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert statistics.holm([]) == []
