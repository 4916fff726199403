"""A target network, and how it follows the online one."""

from typing import Any, Literal

from rlkit.parts import Context, Follower, LearnerParts, Linear, ScheduleSpec, Slot, SyncSpec


class AnnealedTarget:
    def __init__(self, context: Context, parts: LearnerParts, tau: ScheduleSpec) -> None:
        self.network, self._tau = parts.copy_network(context), context.scheduled(tau)
        self._follower, self._rest = Follower(self.network, parts.network), context.ticker("rest", 100)

    def after_update(self) -> None:
        """Traced."""
        self._follower.move(self._tau)

    def after_step(self) -> None:
        """Plain Python. Frozen layers and plain attributes follow now and then."""
        if self._rest.due():
            self._follower.copy_rest()


class Annealed(SyncSpec):
    """`target += tau * (online - target)` after every update, where tau follows a schedule."""

    kind: Literal["example.annealed"] = "example.annealed"
    tau: Slot[ScheduleSpec] = Linear(start=0.1, end=0.005, duration=20_000)

    def check(self, agent: Any) -> None:
        if (highest := self.tau.highest()) > 1:
            raise ValueError(f"tau reaches {highest}, which overshoots: keep it at most 1")

    def build(self, context: Context, parts: LearnerParts) -> AnnealedTarget:
        return AnnealedTarget(context, parts, self.tau)
