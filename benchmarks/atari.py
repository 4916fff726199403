"""Pong with the Nature network on a GPU: speed beside Stable-Baselines3, then five minutes of learning.

Stable-Baselines3's Atari wrappers need OpenCV: pip install opencv-python-headless.
"""

import argparse
import time
from functools import partial

from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

import rlkit
from benchmarks.speed.contenders import Train
from benchmarks.speed.worker import speed
from benchmarks.timing import quieten, ratio

ENV = "PongNoFrameskip-v4"
# Envs, batch, steps between two rounds of updates, and the updates in a round.
ROWS = [(1, 32, 4, 1), (16, 32, 16, 4), (64, 256, 64, 1)]
CAPACITY, WARM_UP, SYNC_EVERY, EPSILON = 50_000, 256, 1024, 0.05


def ours(n_envs: int, batch: int, every: int, updates: int, device: str) -> Train:
    learner = {"batch_size": batch, "learning_starts": WARM_UP, "train_every": every, "updates": updates}
    spec = rlkit.AgentSpec(
        network="cnn",
        value={"criterion": "huber"},
        exploration=EPSILON,
        buffer={"capacity": CAPACITY},
        learner={**learner, "learning_rate": 1e-4, "target_sync": {"every": SYNC_EVERY}},
    )
    return rlkit.Agent(ENV, spec, seed=0, n_envs=n_envs, device=device).learn


def theirs(n_envs: int, batch: int, every: int, updates: int, device: str, vector: type) -> Train:
    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env(f"ale_py:{ENV}", n_envs, seed=0, vec_env_cls=vector), 4),
        buffer_size=CAPACITY,
        learning_starts=WARM_UP,
        batch_size=batch,
        train_freq=every // n_envs,
        gradient_steps=updates,
        target_update_interval=SYNC_EVERY,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        device=device,
    )
    return partial(model.learn, reset_num_timesteps=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=len(ROWS), help="how many of the rows to time")
    parser.add_argument("--vector-steps", type=int, default=200, help="in each library's turn")
    parser.add_argument("--minutes", type=float, default=5)
    options = parser.parse_args()
    quieten()
    print("| Envs, batch, updates a vector step | rlkit, steps/s | To Stable-Baselines3 |\n|---|---|---|")
    for row in ROWS[: options.rows]:
        n_envs, batch, every, updates = row
        sides = [
            ours(*row, options.device),
            *(theirs(*row, options.device, kind) for kind in (DummyVecEnv, SubprocVecEnv)),
        ]
        for train in sides:
            train(2 * WARM_UP)
        mine, *peers = zip(
            *([speed(train, options.vector_steps * n_envs) for train in sides] for _ in range(3)), strict=True
        )
        setting = f"{n_envs}, {batch}, {updates * n_envs / every:g}"
        print(f"| {setting} | {sorted(mine)[1]:,.0f} | {ratio(mine, max(peers, key=sum))} |")
    agent, end = (
        rlkit.Agent(ENV, "atari", seed=0, n_envs=16, device=options.device),
        time.monotonic() + 60 * options.minutes,
    )
    agent.learn(10**9, callback=lambda _: time.monotonic() < end)
    score = rlkit.evaluate(agent, episodes=10, n_envs=10).mean
    print(
        f"\nThe atari preset after {options.minutes:g} minutes and {agent.num_timesteps:,} steps: {score:.1f}"
    )


if __name__ == "__main__":
    main()
