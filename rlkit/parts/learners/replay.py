"""The learner of the DQN family."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from rlkit.core.clock import Unit
from rlkit.core.context import Context
from rlkit.core.data import Transition
from rlkit.core.protocols import TargetNetwork
from rlkit.parts.learners.descent import Descent, DescentSpec
from rlkit.parts.learners.syncs import NoSync, Periodic
from rlkit.specs.slot_field import Slot
from rlkit.specs.slots import LearnerParts, SyncSpec


class Replay(DescentSpec):
    """Gradient steps on batches drawn from the buffer."""

    kind: Literal["replay"] = "replay"
    uses_replay = True
    batch_size: int = Field(default=64, ge=1, le=2**16)
    """The rows of each update."""
    learning_starts: NonNegativeInt = 1000
    """The steps gathered before any update. The first comes after the step that follows them."""
    train_every: PositiveInt = 1
    """The time between two rounds of updates."""
    train_unit: Unit = "steps"
    """What `train_every` counts."""
    updates: NonNegativeInt | Literal["per-step"] = 1
    """The updates in each round; `per-step` makes one for every step since the last round."""
    target_sync: Slot[SyncSpec] = Periodic()
    """How the target network follows the online one."""

    def has_target_network(self, agent: Any) -> bool:
        return not isinstance(self.target_sync, NoSync)

    def advise(self, agent: Any, steps: int) -> Iterable[str]:
        if self.learning_starts >= steps:
            yield f"learning starts only after {self.learning_starts:,} steps"
        elif self.train_every > steps:
            yield f"the first update comes after {self.train_every:,} {self.train_unit}"
        if self.updates == 0:
            yield "learner.updates is 0"

    def build(self, context: Context, parts: LearnerParts) -> "ReplayLearner":
        return ReplayLearner(context, self, parts)


class ReplayLearner:
    def __init__(self, context: Context, spec: Replay, parts: LearnerParts) -> None:
        assert parts.buffer is not None
        self._spec, self._clock, self._buffer = spec, context.clock, parts.buffer
        self._network, self._objective = parts.network, parts.objective
        self.target: TargetNetwork = context.build("target", spec.target_sync, parts)
        self._descent = Descent(context, spec, parts.network, parts.objective)
        self.optimizer = self._descent.optimizer
        self._rounds = context.ticker("rounds", spec.train_every, spec.train_unit)
        self._update = context.compile("update", self.update)
        # Counted from now, because an agent loaded without its replay has to fill one first.
        self._starts_after = self._clock.steps + spec.learning_starts
        self._last_round = self._clock.steps

    def observe(self, transition: Transition) -> None:
        self._buffer.add(transition)

    def update(self) -> None:
        """Traced. One DQN update."""
        batch = self._buffer.sample(self._spec.batch_size)
        target = self._objective.target(batch, self._network, self.target.network)
        errors = self._descent.fit(batch, target)
        self._buffer.take_errors(batch, errors)
        self.target.after_update()

    def learn(self) -> None:
        self.target.after_step()
        if rounds := self._rounds.due():
            for _ in range(self._updates_for(rounds)):
                self._update.run()

    def _updates_for(self, rounds: int) -> int:
        spec, now = self._spec, self._clock.steps
        if spec.train_unit == "steps":
            # One vector step can pass rounds on both sides of the start; only the later ones count.
            rounds = min(rounds, now // spec.train_every - self._starts_after // spec.train_every)
            return rounds * (spec.train_every if spec.updates == "per-step" else spec.updates)
        elapsed, self._last_round = now - self._last_round, now
        if now <= self._starts_after:
            return 0
        return elapsed if spec.updates == "per-step" else rounds * spec.updates

    def start_over(self, after: int) -> None:
        """Forget the rounds that are due, and make no update until the clock has passed step `after`."""
        self._rounds.due()
        self._starts_after, self._last_round = after, self._clock.steps

    def state_dict(self) -> dict[str, int]:
        return {"starts_after": self._starts_after, "last_round": self._last_round}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._starts_after, self._last_round = int(state["starts_after"]), int(state["last_round"])
