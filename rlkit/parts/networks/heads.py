"""Heads: how the last outputs of a network or a table become one row for each action."""

from typing import Literal

from torch import Tensor

from rlkit.specs.slots import HeadSpec


class Plain(HeadSpec):
    """One stream, with a row for each action."""

    kind: Literal["plain"] = "plain"

    def streams(self, n_actions: int) -> tuple[int, ...]:
        return (n_actions,)

    def combine(self, rows: Tensor) -> Tensor:
        return rows


class Dueling(HeadSpec):
    """`Q = V + A - mean over actions of A` (Wang et al., 2016)."""

    kind: Literal["dueling"] = "dueling"

    def streams(self, n_actions: int) -> tuple[int, ...]:
        return (1, n_actions)

    def combine(self, rows: Tensor) -> Tensor:
        value, advantage = rows.split([1, rows.shape[1] - 1], dim=1)
        return value + advantage - advantage.mean(1, keepdim=True)
