"""The TD objective, shared by every learner."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from rlkit.core.backup import Backup, Evaluator, RuleInputs, checked, mixture, pick
from rlkit.core.data import Atoms, Batch, copied
from rlkit.core.metrics import Metric
from rlkit.core.protocols import Policy, QNetwork, TargetRule, ValueModel


def times(values: Tensor, unit: Tensor | None) -> Tensor:
    """From a network's unit of reward to the env's."""
    return values if unit is None else values * unit


@dataclass(frozen=True)
class Objective:
    """A rule, a value model and the behaviour policy at its current `level`. Its methods are traced."""

    rule: TargetRule
    value: ValueModel
    policy: Policy
    level: Tensor
    weights: nn.ParameterList = field(default_factory=nn.ParameterList)
    """The value model's own parameters, which are trained with the network's."""
    unit: Tensor | None = None
    """The reward that the value model, the rule and the policy count as one. Learners see the env's units."""
    td_error: Metric | None = None

    def target(self, batch: Batch, online: QNetwork, target: QNetwork) -> Atoms:
        """The mixture `[B, K * M]` that the batch's actions should predict. It carries no gradient."""
        return mixture(*self.backup(batch, online, target), batch.reward, batch.discount)

    def backup(self, batch: Batch, online: QNetwork, target: QNetwork) -> tuple[Backup, Atoms]:
        """What a target is mixed from: the rule's answer, and the next state's atoms `[B, A, M]`."""

        def evaluator(network: QNetwork) -> Evaluator:
            return lambda obs: self.value.atoms(network(copied(obs)))

        def behaviour(q: Tensor, mask: Tensor) -> Tensor:
            return self.policy.probabilities(q.clone(), mask.clone(), self.level.clone())

        from_online = evaluator(online)
        from_target = from_online if target is online else evaluator(target)
        with torch.no_grad():
            step = RuleInputs(batch, from_online, from_target, behaviour)
            backup, atoms = checked(self.rule.backup(step), len(batch.action)), step.next_atoms
            offset, bonus = (one if one is None else times(one, self.unit) for one in backup[2:])
            return backup._replace(offset=offset, bonus=bonus), Atoms(
                times(atoms.values, self.unit), atoms.probs
            )

    def loss(self, raw: Tensor, batch: Batch, target: Atoms) -> tuple[Tensor, Tensor]:
        """The importance-weighted mean loss of outputs `[B, A, N]`, and each row's unweighted error `[B]`."""
        taken = pick(raw, batch.action)
        if self.td_error is not None:
            with torch.no_grad():  # It reads only the taken actions' outputs, so the others are not computed.
                atoms = self.value.atoms(taken[:, None].expand(raw.shape).clone())
                q = times(pick(atoms.mean(), batch.action), self.unit)
                self.td_error.add((batch.weight * (q - target.mean()).abs()).sum() / batch.weight.sum())
        if self.unit is not None:
            target = Atoms(target.values / self.unit, target.probs)
        loss, error = self.value.loss(taken, target)
        return (batch.weight * loss).mean(), error.detach()
