"""Trains presets from scratch and scores the final greedy agent. Prints Markdown tables.

Runs go two at a time, on one thread each, and their seconds are the process's CPU time in `learn`.
The seeds start at 1000; tuning used seeds below 200.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from logging.handlers import BufferingHandler
from multiprocessing import get_context
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.wrappers import TransformReward

import rlkit

FIRST_SEED = 1000


class Task(NamedTuple):
    learner: str
    """A preset, or `sb3-zoo`, `sb3-defaults` or `random`."""
    env: str
    steps: int
    mark: float | None
    episodes: int = 50
    any_unit: bool = False
    """Whether each run learns from rewards times its own factor, from 1e-6 to 1e6."""


CLASSIC = [
    ("CartPole-v1", 50_000, 475),
    ("Acrobot-v1", 100_000, -100),
    ("MountainCar-v0", 120_000, -110),
    ("LunarLander-v3", 100_000, 200),
]
UNSEEN = [
    ("Taxi-v4", 100_000),
    ("Blackjack-v1", 100_000),
    ("MinAtar/Breakout-v1", 100_000),
]
PROBLEMS = {"inventory": 1 / 1.05, "battery": 0.95, "admission": 0.95, "replacement": 0.95}
"""The mark of each. See `against_the_best` for their scores."""
DQN_PRESETS = ("dqn", "nature-dqn", "double-dqn", "dueling-dqn")
SUITES = {
    "default": [Task("default", *row, any_unit=True) for row in CLASSIC],
    "frozen-lake": [Task("default", "FrozenLake-v1", 100_000, 0.7, 2000)],
    "problems": [
        Task("default", f"examples.problems.{name}:{name.title()}-v0", 100_000, mark, 200)
        for name, mark in PROBLEMS.items()
    ],
    "long": [
        Task(preset, "MinAtar/Breakout-v1", steps, None, 200)
        for preset in ("default", "minatar")
        for steps in (500_000, 2_000_000)
    ],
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
        Task("double-q-learning", "CliffWalking-v1", 50_000, -17, 1),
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


def against_the_best(env: str, score: Callable[..., float]) -> float:
    """The share of the gap from random actions to the best that is closed, on the same episodes.

    Random orders are so bad that any agent closes that gap, so for them it is the best cost over the agent's.
    """
    best = score(import_module(env.partition(":")[0]).best_policy)
    if "inventory" in env:
        return best / score()
    generator = np.random.default_rng(0)
    random = score(lambda obs, action_masks: generator.choice(np.flatnonzero(action_masks)))
    return (score() - random) / (best - random)


def build(task: Task, seed: int) -> tuple[Any, Any]:
    """Something with `learn`, and a function that scores it."""
    if not task.learner.startswith("sb3"):
        is_random = task.learner == "random"
        unit = 10 ** np.random.default_rng(seed).uniform(-6, 6)
        wrappers = [partial(TransformReward, func=lambda reward: unit * reward)] * task.any_unit
        spec = {"exploration": 1.0} if is_random else task.learner
        agent = rlkit.Agent(task.env, spec, seed=seed, device="cpu", wrappers=wrappers)

        def score(policy: Any = agent) -> float:
            options = {"seed": seed + 10**6, "deterministic": not is_random, "wrappers": []}
            return rlkit.evaluate(policy, task.env, task.episodes, **options).mean

        return agent, partial(against_the_best, task.env, score) if "problems" in task.env else score
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    tuned = dict(zip(ZOO_FIELDS, ZOO[task.env], strict=True), policy_kwargs={"net_arch": [256, 256]})
    model = DQN(
        "MlpPolicy", task.env, seed=seed, device="cpu", **(tuned if task.learner == "sb3-zoo" else {})
    )
    return model, lambda: evaluate_policy(model, make_vec_env(task.env, seed=seed + 10**6), task.episodes)[0]


def run(task: Task, seed: int) -> tuple[float, float, bool]:
    """The score, the seconds, and whether rlkit said that anything was wrong."""
    notices = BufferingHandler(100)
    logging.getLogger("rlkit").handlers = [notices]
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    learner, score = build(task, seed)
    start = time.process_time()
    if task.learner != "random":
        learner.learn(task.steps)
    seconds = time.process_time() - start
    noticed = bool(notices.buffer)
    return score(), seconds, noticed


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
            "| Learner | Env | Steps | Mark | Met | Mean | Each seed | Notices | Seconds a run |\n"
            + "|---" * 9
            + "|"
        )
        for task, futures in jobs:
            scores, seconds, noticed = zip(*(future.result() for future in futures), strict=True)
            met = "" if task.mark is None else f"{sum(score >= task.mark for score in scores)}/{len(scores)}"
            each = ", ".join(f"{score:.3g}" for score in scores)
            cells = (
                task.learner,
                task.env,
                f"{task.steps:,}",
                f"{task.mark:.3g}" if task.mark else "",
                met,
                f"{fmean(scores):.3g}",
                each,
                sum(noticed),
            )
            print("|", " | ".join(map(str, cells)), f"| {fmean(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    main()
