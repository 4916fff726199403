"""The promises of a target rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import torch
from torch import Tensor

from rlkit.core.backup import ILLEGAL, Backup, RuleInputs
from rlkit.core.context import Context
from rlkit.core.data import Batch
from rlkit.core.objective import Objective
from rlkit.core.protocols import TargetRule
from rlkit.parts.policies import EpsilonGreedy
from rlkit.parts.values import Scalar
from rlkit.specs.slots import TargetSpec
from rlkit.testing import strategies
from rlkit.testing.promises import Promises, require, require_close, require_shape
from rlkit.testing.strategies import Row
from rlkit.testing.subject import Subject, same_draws

promise = Promises("target")


@dataclass
class _Trial:
    """A rule that notes its answer, and insists that it is well formed."""

    rule: TargetRule
    answer: Any = None
    target: Any = None
    drew: bool = False

    def backup(self, step: RuleInputs) -> Backup:
        size, n_actions = step.mask.shape
        given = [step.action, step.mask, step.next_mask, *step.next_atoms]
        before = [tensor.clone() for tensor in given]
        backup = self.answer = self.rule.backup(step)
        require(all(map(torch.equal, before, given)), "the rule changed its inputs in place")
        require(isinstance(backup, Backup), f"the rule returned a {type(backup).__name__}, not a Backup")
        shape = size, backup.actions.shape[-1]
        require_shape("actions", backup.actions, *shape)
        require_shape("weights", backup.weights, *shape)
        if backup.offset is not None:
            require_shape("offset", backup.offset, *shape)
        if backup.bonus is not None:
            require_shape("bonus", backup.bonus, size)
        require(backup.actions.dtype == torch.int64, f"actions must be int64, not {backup.actions.dtype}")
        require((backup.actions >= 0) & (backup.actions < n_actions), "the actions are {}", backup.actions)
        return backup


def _try(spec: TargetSpec, rows: Sequence[Row], epsilon: float = 0.25) -> _Trial:
    size, n_actions = len(rows), len(rows[0].target_next)

    def column(name: str, default: Any = None, dtype: torch.dtype = torch.float32) -> Tensor:
        cells = [getattr(row, name) for row in rows]
        return torch.tensor([[default] * n_actions if cell is None else cell for cell in cells], dtype=dtype)

    now = column("target_now", 0.0)
    online, target = (
        torch.cat([now, column(name, 0.0)])[..., None] for name in ("online_next", "target_next")
    )
    batch = Batch(
        obs=torch.arange(size),
        mask=column("mask", True, torch.bool),
        action=column("action", dtype=torch.int64),
        reward=column("reward"),
        discount=column("discount"),
        next_obs=torch.arange(size) + size,
        next_mask=column("next_mask", True, torch.bool),
        next_action=column("next_action", dtype=torch.int64) if spec.needs_next_action else None,
        weight=torch.ones(size),
        slots=torch.arange(size),
    )
    layout = strategies.layout_of(gymnasium.spaces.Discrete(2 * size), n_actions)
    context = Context(layout, needs_next_action=spec.needs_next_action)
    trial = _Trial(context.build("target", spec))
    objective = Objective(trial, Scalar(), EpsilonGreedy(), torch.tensor(epsilon))
    networks: Any = online.__getitem__, target.__getitem__
    with same_draws(context) as drew:
        trial.target = objective.target(batch, *networks).mean()
    trial.drew = bool(drew)
    return trial


def targets(rule: TargetSpec, *rows: Row, epsilon: float = 0.25) -> list[float]:
    """The scalar target of each row, for tests with numbers worked out by hand.

    `epsilon` is the level of the epsilon-greedy policy behind `behaviour_next`.
    """
    return _try(rule, rows, epsilon).target.tolist()


def _with_next_values(row: Row, scale: float, shift: float) -> Row:
    online, target = ([scale * q + shift for q in qs or ()] for qs in (row.online_next, row.target_next))
    return replace(row, online_next=online, target_next=target)


@promise(rows=strategies.rows())
def backup_is_a_distribution(subject: Subject, rows: list[Row]) -> None:
    """A backup has the documented shapes, and each row's weights are not negative and sum to one."""
    weights = _try(subject.part, rows).answer.weights
    require(weights >= -1e-6, "the weights are {}", weights)
    require((weights.sum(-1) - 1).abs() < 1e-4, "the weights sum to {}", weights.sum(-1))


@promise(rows=strategies.rows())
def targets_are_finite(subject: Subject, rows: list[Row]) -> None:
    """Targets are finite for large values, for masked actions and for an empty terminal mask."""
    target = _try(subject.part, rows).target
    require(target.isfinite(), "the targets are {}", target)


@promise(rows=strategies.rows())
def termination_never_bootstraps(subject: Subject, rows: list[Row]) -> None:
    """Where the discount is zero, the target does not depend on the next state's values."""
    rows = [replace(row, discount=0.0) for row in rows]
    first = _try(subject.part, rows).target
    second = _try(subject.part, [_with_next_values(row, -0.5, 3.0) for row in rows]).target
    require_close(first, second, "at discount 0 the targets are {}, but {} with other next values")


@promise(rows=strategies.rows())
def truncation_bootstraps(subject: Subject, rows: list[Row]) -> None:
    """Where the discount is not zero, as at a time limit, higher next values give a higher target."""
    rows = [replace(row, discount=0.9, next_mask=row.mask, next_action=row.action) for row in rows]
    # Near zero, because a rule may clip its values.
    low, high = (
        _try(subject.part, [_with_next_values(row, 1e-3, shift) for row in rows]).target
        for shift in (-0.5, 0.5)
    )
    require(high > low, "the targets are {} with next values near -0.5, and {} near 0.5", low, high)


@promise(rows=strategies.rows())
def masked_actions_never_matter(subject: Subject, rows: list[Row]) -> None:
    """An illegal action is never backed up, and one more of them leaves the target as it is."""
    # An empty terminal mask allows every action, so it is filled first.
    rows = [row if any(row.next_mask or ()) else replace(row, next_mask=None) for row in rows]
    n_actions = len(rows[0].target_next)

    def widened(row: Row) -> Row:
        qs: Any = {name: [*getattr(row, name), 50.0] for name in ("target_next", "online_next", "target_now")}
        mask, next_mask = ([*(mask or [True] * n_actions), False] for mask in (row.mask, row.next_mask))
        return replace(row, mask=mask, next_mask=next_mask, **qs)

    wider = [widened(row) for row in rows]
    plain, padded = _try(subject.part, rows), _try(subject.part, wider)
    legal = torch.tensor([row.next_mask for row in wider]).gather(1, padded.answer.actions)
    illegal = torch.where(legal, 0.0, padded.answer.weights).sum(-1)
    require(illegal.abs() < 1e-6, "with one more illegal action, illegal ones get the weight {}", illegal)
    require(padded.target.abs() < -ILLEGAL * 1e-9, "the value ILLEGAL reaches the targets: {}", padded.target)
    if not plain.drew:  # Random numbers of another shape are other numbers.
        require_close(plain.target, padded.target, "the targets are {}, but {} with one more illegal action")


@promise(rows=strategies.rows(size=3))
def rows_are_independent(subject: Subject, rows: list[Row]) -> None:
    """A row's target does not depend on the other rows of its batch."""
    first, second = (_try(subject.part, [rows[0], other]).target[0] for other in rows[1:])
    require_close(first, second, "the target of rows[0] is {} beside rows[1], but {} beside rows[2]")
