"""The final greedy score of every plugin preset on CartPole-v1, on seeds that they were not tuned on."""

import argparse
import statistics
import time

import torch

import rlkit

GOAL, EPISODES = 475, 20
# The preset, its envs and its steps.
RUNS = [
    ("rainbow.rainbow", 1, 100_000),
    ("rainbow.c51", 1, 100_000),
    ("rainbow.qr-dqn", 1, 100_000),
    ("rainbow.iqn", 1, 100_000),
    ("munchausen.munchausen", 1, 100_000),
    ("pqn.pqn", 1, 500_000),
    ("pqn.pqn", 8, 500_000),
]


def score(preset: str, n_envs: int, steps: int, seed: int) -> tuple[float, float]:
    """The mean return of the final agent, and the CPU seconds that its training took."""
    start = time.process_time()
    agent = rlkit.Agent("CartPole-v1", preset, seed=seed, n_envs=n_envs, backend="numba").learn(steps)
    seconds = time.process_time() - start
    return rlkit.evaluate(agent, episodes=EPISODES, seed=10_000 + seed).mean, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    presets = sorted({preset for preset, *_ in RUNS})
    parser.add_argument("--presets", nargs="+", default=presets, choices=presets)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    options = parser.parse_args()
    torch.set_num_threads(1)

    print(f"| Preset | Envs | Steps | Mean of {EPISODES} episodes, by seed | Reach {GOAL} | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for preset, n_envs, steps in (run for run in RUNS if run[0] in options.presets):
        scores, seconds = zip(*(score(preset, n_envs, steps, seed) for seed in options.seeds), strict=True)
        listed, reached = ", ".join(f"{mean:.1f}" for mean in scores), sum(mean >= GOAL for mean in scores)
        print(
            f"| `{preset}` | {n_envs} | {steps:,} | {listed} | {reached}/{len(scores)} "
            f"| {statistics.median(seconds):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
