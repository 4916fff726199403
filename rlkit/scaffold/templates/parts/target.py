"""A target rule: which next actions to back up, and with what weights."""

from typing import Literal

from pydantic import Field

from rlkit.parts import Backup, RuleInputs, TargetSpec


class Softmax(TargetSpec):
    """`r + g sum_a softmax(Q(s', .; online) / temperature)_a Q(s', a; target)`."""

    kind: Literal["example.softmax"] = "example.softmax"
    temperature: float = Field(0.1, ge=1e-6)
    """Near zero, this is Double Q-learning."""

    def backup(self, step: RuleInputs) -> Backup:
        # Illegal actions have a hugely negative value, so the softmax gives them no weight.
        return Backup.of_distribution((step.online_next / self.temperature).softmax(-1))
