"""What a target rule sees and returns, and the one formula that turns its answer into a target."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from rlkit.core.data import Atoms, Batch, Observation
from rlkit.core.errors import SpecError

# Finite, so that a zero probability times an illegal value is zero and not NaN.
ILLEGAL = -1e20
"""The Q-value that rules and policies see for an illegal action."""

Evaluator = Callable[[Observation], Atoms]


def hide_illegal(q: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, q, ILLEGAL)


def pick(values: Tensor, action: Tensor) -> Tensor:
    """`values[b, action[b]]` for each row b: `[B, A, ...]` and `[B]` give `[B, ...]`."""
    return _pick_many(values, action[:, None])[:, 0]


def _pick_many(values: Tensor, actions: Tensor) -> Tensor:
    trailing = values.shape[2:]
    return values.gather(1, actions.reshape(actions.shape + (1,) * len(trailing)).expand(-1, -1, *trailing))


class RuleInputs:
    """Mean Q-values `[B, A]` around a batch. Only the forward passes that a rule reads are run.

    Illegal actions have the value `ILLEGAL`, so max, argmax, softmax and logsumexp pass them over.
    """

    def __init__(
        self,
        batch: Batch,
        online: Evaluator,
        target: Evaluator,
        behaviour: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self._batch, self._online, self._target, self._behaviour = batch, online, target, behaviour
        self.action = batch.action
        """`[B]`: the action taken."""
        self.mask = batch.mask
        """`[B, A]`: the legal actions where it was taken."""
        # A terminal state may have no legal action. Its value is never used, but it must be finite.
        self.next_mask = batch.next_mask | ~batch.next_mask.any(-1, keepdim=True)
        """`[B, A]`: the legal actions in the next state; never empty."""

    @cached_property
    def next_atoms(self) -> Atoms:
        return self._target(self._batch.next_obs)

    @cached_property
    def target_next(self) -> Tensor:
        """The target network in the next state."""
        return hide_illegal(self.next_atoms.mean(), self.next_mask)

    @cached_property
    def online_next(self) -> Tensor:
        """The online network in the next state."""
        if self._online is self._target:
            return self.target_next
        return hide_illegal(self._online(self._batch.next_obs).mean(), self.next_mask)

    @cached_property
    def target_now(self) -> Tensor:
        """The target network in the state where the action was taken."""
        return hide_illegal(self._target(self._batch.obs).mean(), self.mask)

    @cached_property
    def behaviour_next(self) -> Tensor:
        """The probabilities with which the agent would now act in the next state."""
        return self._behaviour(self.online_next, self.next_mask)

    @property
    def next_action(self) -> Tensor:
        """`[B]`: the action that was executed next."""
        if self._batch.next_action is None:
            raise SpecError("a rule that reads next_action must set `needs_next_action = True` on its class")
        return self._batch.next_action


class Backup(NamedTuple):
    """K next actions for each row, and how much of each one's value to back up."""

    actions: Tensor
    """`[B, K]`."""
    weights: Tensor
    """`[B, K]`; each row sums to one."""
    offset: Tensor | None = None
    """`[B, K]`, added to each next value before it is discounted."""
    bonus: Tensor | None = None
    """`[B]`, added to the reward."""

    @classmethod
    def of_action(cls, action: Tensor, bonus: Tensor | None = None) -> Self:
        """Back up one action `[B]`."""
        _require_shape("action", action, "[B]", action.shape[:1] or (1,))
        return cls(action[:, None], torch.ones(len(action), 1, device=action.device), None, bonus)

    @classmethod
    def of_distribution(
        cls, probs: Tensor, offset: Tensor | None = None, bonus: Tensor | None = None
    ) -> Self:
        """Back up every action, weighted by `probs` `[B, A]`."""
        actions = torch.arange(probs.shape[1], device=probs.device).expand(probs.shape)
        return cls(actions, probs, offset, bonus)

    @classmethod
    def of_value(cls, step: RuleInputs, value: Tensor, bonus: Tensor | None = None) -> Self:
        """Back up a state value `[B]`: the greedy action's distribution, shifted to have that mean."""
        _require_shape("value", value, "[B]", step.action.shape)
        greedy = step.target_next.argmax(-1)
        offset = value - pick(step.target_next, greedy)
        return cls.of_action(greedy, bonus)._replace(offset=offset[:, None])


def checked(backup: Backup, rows: int) -> Backup:
    """A rule's answer. One with a stray axis would broadcast, and give every row the others' targets."""
    if not isinstance(backup, Backup):
        raise SpecError(
            f"a rule must return a Backup, such as Backup.of_action(...), not a {type(backup).__name__}"
        )
    shape = (rows, *(backup.actions.shape[-1:] or (1,)))
    _require_shape("actions", backup.actions, "[B, K]", shape)
    _require_shape("weights", backup.weights, "[B, K]", shape)
    if isinstance(backup.offset, Tensor) and backup.offset.ndim:
        _require_shape("offset", backup.offset, "[B, K]", shape, (rows, 1))
    if isinstance(backup.bonus, Tensor) and backup.bonus.ndim:
        _require_shape("bonus", backup.bonus, "[B]", (rows,))
    return backup


def _require_shape(name: str, tensor: Tensor, letters: str, *shapes: tuple[int, ...]) -> None:
    if tensor.shape not in shapes:
        raise SpecError(
            f"a Backup needs `{name}` of shape {letters} = {list(shapes[0])}, not {list(tensor.shape)}. "
            "Reduce over the last axis only, and without keepdim"
        )


def mixture(backup: Backup, next_atoms: Atoms, reward: Tensor, discount: Tensor) -> Atoms:
    """The target `[B, K * M]`: `reward + bonus + discount * (z + offset)` with mass `weight * p`."""
    values, probs = (_pick_many(field, backup.actions) for field in next_atoms)
    if backup.offset is not None:
        # An action of no weight may carry any offset, such as the log of its zero probability.
        values = values + torch.where(backup.weights != 0, backup.offset, 0.0)[..., None]
    if backup.bonus is not None:
        reward = reward + backup.bonus
    values = reward[:, None, None] + discount[:, None, None] * values
    return Atoms(values.flatten(1), (backup.weights[..., None] * probs).flatten(1))
