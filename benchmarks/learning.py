"""Trains presets from scratch and scores the final greedy agent. Prints Markdown tables.

Runs go two at a time, on one thread each, and their seconds are the process's CPU time in `learn`.
The seeds start at 1000; tuning used seeds below 200.
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import fmean
from typing import Any, NamedTuple

import torch

import rlkit

FIRST_SEED = 1000


class Task(NamedTuple):
    learner: str
    """A preset, or `sb3-zoo`, `sb3-defaults` or `random`."""
    env: str
    steps: int
    mark: float | None
    episodes: int = 50


CLASSIC = [
    ("CartPole-v1", 50_000, 475),
    ("Acrobot-v1", 100_000, -100),
    ("MountainCar-v0", 120_000, -110),
    ("LunarLander-v3", 100_000, 200),
]
UNSEEN = [
    ("FrozenLake-v1", 100_000),
    ("Taxi-v4", 100_000),
    ("Blackjack-v1", 100_000),
    ("MinAtar/Breakout-v1", 100_000),
]
DQN_PRESETS = ("dqn", "nature-dqn", "double-dqn", "dueling-dqn")
SUITES = {
    "default": [Task("default", *row) for row in CLASSIC],
    "sb3-zoo": [Task("sb3-zoo", *row) for row in CLASSIC],
    "sb3-defaults": [Task("sb3-defaults", *row) for row in CLASSIC],
    "dqn": [Task(preset, "CartPole-v0", 50_000, 195) for preset in DQN_PRESETS],
    "plugins": [
        Task(preset, "CartPole-v1", 500_000 if preset == "pqn.pqn" else 100_000, 475)
        for preset in rlkit.presets()
        if "." in preset
    ],
    "unseen": [Task(learner, *row, None, 500) for row in UNSEEN for learner in ("default", "random")],
    "tables": [
        Task("q-learning", "CliffWalking-v1", 50_000, -13, 1),
        Task("sarsa", "CliffWalking-v1", 50_000, -17, 1),
        Task("q-learning", "Taxi-v4", 100_000, 7, 500),
    ],
    "minatar": [
        Task("minatar", "MinAtar/Breakout-v1", 1_000_000, 10),
        Task("minatar", "MinAtar/SpaceInvaders-v1", 1_000_000, 44),
    ],
}

# RL Baselines3 Zoo's tuned DQN settings (hyperparams/dqn.yml). All four use two layers of 256.
ZOO_FIELDS = (
    *("learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma", "target_update_interval"),
    *("train_freq", "gradient_steps", "exploration_fraction", "exploration_final_eps"),
)
ZOO = {
    "CartPole-v1": (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    "Acrobot-v1": (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    "MountainCar-v0": (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
    "LunarLander-v3": (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
}


def build(task: Task, seed: int) -> tuple[Any, Any]:
    """Something with `learn`, and a function that scores it."""
    if not task.learner.startswith("sb3"):
        is_random = task.learner == "random"
        agent = rlkit.Agent(
            task.env, {"exploration": 1.0} if is_random else task.learner, seed=seed, device="cpu"
        )
        score = partial(
            rlkit.evaluate, agent, episodes=task.episodes, seed=seed + 10**6, deterministic=not is_random
        )
        return agent, lambda: score().mean
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    tuned = dict(zip(ZOO_FIELDS, ZOO[task.env], strict=True), policy_kwargs={"net_arch": [256, 256]})
    model = DQN(
        "MlpPolicy", task.env, seed=seed, device="cpu", **(tuned if task.learner == "sb3-zoo" else {})
    )
    return model, lambda: evaluate_policy(model, make_vec_env(task.env, seed=seed + 10**6), task.episodes)[0]


def run(task: Task, seed: int) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    learner, score = build(task, seed)
    start = time.process_time()
    if task.learner != "random":
        learner.learn(task.steps)
    seconds = time.process_time() - start
    return score(), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="+", metavar="SUITE[:SEEDS]", help=f"{', '.join(SUITES)}; 10 seeds by default"
    )
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        jobs = [
            (task, [pool.submit(run, task, FIRST_SEED + index) for index in range(int(seeds or 10))])
            for name, _, seeds in (suite.partition(":") for suite in options.suites)
            for task in SUITES[name]
        ]
        print(
            "| Learner | Env | Steps | Mark | Seeds that met it | Mean | Each seed | Seconds a run |\n"
            + "|---" * 8
            + "|"
        )
        for task, futures in jobs:
            scores, seconds = zip(*(future.result() for future in futures), strict=True)
            met = "" if task.mark is None else f"{sum(score >= task.mark for score in scores)}/{len(scores)}"
            each = ", ".join(f"{score:.3g}" for score in scores)
            cells = (
                task.learner,
                task.env,
                f"{task.steps:,}",
                task.mark or "",
                met,
                f"{fmean(scores):.3g}",
                each,
            )
            print("|", " | ".join(map(str, cells)), f"| {fmean(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    main()
