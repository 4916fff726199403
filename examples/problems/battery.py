"""When to charge a home battery and when to sell from it, as the price of power moves through the day.

rlkit train examples.problems.battery:Battery-v0 --steps 100000
"""

import itertools
import math
from functools import cache

import gymnasium
import numpy as np

from examples.problems.planning import Outcomes, draw, plan

SELL, WAIT, CHARGE = range(3)
HOUR_WH, FULL_HOURS, EFFICIENCY = 2500, 4, 0.85
SWINGS = range(-4, 5)


def price(hour: int, swing: int) -> float:
    """In euros for a watt-hour: two peaks a day, and a swing that wanders."""
    peaks = 0.5 * math.sin((hour - 5) * math.pi / 6) + 0.4 * math.sin((hour - 11) * math.pi / 12)
    return 1e-4 * (2.2 + peaks) * 1.1**swing


def outcomes(state: tuple[int, int, int], action: int) -> Outcomes:
    hour, swing, stored = state
    if 0 <= (stored := stored + action - WAIT) <= FULL_HOURS:
        reward = price(hour, swing) * HOUR_WH * (EFFICIENCY, 0, -1)[action]
        for move, chance in ((-1, 0.3 + 0.075 * swing), (0, 0.4), (1, 0.3 - 0.075 * swing)):
            if swing + move in SWINGS:
                yield chance, reward, ((hour + 1) % 24, swing + move, stored)


class Battery(gymnasium.Env):
    """The observation is the hour, the price and the watt-hours stored."""

    replayable = True
    observation_space = gymnasium.spaces.Box(0, np.float32([23, 1e-3, HOUR_WH * FULL_HOURS]))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.state = (0, 0, 0)
        return observe(self.state), {}

    def step(self, action: int) -> tuple:
        reward, self.state = draw(self.np_random, outcomes(self.state, int(action)))
        return observe(self.state), reward, False, False, {}

    def action_masks(self) -> list[bool]:
        return [self.state[2] > 0, True, self.state[2] < FULL_HOURS]


def observe(state: tuple[int, int, int]) -> np.ndarray:
    hour, swing, stored = state
    return np.array([hour, price(hour, swing), stored * HOUR_WH], np.float32)


@cache
def _best_actions() -> dict[bytes, int]:
    states = itertools.product(range(24), SWINGS, range(FULL_HOURS + 1))
    return {observe(state).tobytes(): action for state, action in plan(states, 3, outcomes).items()}


def best_policy(obs: np.ndarray) -> int:
    return _best_actions()[obs.tobytes()]


gymnasium.register("Battery-v0", Battery, max_episode_steps=7 * 24)
