"""`default` on bsuite's bandit_scale and catch_scale, by its own scoring. Needs `pip install bsuite`."""

from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from typing import Any

import bsuite
import gymnasium
import numpy as np
import pandas as pd
import torch
from bsuite import sweep

import rlkit

FIRST_SEED = 1000


def run(name: str, seed: int) -> dict[str, Any]:
    """The last row of the run's log, which is all that these scores read."""
    torch.set_num_threads(1)
    env = bsuite.load_from_id(name)
    observations = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_spec().shape)
    actions = gymnasium.spaces.Discrete(env.action_spec().num_values)
    agent = rlkit.Agent.from_spaces(observations, actions, seed=seed, device="cpu")
    for _ in range(sweep.EPISODES[name]):
        now = env.reset()
        while not now.last():
            action = agent.act(now.observation)
            later = env.step(action)
            agent.observe(now.observation, action, later.reward, later.observation, later.last(), False)
            now = later
    return {"episode": agent.num_episodes, **env.bsuite_info(), **sweep.SETTINGS[name]}


def main() -> None:
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for experiment in ("bandit_scale", "catch_scale"):
            names = getattr(sweep, experiment.upper())
            rows = pd.DataFrame(pool.map(run, names, range(FIRST_SEED, FIRST_SEED + len(names))))
            score = import_module(f"bsuite.experiments.{experiment}.analysis").score(rows)
            print(f"{experiment}: {score:.3f} over {len(rows)} runs", flush=True)


if __name__ == "__main__":
    main()
