"""Target rules. With r the reward and g the discount, each docstring gives the target."""

from typing import Any, Literal

from rlkit.core.backup import Backup, RuleInputs
from rlkit.specs.slots import TargetSpec


class Vanilla(TargetSpec):
    """Q-learning: `r + g max Q(s', .; target)` (Watkins, 1989)."""

    kind: Literal["vanilla"] = "vanilla"

    def backup(self, step: RuleInputs) -> Backup:
        return Backup.of_action(step.target_next.argmax(-1))


class Double(TargetSpec):
    """Double Q-learning: `r + g Q(s', argmax Q(s', .; online); target)` (van Hasselt, 2010)."""

    kind: Literal["double"] = "double"

    def backup(self, step: RuleInputs) -> Backup:
        return Backup.of_action(step.online_next.argmax(-1))

    def check(self, agent: Any) -> None:
        if not agent.learner.has_target_network(agent):
            raise ValueError(
                "target 'double' needs a second estimate: a learner with a target network, or a table "
                "with `tables: 2`. Without one it is 'vanilla'"
            )


class Sarsa(TargetSpec):
    """SARSA: `r + g Q(s', a'; target)`, where a' is the action executed next."""

    kind: Literal["sarsa"] = "sarsa"
    needs_next_action = True

    def backup(self, step: RuleInputs) -> Backup:
        return Backup.of_action(step.next_action)


class ExpectedSarsa(TargetSpec):
    """Expected SARSA: `r + g sum_a pi(a | s') Q(s', a; target)`, where pi is the agent's policy."""

    kind: Literal["expected-sarsa"] = "expected-sarsa"

    def backup(self, step: RuleInputs) -> Backup:
        return Backup.of_distribution(step.behaviour_next)
