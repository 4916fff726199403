"""A learner: when and how the network changes."""

from typing import Literal

import torch
from pydantic import PositiveFloat

from rlkit.parts import Context, Descent, DescentSpec, LearnerParts, Ring, Transition


class OnlineLearner:
    def __init__(self, context: Context, spec: "Online", parts: LearnerParts) -> None:
        self._parts, self._age = parts, context.n_steps - 1
        self._recent = Ring(context.child("recent"), context.n_steps * context.n_envs)
        self._envs = torch.arange(context.n_envs, device=context.device)
        self._live = context.zeros("live", context.n_envs, dtype=torch.bool)
        self._descent = Descent(context, spec, parts.network, parts.objective)
        self._update = context.compile("update", self.update)

    def observe(self, transition: Transition) -> None:
        self._recent.add(transition)
        self._live.copy_(transition.live)

    def update(self) -> None:
        """Traced. One gradient step on the n-step window that has just filled in each env."""
        network, objective = self._parts.network, self._parts.objective
        batch = self._recent.batch(self._recent.recent(self._age, self._envs))
        batch = batch._replace(weight=batch.weight * self._live)
        self._descent.fit(batch, objective.target(batch, network, network))

    def learn(self) -> None:
        self._update.run()


class Online(DescentSpec):
    """One update after each step of the envs, with no replay and no target network."""

    kind: Literal["example.online"] = "example.online"
    # Clipping the gradient of one row would shrink rare large errors, such as a termination's.
    max_grad_norm: PositiveFloat | None = None

    def build(self, context: Context, parts: LearnerParts) -> OnlineLearner:
        return OnlineLearner(context, self, parts)
