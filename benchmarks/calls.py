"""Times everything but `learn` against its peers, and how costs scale. Prints a Markdown table.

The two sides of each row take turns. A ratio is the median over the rounds, with the lowest and highest
in brackets; above 1, the first side is the faster.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

import rlkit
import rlkit.sb3
from benchmarks.speed.contenders import rlkit_spec
from benchmarks.speed.works import WORKS
from benchmarks.timing import quieten, ratio

ROUNDS = 7
Side = Callable[[], Any]
Row = tuple[str, Side, Side]


def seconds(side: Side) -> float:
    start = time.perf_counter()
    side()
    return time.perf_counter() - start


def repeated(call: Side, times: int) -> Side:
    return lambda: [call() for _ in range(times)]


def against_sb3(folder: Path) -> Iterator[Row]:
    obs = np.zeros(4, np.float32)
    for width in (64, 256):
        # MountainCar's episodes all take 200 steps here, so the evaluations are equal work.
        for env in ("CartPole-v1", "MountainCar-v0"):
            ours = rlkit.Agent(env, {"network": {"hidden": [width] * 2}}, seed=0).learn(2000)
            face, theirs = (
                algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [width] * 2}, seed=0).learn(2000)
                for algorithm in (rlkit.sb3.DQN, DQN)
            )
            size = f"{width}x{width}, to Stable-Baselines3"
            if env == "MountainCar-v0":
                playing = partial(evaluate_policy, theirs, theirs.get_env(), 10)
                yield f"`evaluate`, {size}", partial(rlkit.evaluate, ours, env, 10), playing
                continue
            predicting = [
                repeated(partial(model.predict, obs, deterministic=True), 2000)
                for model in (ours, face, theirs)
            ]
            yield f"`predict` on one observation, {size}", predicting[0], predicting[2]
            yield f"The same through `rlkit.sb3`, {size}", predicting[1], predicting[2]
            batches = [
                repeated(partial(model.predict, np.zeros((16, 4), np.float32), deterministic=True), 2000)
                for model in (ours, theirs)
            ]
            yield f"`predict` on batches of 16, {size}", *batches
            yield (
                f"`save`, {size}",
                partial(ours.save, folder / "ours"),
                partial(theirs.save, folder / "theirs"),
            )
            yield (
                f"`load`, {size}",
                partial(rlkit.Agent.load, folder / "ours"),
                partial(DQN.load, folder / "theirs"),
            )


class Walk(gymnasium.Env):
    """As cheap as an env can be, with any number of states, all of which it visits."""

    def __init__(self, states: int) -> None:
        self.observation_space, self.action_space = (
            gymnasium.spaces.Discrete(states),
            gymnasium.spaces.Discrete(4),
        )
        self.states, self.state = states, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.state, {}

    def step(self, action: int) -> Any:
        self.state = (self.state * 21 + action + 1) % self.states
        return self.state, -1.0, False, False, {}


def textbook(env: gymnasium.Env, steps: int) -> Side:
    """Q-learning in bare NumPy, with no logging or checks."""
    q, rng = np.zeros((env.observation_space.n, env.action_space.n)), np.random.default_rng(0)

    def train() -> None:
        state, _ = env.reset()
        for _ in range(steps):
            action = int(rng.integers(q.shape[1]) if rng.random() < 0.1 else q[state].argmax())
            following, reward, terminated, truncated, _ = env.step(action)
            target = reward if terminated else reward + 0.99 * q[following].max()
            q[state, action] += 0.1 * (target - q[state, action])
            state = env.reset()[0] if terminated or truncated else following

    return train


def tables() -> Iterator[Row]:
    def ours(env: Any) -> Side:
        return partial(rlkit.Agent(env, "q-learning", seed=0).learn, 30_000)

    for env in ("CliffWalking-v1", "FrozenLake-v1", "Taxi-v4"):
        bare = gymnasium.make(env, disable_env_checker=True)
        yield f"`q-learning` on {env}, to a bare NumPy loop", ours(env), textbook(bare, 30_000)
    yield "A table of a million states, to one of 100", ours(Walk(10**6)), ours(Walk(100))


def replay_sizes() -> Iterator[Row]:
    for work, name in (("small", "uniform"), ("prioritized", "prioritised")):
        spec = rlkit.AgentSpec(**rlkit_spec(WORKS[work]))
        large, small = (
            rlkit.Agent("CartPole-v1", spec.replace(buffer={"capacity": size}), seed=0).learn(size)
            for size in (10**6, 10**4)
        )
        yield (
            f"A full {name} replay of 1M, to one of 10k",
            partial(large.learn, 30_000),
            partial(small.learn, 30_000),
        )


def run(*arguments: str, **environment: str) -> str:
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, check=True, capture_output=True, text=True
    ).stdout


def command(folder: Path) -> Iterator[Row]:
    spec = folder / "spec.yaml"
    spec.write_text(rlkit.AgentSpec(**rlkit_spec(WORKS["small"])).to_yaml())
    for title, name, steps in (("a 64x64 DQN", str(spec), 500_000), ("`default`", "default", 50_000)):
        choice = "" if name == "default" else f"--spec {name}"
        train = f"-m rlkit train CartPole-v1 --steps {steps} --seed 0 --overwrite {choice} --out"
        script = f"import rlkit; rlkit.Agent('CartPole-v1', {name!r}, seed=0).learn({steps})"
        yield (
            f"`rlkit train` of {title} for {steps:,} steps, to a script; whole processes",
            partial(run, *train.split(), str(folder / "run")),
            partial(run, "-c", script),
        )


FIRST_STEPS = """
import sys, time, rlkit
rlkit.Agent
start = time.perf_counter()
rlkit.Agent("CartPole-v1", sys.argv[1], seed=0).learn(1010)
print(time.perf_counter() - start)
"""
FIRST_RECURRENT_STEPS = """
import time, gymnasium, rlkit, torch
from benchmarks.speed.works import Noise
class Encoder(torch.nn.GRU):
    def forward(self, rows):
        return super().forward(rows)[0][:, -1]
