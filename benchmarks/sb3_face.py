"""The speed of `rlkit.sb3.DQN` as a share of a plain `Agent`'s with equal settings, as a Markdown table.

Both learn CartPole with Stable-Baselines3's defaults, from the same seed, on one thread. Their runs take
turns, and are timed by the process's CPU time without compiling. Each speed is the best of its rounds.
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from stable_baselines3.common.callbacks import CheckpointCallback, StopTrainingOnMaxEpisodes

import rlkit
from rlkit.sb3 import DQN

ENV = "CartPole-v1"


def plain_agent(steps: int) -> rlkit.Agent:
    spec = rlkit.AgentSpec(
        network="mlp",
        value={"criterion": "huber"},
        exploration={"end": 0.05, "duration": steps // 10},
        learner={
            "learning_rate": 1e-4,
            "batch_size": 32,
            "learning_starts": 100,
            "train_every": 4,
            "target_sync": {"every": 10_000},
        },
    )
    return rlkit.Agent(ENV, spec, seed=0)


def speed(model: Any, steps: int, **arguments: Any) -> float:
    model.learn(0)  # Compiles.
    began = time.process_time()
    model.learn(steps, **arguments)
    return steps / (time.process_time() - began)


def cases(steps: int, folder: str) -> dict[str, Callable[[], float]]:
    def face(callback: Any = None, **arguments: Any) -> float:
        return speed(DQN("MlpPolicy", ENV, seed=0, **arguments), steps, callback=callback)

    return {
        "plain `Agent`": lambda: speed(plain_agent(steps), steps),
        "`DQN`": face,
        "`verbose=1`": lambda: face(verbose=1),
        "`tensorboard_log`": lambda: face(tensorboard_log=folder),
        "`CheckpointCallback`, saving once": lambda: face(CheckpointCallback(steps, folder)),
        "a callback that reads `locals` at every step": lambda: face(StopTrainingOnMaxEpisodes(steps)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        runs = cases(options.steps, folder)
        rounds = [[run() for run in runs.values()] for _ in range(options.rounds)]
    print("| Run | Steps a second | Share of a plain `Agent`'s speed |\n|---|---|---|")
    best = [max(speeds) for speeds in zip(*rounds, strict=True)]
    for name, own in zip(runs, best, strict=True):
        print(f"| {name} | {own:,.0f} | {own / best[0]:.0%} |")


if __name__ == "__main__":
    main()
