"""A head: how a network's last streams become one row of outputs for each action."""

from typing import Literal

from torch import Tensor

from rlkit.parts import HeadSpec


class MaxDueling(HeadSpec):
    """`Q = V + A - max over actions of A`."""

    kind: Literal["example.max-dueling"] = "example.max-dueling"

    def streams(self, n_actions: int) -> tuple[int, ...]:
        return (1, n_actions)

    def combine(self, rows: Tensor) -> Tensor:
        value, advantage = rows[:, :1], rows[:, 1:]
        return value + advantage - advantage.amax(1, keepdim=True)
