"""Gradient descent on a network: the part that every neural learner shares."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from rlkit.core.context import Context
from rlkit.core.data import Atoms, Batch, copied
from rlkit.core.metrics import GRADIENT_NORM
from rlkit.core.objective import Objective
from rlkit.core.weights import flat_of, in_training
from rlkit.parts.learners.optimizers import Adam
from rlkit.parts.schedules import Constant
from rlkit.specs.slot_field import Slot
from rlkit.specs.slots import LearnerSpec, OptimizerSpec, ScheduleSpec

VALUE_OPTIMIZER = "value-optimizer"
_LARGE_ERROR, _MOST_ALLOWANCE, _ALLOWANCE_DECAY = 20, 1000, 0.999


class DescentSpec(LearnerSpec):
    """The fields of any learner that uses `Descent`."""

    takes_any_unit = True
    optimizer: Slot[OptimizerSpec] = Adam()
    """How a gradient moves the weights."""
    learning_rate: Slot[ScheduleSpec] = Constant(value=5e-4)
    """A number or a schedule."""
    max_grad_norm: PositiveFloat | None = 10.0
    """A longer gradient is scaled down to this length; null never clips."""


class Descent:
    def __init__(self, context: Context, spec: DescentSpec, network: nn.Module, objective: Objective) -> None:
        self._network, self._objective, self._max_norm = network, objective, spec.max_grad_norm
        own, values = flat_of(network), flat_of(objective.weights)
        self._parameters = [*own.parameters.values(), *values.parameters.values()]
        self._sizes = [len(own.vector), len(values.vector)]
        self.optimizer = context.build("optimizer", spec.optimizer, own.vector)
        self._value_optimizer = (
            context.build(VALUE_OPTIMIZER, spec.optimizer, values.vector) if values.parameters else None
        )
        self._learning_rate = context.scheduled(spec.learning_rate)
        self._losses, self._norms = context.losses, context.metric(GRADIENT_NORM)
        # Without a unit of reward, nothing says which errors are large.
        self._allowance = None if objective.unit is None else context.zeros("allowance")

    def fit(self, batch: Batch, target: Atoms) -> Tensor:
        """Traced. One step on the loss of `batch` against `target`. Returns each row's error `[B]`."""
        with in_training(self._network):
            loss, errors = self._objective.loss(self._network(copied(batch.obs)), batch, target)
            if not self._parameters:
                self._losses.add(loss)
                return errors
            gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        pairs = list(zip(self._parameters, gradients, strict=True))
        gradient = torch.cat([_dense(weight, part).reshape(-1) for weight, part in pairs])
        # As in torch, neither momentum nor decay moves a weight that the loss did not reach.
        unreached = [(weight.detach(), weight.detach().clone()) for weight, part in pairs if part is None]
        norm = (gradient * gradient).sum().sqrt()
        self._norms.add(norm)
        if self._max_norm is not None:
            gradient.mul_((self._max_norm * self._allow_for(errors) / (norm + 1e-6)).clamp(max=1))
        # A gradient that is not finite stops the run, through the meter, and never reaches the weights.
        finite = norm < torch.inf
        self._losses.add(torch.where(finite, loss.detach(), torch.nan))
        own, values = gradient.masked_fill_(~finite, 0.0).split(self._sizes)
        self.optimizer.step(own, self._learning_rate.clone())
        if self._value_optimizer:
            self._value_optimizer.step(values, self._learning_rate.clone())
        for weight, before in unreached:
            weight.copy_(before)
        return errors

    def _allow_for(self, errors: Tensor) -> Tensor | float:
        """Clipping would undervalue rare large outcomes, so they raise the limit.

        It stays raised for a while, or the batches between them would be undervalued instead.
        """
        if self._allowance is None:
            return 1.0
        needed = (errors.amax() / _LARGE_ERROR).nan_to_num(0.0).clamp(1, _MOST_ALLOWANCE)
        return self._allowance.copy_(needed.maximum(self._allowance * _ALLOWANCE_DECAY))


def _dense(weight: Tensor, gradient: Tensor | None) -> Tensor:
    if gradient is None:
        return torch.zeros_like(weight)
    return gradient.to_dense() if gradient.is_sparse else gradient
