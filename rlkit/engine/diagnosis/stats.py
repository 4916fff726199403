"""The agent's predictions beside what really followed."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rlkit.core.backup import pick
from rlkit.core.context import Context
from rlkit.core.data import Transition

_SPAN = 2000
_LONGEST_EPISODE = 2000
"""A longer one is cut into such pieces, so that an env which never ends has statistics too."""


@dataclass(frozen=True)
class Stats:
    """Moving means over the latest few thousand steps of training. A number not yet known is NaN."""

    q: float = math.nan
    """The Q-value of the action that was taken."""
    discounted_return: float = math.nan
    """What followed those same actions. After a time limit, the last Q-value stands for the rest."""
    td_error: float = math.nan
    """The distance from a Q-value to its target, in the env's units."""
    gradient_norm: float = math.nan
    """Before clipping."""
    action_shares: np.ndarray = field(default_factory=lambda: np.empty(0))
    """`[A]`: how often each action was taken, in the order of `q_values`."""
    metrics: dict[str, float] = field(default_factory=dict)
    """What parts have reported with `context.metric`."""
    notices: list[str] = field(default_factory=list)
    """What seems to have gone wrong, if the run ended now."""


class StepStatistics:
    """Sums Q-values and discounted returns over each episode as it goes, with no record of its steps."""

    def __init__(self, context: Context) -> None:
        self._gamma, n_actions = context.gamma, context.layout.n_actions
        self.latest_q = context.zeros("latest-q", context.n_envs, n_actions)
        """Written when the actions are chosen."""
        # The steps, their Q-values and their returns: of each env's open episode, and of those that ended.
        self._open = context.zeros("open", 3, context.n_envs, dtype=torch.float64)
        self._ended = context.zeros("ended", 3, dtype=torch.float64)
        self._reach = context.zeros("reach", context.n_envs, dtype=torch.float64)
        """The sum of the discounts with which a reward now counts in the returns of the episode's steps."""
        self._counts = context.zeros("action-counts", n_actions)
        self._extremes = context.zeros("extreme-rewards", 2)

    def observe(self, step: Transition) -> None:
        """Traced."""
        live, q = step.live, pick(self.latest_q, step.action)
        sums = torch.where(step.first, 0.0, self._open)
        self._reach.copy_(torch.where(sums[0] > 0, self._gamma * self._reach, 0.0) + 1)
        is_cut = ~step.terminated & (step.truncated | (sums[0] >= _LONGEST_EPISODE))
        gains = torch.ones_like(self._reach), q.to(sums), self._reach * torch.where(is_cut, q, step.reward)
        sums = sums + torch.where(live, torch.stack(gains), 0.0)
        ends = live & (is_cut | step.terminated)
        ended = torch.where(ends & (sums.abs().sum(0) < torch.inf), sums, 0.0).sum(1)
        self._ended.copy_(_faded(self._ended, ended[0]) + ended)
        self._open.copy_(torch.where(ends, 0.0, sums))

        self._counts.copy_(_faded(self._counts, live.sum())).scatter_add_(0, step.action, live.float())
        reward = torch.where(live, step.reward, 0.0)
        self._extremes.copy_(self._extremes.maximum(torch.stack([-reward.amin(), reward.amax()])))

    def forget_values(self) -> None:
        for sums in (self.latest_q, self._open, self._ended):
            sums.zero_()

    def q_and_return(self) -> tuple[float, float]:
        steps, q, following = self._ended.tolist()
        return (q / steps, following / steps) if steps else (math.nan, math.nan)

    def action_shares(self) -> np.ndarray:
        return (self._counts / self._counts.sum()).cpu().numpy()

    def reward_range(self) -> tuple[float, float]:
        """Of the whole run. It includes zero."""
        below, above = self._extremes.tolist()
        return 0 - below, above


def _faded(sums: Tensor, steps: Tensor) -> Tensor:
    return sums * (_SPAN / (_SPAN + steps))
