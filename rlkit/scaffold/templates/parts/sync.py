"""A target network, and how it follows the online one."""

from typing import Any, Literal

from rlkit.parts import Context, LearnerParts, Linear, ScheduleSpec, Slot, SyncSpec


class AnnealedTarget:
    def __init__(self, context: Context, parts: LearnerParts, tau: ScheduleSpec) -> None:
        self.network, self._tau = parts.copy_network(context), context.scheduled(tau)
        # A state_dict holds running statistics as well as weights.
        self._ours, self._theirs = self.network.state_dict(), parts.network.state_dict()

    def after_update(self) -> None:
        """Traced."""
        for name, ours in self._ours.items():
            theirs = self._theirs[name]
            ours.copy_(ours + self._tau * (theirs - ours) if ours.is_floating_point() else theirs)

    def after_step(self) -> None:
        """Plain Python. A sync at intervals would ask a `context.ticker` here."""


class Annealed(SyncSpec):
    """`target += tau * (online - target)` after every update, where tau follows a schedule."""

    kind: Literal["example.annealed"] = "example.annealed"
    tau: Slot[ScheduleSpec] = Linear(start=0.1, end=0.005, duration=20_000)

    def check(self, agent: Any) -> None:
        if (highest := self.tau.highest()) > 1:
            raise ValueError(f"tau reaches {highest}, which overshoots: keep it at most 1")

    def build(self, context: Context, parts: LearnerParts) -> AnnealedTarget:
        return AnnealedTarget(context, parts, self.tau)
