"""Which jobs to admit to a queue, when each pays a fee and all that wait cost time.

rlkit train examples.problems.admission:Admission-v0 --steps 100000
"""

import itertools
from functools import cache

import gymnasium
import numpy as np
from scipy.stats import binom

from examples.problems.planning import Outcomes, draw, plan

REFUSE, ADMIT = range(2)
FEES, WAITING_COST = (0.002, 0.005, 0.012, 0.03), 0.001  # In dollars; the cost is for a job and a second.
SERVERS, ROOM = 3, 20
FINISHING = [binom.pmf(range(busy + 1), busy, 0.2).tolist() for busy in range(SERVERS + 1)]


def outcomes(state: tuple[int, float], action: int) -> Outcomes:
    jobs, fee = state
    admitted = action == ADMIT and jobs < ROOM
    jobs += admitted
    for finished, chance in enumerate(FINISHING[min(jobs, SERVERS)]):
        for next_fee in FEES:
            yield chance / len(FEES), fee * admitted - WAITING_COST * jobs, (jobs - finished, next_fee)


class Admission(gymnasium.Env):
    """One job arrives each second. The observation is the number of jobs inside, and the newcomer's fee."""

    replayable = True
    observation_space = gymnasium.spaces.Box(0, np.array([ROOM, max(FEES)]), dtype=np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.state = (0, FEES[self.np_random.integers(len(FEES))])
        return np.array(self.state), {}

    def step(self, action: int) -> tuple:
        reward, self.state = draw(self.np_random, outcomes(self.state, int(action)))
        return np.array(self.state), reward, False, False, {}


@cache
def _best_actions() -> dict:
    return plan(itertools.product(range(ROOM + 1), FEES), 2, outcomes)


def best_policy(obs: np.ndarray) -> int:
    """Each fee has a length of the queue up to which it is worth taking."""
    return _best_actions()[round(obs[0]), min(FEES, key=lambda fee: abs(fee - obs[1]))]


gymnasium.register("Admission-v0", Admission, max_episode_steps=200)
