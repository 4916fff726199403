"""The learner of tables: each step moves one state's entries, however large the table is."""

from typing import Any, Literal

import torch
from torch import Tensor

from rlkit.core.context import Context
from rlkit.core.data import Transition
from rlkit.core.protocols import QNetwork
from rlkit.parts.networks.tables import QTable, Table
from rlkit.parts.replay.ring import Ring
from rlkit.parts.schedules import Constant
from rlkit.specs.slot_field import Slot
from rlkit.specs.slots import LearnerParts, LearnerSpec, ScheduleSpec


class Tabular(LearnerSpec):
    """`Q(s, a) += learning_rate * (target - Q(s, a))` after every step, with no replay."""

    kind: Literal["tabular"] = "tabular"
    learning_rate: Slot[ScheduleSpec] = Constant(value=0.1)
    """The step size alpha: a number or a schedule."""

    def has_target_network(self, agent: Any) -> bool:
        return getattr(agent.network, "tables", 1) == 2

    def check(self, agent: Any) -> None:
        if not isinstance(agent.network, Table):
            raise ValueError(f"the 'tabular' learner needs the network 'table', not {agent.network.kind!r}")
        if (highest := self.learning_rate.highest()) > 1:
            raise ValueError(f"learner.learning_rate reaches {highest}, which overshoots: keep it at most 1")

    def build(self, context: Context, parts: LearnerParts) -> "TabularLearner":
        return TabularLearner(context, self, parts)


class TabularLearner:
    def __init__(self, context: Context, spec: Tabular, parts: LearnerParts) -> None:
        assert isinstance(parts.network, QTable)
        self._table, self._objective, self._losses = parts.network, parts.objective, context.losses
        self._entries = self._table.entries.detach()
        self._n_steps, self._envs = context.n_steps, range(context.n_envs)
        self._ring = Ring(context.child("recent"), context.n_steps * context.n_envs)
        self._live = context.zeros("live", context.n_envs, dtype=torch.bool)
        self._turn = context.zeros("turn", 1, dtype=torch.int64)
        self._coin = context.stream("coin")
        self._learning_rate = context.scheduled(spec.learning_rate)
        self._update = context.compile("update", self.update)

    def observe(self, transition: Transition) -> None:
        self._ring.add(transition)
        self._live.copy_(transition.live)

    def update(self) -> None:
        """Traced. One step for the next env in turn, on its record whose n-step window has just filled."""
        batch = self._ring.batch(self._ring.recent(self._n_steps - 1, self._turn))
        batch = batch._replace(weight=batch.weight * self._live[self._turn])
        tables = len(self._entries)
        trained = self._coin.integers(tables, 1)
        online = self._reader(trained)
        target = self._objective.target(batch, online, online if tables == 1 else self._reader(1 - trained))

        place, weights = (trained, self._table.index(batch.obs)), self._objective.weights
        with torch.enable_grad():
            rows = self._entries[place].requires_grad_()
            loss, _ = self._objective.loss(self._table.head.combine(rows), batch, target)
            gradient, *others = torch.autograd.grad(loss, [rows, *weights], materialize_grads=True)

        def moved(values: Tensor, slope: Tensor) -> Tensor:
            return torch.where(loss.abs() < torch.inf, values - self._learning_rate * slope, values)

        if self._table.entries.requires_grad:
            self._entries[place] = moved(rows.detach(), gradient)
        for weight, slope in zip(weights, others, strict=True):
            weight.copy_(moved(weight, slope))
        self._losses.add(loss)
        self._turn.copy_((self._turn + 1) % len(self._envs))

    def _reader(self, table: Tensor) -> QNetwork:
        return lambda obs: self._table.head.combine(self._entries[table, self._table.index(obs)])

    def learn(self) -> None:
        # One env at a time: added together, steps on the same entry would overshoot.
        for _ in self._envs:
            self._update.run()
