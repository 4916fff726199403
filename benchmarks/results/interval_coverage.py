"""How often the 95% interval of `rlkit compare` covers the true IQM, beside a plain percentile bootstrap's.

python benchmarks/results/interval_coverage.py
"""

import numpy as np
from scipy import stats

from rlkit.experiments.statistics import estimate_iqm, interquartile_mean

SAMPLES, RESAMPLES, SEEDS = 4000, 999, (5, 10, 20)
rng = np.random.default_rng(1)
SHAPES = {
    "Normal": lambda size: rng.normal(size=size),
    "Skewed (log-normal)": lambda size: rng.lognormal(size=size),
    "Bimodal (3 runs in 10 fail)": lambda size: rng.normal(size=size) + 8 * (rng.random(size) < 0.7),
    "Capped (half reach the top score)": lambda size: np.minimum(rng.normal(size=size), 0),
}


def coverages(draw, seeds):
    truth, scores = interquartile_mean(draw(2_000_000)), draw((seeds, SAMPLES))
    plain = stats.bootstrap(
        (scores,), interquartile_mean, n_resamples=RESAMPLES, batch=50, method="percentile", rng=rng
    ).confidence_interval
    return [
        np.mean((low <= truth) & (truth <= high))
        for low, high in (estimate_iqm(scores, RESAMPLES)[1:], plain)
    ]


if __name__ == "__main__":
    print("| Scores |", *(f"{seeds} seeds |" for seeds in SEEDS))
    print("|---" * (1 + len(SEEDS)) + "|")
    for name, draw in SHAPES.items():
        print(f"| {name} |", *("{:.1%} ({:.1%}) |".format(*coverages(draw, seeds)) for seeds in SEEDS))
