"""With r the reward, g the discount and Q the target network's values, each docstring gives the target."""

from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor

from rlkit.parts import Backup, RuleInputs, TargetSpec, pick

# Within these, an illegal action's probability is exactly zero and nothing overflows.
Scale = Annotated[float, Field(ge=1e-12, le=1e12)]


def _below_best(q: Tensor) -> Tensor:
    return q - q.amax(-1, keepdim=True)


def _scaled_log_policy(q: Tensor, tau: float) -> Tensor:
    """`tau * log softmax(q / tau)`, `[B, A]`. The best value goes first, or a small tau loses the gaps."""
    return tau * (_below_best(q) / tau).log_softmax(-1)


def _soft_backup(step: RuleInputs, tau: float, bonus: Tensor | None = None) -> Backup:
    scaled = _scaled_log_policy(step.target_next, tau)
    return Backup.of_distribution((scaled / tau).exp(), -scaled, bonus)


def _refuse_chained_targets(kind: str, agent: Any) -> None:
    if agent.learner.chains_targets():
        raise ValueError(
            f"target {kind!r} pays for entropy where it bootstraps, which the learner {agent.learner.kind!r} "
            "skips when it chains targets. Use one-step targets, or the target 'munchausen.mellowmax'"
        )


class Soft(TargetSpec):
    """Soft Q-learning: `r + g tau logsumexp(Q(s', .) / tau)` (Haarnoja et al., 2017).

    It is backed up as `sum_a pi(a | s') (Q(s', a) - tau log pi(a | s'))`, with `pi = softmax(Q / tau)`.
    """

    kind: Literal["munchausen.soft"] = "munchausen.soft"
    tau: Scale = 0.03
    """The temperature: what a nat of entropy is worth, in units of reward."""

    def backup(self, step: RuleInputs) -> Backup:
        return _soft_backup(step, self.tau)

    def check(self, agent: Any) -> None:
        _refuse_chained_targets(self.kind, agent)
        if agent.n_steps > 1:
            raise ValueError(
                f"target {self.kind!r} pays for entropy at every step, but n_steps {agent.n_steps} would "
                "pay only at the last. Set n_steps to 1"
            )


class Munchausen(TargetSpec):
    """The soft target plus `alpha * max(tau log pi(a | s), clip)` (Vieillard, Pietquin and Geist, 2020).

    With `n_steps` above 1, only the window's first action earns the bonus, as in the authors' code.
    """

    kind: Literal["munchausen.munchausen"] = "munchausen.munchausen"
    tau: Scale = 0.03
    """The temperature, in units of reward."""
    alpha: float = Field(default=0.9, ge=0, le=1)
    """The weight of the bonus."""
    clip: float = Field(default=-1.0, le=0)
    """The floor of `tau log pi(a | s)`."""

    def backup(self, step: RuleInputs) -> Backup:
        taken = pick(_scaled_log_policy(step.target_now, self.tau), step.action)
        return _soft_backup(step, self.tau, self.alpha * taken.clamp(min=self.clip))

    def check(self, agent: Any) -> None:
        _refuse_chained_targets(self.kind, agent)


class Mellowmax(TargetSpec):
    """`r + g log(mean of exp(omega Q(s', .))) / omega`, over legal actions (Asadi and Littman, 2017)."""

    kind: Literal["munchausen.mellowmax"] = "munchausen.mellowmax"
    omega: Scale = 10.0
    """Near zero it backs up the mean, and as it grows, the max."""

    def backup(self, step: RuleInputs) -> Backup:
        q, legal = step.target_next, step.next_mask
        # expm1 and log1p keep the digits that a small omega would lose.
        excess = ((self.omega * _below_best(q)).expm1() * legal).sum(-1) / legal.sum(-1)
        return Backup.of_value(step, q.amax(-1) + excess.log1p() / self.omega)
