"""A policy: from Q-values, a mask and the exploration level to action probabilities."""

from typing import Any, Literal

from torch import Tensor

from rlkit.parts import PolicySpec


class Ranked(PolicySpec):
    """An action's probability is proportional to `level ** (the number of better actions)`."""

    kind: Literal["example.ranked"] = "example.ranked"

    def probabilities(self, q: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        better = (q[:, None, :] > q[:, :, None]).float().sum(-1)
        weights = level**better * mask
        return weights / weights.sum(-1, keepdim=True)

    def check(self, agent: Any) -> None:
        if (highest := agent.exploration.highest()) > 1:
            raise ValueError(
                f"exploration reaches {highest}, which favours the worst action: keep it at most 1"
            )
