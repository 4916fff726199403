"""How much to order each day, when deliveries take two days and unmet demand waits.

rlkit train examples.problems.inventory:Inventory-v0 --steps 100000
"""

import gymnasium
import numpy as np
from scipy.stats import poisson

MEAN_DEMAND, LARGEST_ORDER, LEAD_DAYS = 10, 20, 2
HOLDING_COST, SHORTAGE_COST = 100, 900  # For a unit and a day.


class Inventory(gymnasium.Env):
    """The observation is the stock, which is negative in a shortage, and the orders on their way."""

    replayable = True
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1 + LEAD_DAYS,))
    action_space = gymnasium.spaces.Discrete(LARGEST_ORDER + 1)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.stock, self.orders = MEAN_DEMAND, [MEAN_DEMAND] * LEAD_DAYS
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        arriving, *self.orders = *self.orders, int(action)
        self.stock += arriving - self.np_random.poisson(MEAN_DEMAND)
        cost = HOLDING_COST * max(self.stock, 0) + SHORTAGE_COST * max(-self.stock, 0)
        return self.observe(), -cost, False, False, {"stock": self.stock}

    def observe(self) -> np.ndarray:
        return np.array([self.stock, *self.orders], np.float32)


# The newsvendor's quantile of the demand until an order has arrived and served its first day.
LEVEL = poisson.ppf(SHORTAGE_COST / (SHORTAGE_COST + HOLDING_COST), MEAN_DEMAND * (LEAD_DAYS + 1))


def best_policy(obs: np.ndarray) -> int:
    """Order up to a fixed level."""
    return int(np.clip(LEVEL - obs.sum(), 0, LARGEST_ORDER))


gymnasium.register("Inventory-v0", Inventory, max_episode_steps=100)
