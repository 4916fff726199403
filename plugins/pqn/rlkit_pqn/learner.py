"""The learner: gather a rollout, fix its returns, then fit them in shuffled minibatches."""

from collections.abc import Iterable
from typing import Any, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from rlkit.parts import Atoms, Context, Descent, DescentSpec, LearnerParts, Ring, Transition, mixture
from rlkit_pqn.returns import lambda_returns


class Pqn(DescentSpec):
    """Gradient steps on the Q(lambda) returns of the latest rollout. Give it a network with LayerNorm."""

    kind: Literal["pqn.pqn"] = "pqn.pqn"
    rollout_steps: int = Field(default=1024, ge=1, le=2**20)
    """The steps between two rounds of updates, over all envs."""
    minibatches: PositiveInt = 16
    """The updates in one pass over a rollout."""
    epochs: PositiveInt = 4
    """The passes over each rollout."""
    q_lambda: float = Field(default=0.65, ge=0, le=1)
    """0 gives one-step targets, and 1 the rewards up to the end of the episode or the rollout."""

    @model_validator(mode="after")
    def _fills_its_minibatches(self) -> Self:
        if self.minibatches > self.rollout_steps:
            raise ValueError(
                f"rollout_steps {self.rollout_steps} cannot fill {self.minibatches} minibatches: use fewer"
            )
        return self

    def chains_targets(self) -> bool:
        return self.q_lambda > 0

    def check(self, agent: Any) -> None:
        if agent.value.outputs != 1:
            raise ValueError(
                f"the learner {self.kind!r} fits the mean return, so value {agent.value.kind!r} would learn "
                "no distribution. Use the value 'scalar'"
            )
        if agent.n_steps > 1:
            raise ValueError(
                f"the learner {self.kind!r} looks ahead by learner.q_lambda, not by n_steps {agent.n_steps}. "
                "Set n_steps to 1"
            )

    def advise(self, agent: Any, steps: int) -> Iterable[str]:
        if self.rollout_steps > steps:
            yield f"the first update comes after {self.rollout_steps:,} steps"

    def build(self, context: Context, parts: LearnerParts) -> "PqnLearner":
        return PqnLearner(context, self, parts)


class PqnLearner:
    """A rollout is the latest T records of each of E envs. Its row `t * E + e` is env e's at time t."""

    def __init__(self, context: Context, spec: Pqn, parts: LearnerParts) -> None:
        self._spec, self._network, self._objective = spec, parts.network, parts.objective
        self._n_envs, self._length = context.n_envs, -(-spec.rollout_steps // context.n_envs)
        rows = self._length * self._n_envs
        self._ring = Ring(context.child("rollout"), rows)
        self._descent = Descent(context, spec, parts.network, parts.objective)
        self.returns = context.zeros("returns", rows)
        self._order = context.zeros("order", rows, dtype=torch.int64)
        self._minibatch = context.zeros("minibatch", dtype=torch.int64)
        self._stream, self._rounds = context.stream(), context.ticker("rounds", spec.rollout_steps)
        self._fix_returns = context.compile("returns", self.fix_returns)
        self._shuffle = context.compile("shuffle", self.shuffle)
        self._update = context.compile("update", self.update)

    def observe(self, transition: Transition) -> None:
        self._ring.add(transition)

    def learn(self) -> None:
        for _ in range(self._rounds.due()):
            self._fix_returns.run()
            for _ in range(self._spec.epochs):
                self._shuffle.run()
                for _ in range(self._spec.minibatches):
                    self._update.run()

    def _slots(self, rows: Tensor) -> Tensor:
        return self._ring.recent(self._length - 1 - rows // self._n_envs, rows % self._n_envs)

    def fix_returns(self) -> None:
        """Traced. Every row's return, from the weights that gathered the rollout."""
        rows = torch.arange(len(self.returns), device=self.returns.device)
        batch = self._ring.batch(self._slots(rows))
        backup, next_atoms = self._objective.backup(batch, self._network, self._network)
        one_step = mixture(backup, next_atoms, batch.reward, batch.discount).mean()
        reward = batch.reward if backup.bonus is None else batch.reward + backup.bonus
        # After a truncation, as at the rollout's end, the one-step target is all there is.
        sequel = rows + self._n_envs
        goes_on = (sequel < len(rows)) & ~self._ring.starts_episode(self._slots(sequel))
        columns = one_step, reward, batch.discount, self._spec.q_lambda * goes_on
        self.returns.copy_(lambda_returns(*(column.view(self._length, -1) for column in columns)).flatten())

    def shuffle(self) -> None:
        """Traced. Start an epoch."""
        self._order.copy_(self._stream.uniform(len(self._order), dtype=torch.float64).argsort())
        self._minibatch.zero_()

    def update(self) -> None:
        """Traced. One gradient step on the epoch's next minibatch."""
        count = len(self._order)
        # Dealt like cards, so that minibatches differ in size by at most one row.
        places = self._minibatch + torch.arange(0, count, self._spec.minibatches, device=self._order.device)
        rows = self._order[places.clamp(max=count - 1)]
        batch, returns = self._ring.batch(self._slots(rows)), self.returns[rows, None]
        batch = batch._replace(weight=batch.weight * (places < count))
        self._descent.fit(batch, Atoms(returns, torch.ones_like(returns)))
        self._minibatch.add_(1)
