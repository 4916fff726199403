"""Measures memory: a full Atari replay, saving and loading a large one, and a long run. It needs 10 GB."""

import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil

import rlkit
from benchmarks.timing import quieten

NO_UPDATES = {"network": {"kind": "mlp", "hidden": []}, "learner": {"learning_starts": 10**9}}


def resident() -> float:
    return psutil.Process().memory_info().rss / 1e9


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


class Screen(gymnasium.Env):
    """Frames of Atari's size, in episodes of 200 steps, without the emulator's cost."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.time = 0
        return np.zeros((84, 84), np.uint8), {}

    def step(self, action: int) -> Any:
        self.time += 1
        return np.full((84, 84), self.time, np.uint8), 0.0, self.time == 200, False, {}


def stacked() -> gymnasium.Env:
    return gymnasium.wrappers.FrameStackObservation(Screen(), 4)


def filled(steps: int) -> tuple[rlkit.Agent, float]:
    """An agent whose replay of `steps` has wrapped round, and the memory that filling it took."""
    agent = rlkit.Agent(stacked, {**NO_UPDATES, "buffer": {"capacity": steps}}, seed=0).learn(1)
    before = resident()
    return agent.learn(steps * 11 // 10), resident() - before


def atari_replay() -> str:
    return f"A full replay of a million stacks of 4x84x84: {filled(10**6)[1]:.2f} GB"


def save(steps: int, path: Path) -> str:
    agent, size = filled(steps)
    before, start = peak(), time.perf_counter()
    agent.save(path)
    seconds, extra = time.perf_counter() - start, peak() - before
    return (
        f"Saving {size:.2f} GB: {seconds:.1f} s (a bare write: {bare_write(path):.1f} s); {extra:.3f} GB more"
    )


def bare_write(like: Path) -> float:
    """The seconds that the disk needs for as many bytes."""
    chunk, start = os.urandom(2**22), time.perf_counter()
    with tempfile.TemporaryFile(dir=like.parent) as file:
        file.writelines([chunk] * (like.stat().st_size // len(chunk)))
        file.flush()
        os.fsync(file.fileno())
        return time.perf_counter() - start


def load(path: Path) -> str:
    rlkit.Agent(stacked, {**NO_UPDATES, "buffer": {"capacity": 10}}).learn(1)
    before, start = resident(), time.perf_counter()
    agent = rlkit.Agent.load(path)
    alone = resident() - before
    agent = rlkit.Agent.load(path, stacked)
    seconds, extra = time.perf_counter() - start, peak() - before - path.stat().st_size / 1e9
    agent.close()
    return f"Loading twice: {seconds:.1f} s; {alone:.3f} GB to predict; {extra:.3f} GB more than the file"


def long_run() -> str:
    spec = {"learner": {"batch_size": 32, "train_every": 4}, "buffer": {"capacity": 100_000}}
    agent = rlkit.Agent("CartPole-v1", spec, seed=0)
    sizes = [agent.learn(10**6) and resident() for _ in range(10)]
    return f"CartPole after 1M steps: {sizes[0] * 1000:.1f} MB; after 10M: {sizes[-1] * 1000:.1f} MB"


if __name__ == "__main__":
    # Each measure has a new process, and so its own peak.
    with (
        ProcessPoolExecutor(1, get_context("spawn"), quieten, max_tasks_per_child=1) as pool,
        tempfile.TemporaryDirectory() as folder,
    ):
        path = Path(folder) / "agent.rlkit"
        for job in [
            (atari_replay,),
            (save, 70_000, path),
            (load, path),
            (save, 280_000, path),
            (load, path),
            (long_run,),
        ]:
            print(pool.submit(*job).result(), flush=True)
