"""What users' own envs cost: a loop of one's own, worker processes, and observations with many leaves."""

import time
from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import rlkit
from benchmarks.timing import quieten, ratio

ROUNDS = 7


def race(title: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    def speed(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return 1 / (time.perf_counter() - start)

    ours(), theirs()  # Past compiling, and past the start of learning.
    speeds = [(speed(ours), speed(theirs)) for _ in range(ROUNDS)]
    print(f"| {title} | {ratio(*zip(*speeds, strict=True), 2)} |", flush=True)


def own_loop(env_id: str, preset: str, steps: int) -> Callable[[], None]:
    env = gymnasium.make(env_id)
    agent = rlkit.Agent.from_spaces(env.observation_space, env.action_space, preset, seed=0)
    now = env.reset(seed=0)

    def run() -> None:
        nonlocal now
        obs, info = now
        for _ in range(steps):
            action = agent.act(obs, info.get("action_mask"))
            next_obs, reward, ended, cut, info = env.step(action)
            agent.observe(
                obs, action, reward, next_obs, ended, cut, next_action_masks=info.get("action_mask")
            )
            obs, info = env.reset() if ended or cut else (next_obs, info)
        now = obs, info

    return run


def own_batch(n_envs: int, steps: int) -> Callable[[], None]:
    envs = gymnasium.make_vec("CartPole-v1", n_envs)
    agent = rlkit.Agent.from_spaces(
        envs.single_observation_space, envs.single_action_space, seed=0, n_envs=n_envs
    )
    now = envs.reset(seed=0)[0], np.ones(n_envs, bool)

    def run() -> None:
        nonlocal now
        (obs, live), goal = now, agent.num_timesteps + steps
        while agent.num_timesteps < goal:
            action = agent.act(obs)
            next_obs, reward, ended, cut, _ = envs.step(action)
            agent.observe(obs, action, reward, next_obs, ended, cut, live=live)
            obs, live = next_obs, ~(ended | cut)
        now = obs, live

    return run


def learning(env: object, preset: str, steps: int, **options: int) -> Callable[[], object]:
    return partial(rlkit.Agent(env, preset, seed=0, **options).learn, steps)


class Busy(gymnasium.Wrapper):
    def __init__(self, seconds: float) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._seconds = seconds

    def step(self, action: int) -> tuple:
        end = time.process_time() + self._seconds
        while time.process_time() < end:
            pass
        return self.env.step(action)


def build(space: gymnasium.Space) -> None:
    rlkit.Agent.from_spaces(space, spaces.Discrete(2), seed=0).act(space.sample())


def main() -> None:
    quieten()
    torch.set_num_threads(1)
    print("| Work | Speed |\n|---|---|")
    for env, preset in (
        ("CartPole-v1", "default"),
        ("Taxi-v4", "default"),
        ("CliffWalking-v1", "q-learning"),
    ):
        title = f"A loop of your own to `learn`: `{preset}` on {env}"
        race(title, own_loop(env, preset, 5000), learning(env, preset, 5000))
    for n_envs in (4, 64):
        title = f"The same with `default`, in batches of {n_envs} from Gymnasium's native CartPole"
        race(
            title,
            own_batch(n_envs, 5000),
            learning(gymnasium.make_vec("CartPole-v1", n_envs), "default", 5000),
        )
    for milliseconds, n_envs in ((2, 2), (2, 8), (0.5, 2)):
        runs = (
            learning(partial(Busy, milliseconds / 1000), "default", 1200, n_envs=n_envs, env_workers=workers)
            for workers in (2, 0)
        )
        race(
            f"Two workers to none: `default` on {n_envs} envs that compute for {milliseconds} ms a step",
            *runs,
        )
    leaves = spaces.Dict({f"sensor{number}": spaces.Box(0, 1, (1,)) for number in range(1000)})
    title = "Building `default` for a `Dict` of 1,000 leaves, to a flat space; cached"
    race(title, partial(build, leaves), partial(build, spaces.Box(0, 1, (1000,))))


if __name__ == "__main__":
    main()
