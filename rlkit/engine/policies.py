"""A policy that keeps state: each env gets one of its own, and only acting changes that state."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlkit.core.context import Context
from rlkit.core.protocols import Policy
from rlkit.core.random import Stream
from rlkit.engine.edits.watch import Watch

_TRIES = 8


class OnePerRow:
    def __init__(self, policies: Sequence[Policy]) -> None:
        self._policies = policies

    def probabilities(self, q: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        rows = zip(self._policies, q.split(1), mask.split(1), strict=True)
        return torch.cat([policy.probabilities(row, legal, level.clone()) for policy, row, legal in rows])


class Undisturbed:
    """Asks what a policy would do now with each row, and leaves its state as it was."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def probabilities(self, q: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        watch, rows = Watch({"policy": self._policy}), []
        kept = [(tensor.detach(), tensor.detach().clone()) for _, tensor in watch.reach.tensors]
        for row in zip(q.split(1), mask.split(1), strict=True):
            rows.append(self._policy.probabilities(*row, level.clone()).clone())
            watch.undo(draws=False)
            for tensor, value in kept:
                tensor.copy_(value)
        return torch.cat(rows)


def keeps_state(policy: Policy, context: Context) -> bool:
    """Tries out a spare policy, which was built in a ledger of its own."""
    watch = Watch({"policy": policy})
    if not watch.reach.has_foreign_code:
        return False
    if not all(isinstance(kept, Stream) for kept in context.ledger.state.values()):
        return True
    tensors = [tensor for _, tensor in watch.reach.tensors]
    versions = [tensor._version for tensor in tensors]
    with torch.no_grad(), context.seeded():
        for _ in range(_TRIES):
            q = torch.randn(1, context.layout.n_actions).to(context.device)
            policy.probabilities(q, torch.ones_like(q, dtype=torch.bool), q.new_full((), 0.9))
            if changed := watch.changed():
                break
    watch.undo()
    return changed or versions != [tensor._version for tensor in tensors]
