"""The promises of an optimiser."""

from collections.abc import Callable

import gymnasium
import torch
from torch import Tensor

from rlkit.testing import strategies
from rlkit.testing.promises import Promises, require, require_close
from rlkit.testing.subject import Subject

promise = Promises("optimizer")
_START = (1.0, 0.0, -2.0)


def _descend(subject: Subject, rate: float, steps: int, gradient: Callable[[int, Tensor], Tensor]) -> Tensor:
    context = subject.context(strategies.layout_of(gymnasium.spaces.Discrete(1), 1))
    weights = torch.tensor(_START)
    optimizer = context.build("optimizer", subject.part, weights)
    with context.seeded():
        for step in range(steps):
            optimizer.step(gradient(step, weights), torch.tensor(rate))
    return weights


@promise(gradients=strategies.gradients())
def weights_stay_finite(subject: Subject, gradients: list[list[float]]) -> None:
    """Gradients that are zero, tiny or large leave the weights finite."""
    weights = _descend(subject, 0.01, len(gradients), lambda step, _: torch.tensor(gradients[step]))
    require(weights.isfinite(), "the weights become {}", weights)


@promise(gradients=strategies.gradients())
def a_learning_rate_of_zero_changes_nothing(subject: Subject, gradients: list[list[float]]) -> None:
    """A schedule may reach zero, and the weights then stay where they are."""
    weights = _descend(subject, 0.0, len(gradients), lambda step, _: torch.tensor(gradients[step]))
    require_close(torch.tensor(_START), weights, "the weights go from {} to {}", 1e-6)


@promise(cost=5, offset=strategies.values().filter(lambda value: abs(value) >= 1))
def steps_go_downhill(subject: Subject, offset: float) -> None:
    """On a quadratic bowl, the weights that it was built on move, in place, towards the bottom."""
    start = torch.tensor(_START)
    weights = _descend(subject, 0.01, 30, lambda _, weights: weights - (start + offset))
    closer = (weights - (start + offset)).norm() < torch.full((3,), offset).norm()
    require(closer, "the weights go from {} to {}, but the bottom is at {}", start, weights, start + offset)
