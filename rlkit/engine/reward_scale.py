"""The unit in which a network counts rewards, so that it learns alike in cents and in millions."""

from dataclasses import replace

import torch
from torch import Tensor

from rlkit.core.context import Context, Ledger
from rlkit.core.precision import widened
from rlkit.engine.devices import CPU
from rlkit.engine.spec import AgentSpec

_RECENT_SHARE = 0.2
"""The typical size is a moving mean over this share of the rewards so far."""
_SETTLING = 100
"""The rewards over which it is a plain mean, and the unit equals it."""
_OUTLIER = 100
"""A reward counts as at most this many typical ones, so that one accident does not rescale every value."""
_RESIDUE, _SURE_RESIDUE = 1e-7, 1e-12
"""Beside a reward of 1, a smaller one is what rounding has left of a zero, in float32 and in float64."""
_GIANTS, _GIANTS_STEPS = 2, 5000
"""It takes more than this many such rewards of 1, in about this many steps, to tell them from a glitch."""
_SLACK = 2.0
"""The unit stays put within this factor of the typical size, because Q-values move with it."""


class RewardScale:
    """Follows the mean size of the rewards that are not zero. Rare ones then count as much as dense ones.

    It only adds, multiplies and compares, so rewards times a power of two give exactly that times the unit.
    """

    def __init__(self, context: Context) -> None:
        self.unit = context.zeros("unit").fill_(1)
        self._size, self._count, self._giants = (
            context.zeros(name, dtype=torch.float64) for name in ("size", "count", "giants")
        )

    def observe(self, reward: Tensor, live: Tensor) -> None:
        """Traced."""
        sizes = torch.where(live, widened(reward).abs(), 0.0)
        self._giants.mul_(1 - 1 / _GIANTS_STEPS).add_((self._size < _RESIDUE * sizes).sum())
        was_residue = self._size < torch.where(self._giants > _GIANTS, _RESIDUE, _SURE_RESIDUE) * sizes.amax()
        for total in (self._size, self._count, self._giants):
            total.masked_fill_(was_residue, 0.0)
        count = (sizes > _RESIDUE * self._size).sum()
        sizes = torch.where(self._count > 0, sizes.minimum(_OUTLIER * self._size), sizes) * (count > 0)
        span = (self._count * _RECENT_SHARE + count).maximum((self._count + count).clamp(1, _SETTLING))
        self._size.add_((sizes.sum() - count * self._size) / span)
        slack = torch.where(self._count < _SETTLING, 1.0, _SLACK)
        self._count.add_(count)
        unit = widened(self.unit).clamp(self._size / slack, self._size * slack)
        self.unit.copy_(torch.where(self._count > 0, unit, 1.0))


def takes_any_unit(agent: AgentSpec, context: Context) -> bool:
    """A value model with a fixed support does not: the user has given that in the env's own units."""
    spec = agent.value
    if not agent.learner.takes_any_unit:
        return False
    if spec.support_is_relative:
        return True
    value = replace(context, device=CPU, ledger=Ledger()).build("value", spec.model_copy(deep=True))
    shape = (1, context.layout.n_actions, spec.outputs)
    with torch.no_grad(), context.seeded():
        low, high = (value.atoms(torch.full(shape, raw)).values for raw in (0.25, 0.5))
    return not torch.equal(low, high)
