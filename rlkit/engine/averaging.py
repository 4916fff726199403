"""Giving users a moving average of the weights, whose greedy policy is steadier than the latest ones'."""

import torch
from torch import Tensor

from rlkit.core.context import Context

# Early in a run the average spans at most this share of it, so that it never lags far behind.
_SHARE_OF_RUN = 0.05


class WeightAverage:
    """The network holds the latest weights from one step to the next, and their average once it is asked.

    There is one module for both, so whatever a user attaches to it applies to predicting and to training.
    """

    def __init__(self, context: Context, weights: Tensor, span: int, shown: bool = True) -> None:
        self._weights, self._span = weights, span
        self._mean, self._latest = (
            context.zeros(name, len(weights)).copy_(weights) for name in ("mean", "latest")
        )
        self._steps = context.zeros("steps", dtype=torch.float64)
        self._swaps = {True: context.compile("show", self._show), False: context.compile("hide", self._hide)}
        self.shown = shown

    def show(self, shown: bool) -> None:
        """Put the average into the network, or else the latest weights."""
        if shown != self.shown:
            self.shown = shown
            self._swaps[shown].run()

    def update(self, live: Tensor) -> None:
        """Traced."""
        self._steps.add_(live.sum())
        self._mean.lerp_(self._weights, (live.sum() / self._span_now()).clamp(max=1).float())

    def _span_now(self) -> Tensor:
        return (self._steps * _SHARE_OF_RUN).clamp(1, self._span)

    def _show(self) -> None:
        self._latest.copy_(self._weights)
        self._weights.copy_(self._mean)

    def _hide(self) -> None:
        # A user's edit of the average moves the latest weights too, and closes as much of the gap between
        # them as it is large. So a nudge stays a nudge, and new values are trained on from where they are.
        edit, gap = self._weights - self._mean, self._latest - self._mean
        latest = self._latest - (gap.clamp(-edit.abs(), edit.abs()) - edit)
        # An edit that outweighs a step's move of the average, as a clamp does, also starts it afresh.
        # The user then sees the weights that train, and so can hold them to a constraint.
        move = torch.where(edit != 0, gap.abs(), 0.0).sum() / self._span_now()
        self._steps.mul_(1 - (edit.abs().sum() / move).nan_to_num(0.0).clamp(max=1))
        self._mean.copy_(self._weights)
        self._weights.copy_(latest)
