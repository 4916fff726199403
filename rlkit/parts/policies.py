"""Policies: how the exploration level turns Q-values into action probabilities."""

from typing import Any, Literal

from torch import Tensor

from rlkit.specs.slots import PolicySpec


def _uniform_over(chosen: Tensor) -> Tensor:
    return chosen / chosen.sum(-1, keepdim=True).clamp(min=1)


class EpsilonGreedy(PolicySpec):
    """A random legal action with probability `level`, and otherwise a best one. Ties share equally."""

    kind: Literal["epsilon-greedy"] = "epsilon-greedy"

    def probabilities(self, q: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        best = mask & (q == q.amax(-1, keepdim=True))
        return (1 - level) * _uniform_over(best) + level * _uniform_over(mask)

    def check(self, agent: Any) -> None:
        if (highest := agent.exploration.highest()) > 1:
            raise ValueError(
                f"exploration reaches {highest}, but epsilon is a probability: keep it at most 1"
            )


class Boltzmann(PolicySpec):
    """`softmax(Q / level)`: the level is a temperature, and zero is greedy."""

    kind: Literal["boltzmann"] = "boltzmann"

    def probabilities(self, q: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        return ((q - q.amax(-1, keepdim=True)) / level.clamp(min=1e-12)).softmax(-1) * mask