env, learner = Noise(gymnasium.spaces.Box(-1, 1, (256, 7)), 3), {"learning_starts": 8, "batch_size": 8}
rlkit.Agent
start = time.perf_counter()
rlkit.Agent(env, {"learner": learner}, encoder=Encoder(7, 64, batch_first=True)).learn(10)
print(time.perf_counter() - start)
"""


def start_up(folder: Path) -> None:
    print("\n| Start-up | Seconds |\n|---|---|")
    for title, arguments in (
        ("`rlkit --help`", ("-m", "rlkit", "--help")),
        ("Importing torch and `rlkit.Agent`", ("-c", "from rlkit import Agent")),
    ):
        print(f"| {title} | {median(seconds(partial(run, *arguments)) for _ in range(3)):.2f} |")
    scripts = {f"`{preset}`": (FIRST_STEPS, preset) for preset in ("default", "rainbow.rainbow")}
    for number, (title, script) in enumerate(
        {**scripts, "a GRU over 256 steps": (FIRST_RECURRENT_STEPS,)}.items()
    ):
        for state in ("first compile", "cached"):
            taken = float(run("-c", *script, RLKIT_CACHE_DIR=str(folder / f"cache-{number}")))
            print(f"| After that, {title} to its first updates, {state} | {taken:.2f} |", flush=True)


def main() -> None:
    quieten()
    torch.set_num_threads(1)
    print("| Call | Speed |\n|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for group in (against_sb3(folder), tables(), replay_sizes(), command(folder)):
            for title, first, second in group:
                _, *rounds = [(1 / seconds(first), 1 / seconds(second)) for _ in range(ROUNDS + 1)]
                print(f"| {title} | {ratio(*zip(*rounds, strict=True), digits=2)} |", flush=True)
        start_up(folder)


if __name__ == "__main__":
    main()
