"""When to replace a machine that costs more to run, and breaks down more often, as it wears.

rlkit train examples.problems.replacement:Replacement-v0 --steps 100000
"""

from functools import cache

import gymnasium
import numpy as np

from examples.problems.planning import Outcomes, draw, plan

KEEP, REPLACE = range(2)
NEW_MACHINE, BREAKDOWN, UPKEEP = 400_000, 900_000, 2_000  # The upkeep is for a month and a unit of wear.
HOURS_A_UNIT, MOST_WEAR = 500, 40


def outcomes(wear: int, action: int) -> Outcomes:
    cost, wear = (NEW_MACHINE, 0) if action == REPLACE else (UPKEEP * wear, wear)
    risk = 0.3 * (wear / MOST_WEAR) ** 3
    yield risk, -cost - BREAKDOWN, 0
    for more, chance in enumerate((0.25, 0.5, 0.25)):
        yield (1 - risk) * chance, -cost, min(wear + more, MOST_WEAR)


class Replacement(gymnasium.Env):
    """A step is a month. The observation is the machine's hours of work."""

    replayable = True
    observation_space = gymnasium.spaces.Box(0, HOURS_A_UNIT * MOST_WEAR, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.wear = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: int) -> tuple:
        reward, self.wear = draw(self.np_random, outcomes(self.wear, int(action)))
        return np.array([self.wear * HOURS_A_UNIT], np.float32), reward, False, False, {}


@cache
def _best_actions() -> dict:
    return plan(range(MOST_WEAR + 1), 2, outcomes)


def best_policy(obs: np.ndarray) -> int:
    """Replace from a fixed age on."""
    return _best_actions()[round(obs[0] / HOURS_A_UNIT)]


gymnasium.register("Replacement-v0", Replacement, max_episode_steps=240)
