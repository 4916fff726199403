"""Counting steps and episodes."""

from dataclasses import dataclass
from typing import Any, Literal

Unit = Literal["steps", "episodes"]
ScheduleUnit = Literal["steps", "episodes", "rewarded_steps"]


@dataclass(slots=True)
class Clock:
    """Environment steps and finished episodes so far, summed over all envs."""

    steps: int = 0
    episodes: int = 0
    first_reward: int | None = None
    """The steps that came before the first reward other than zero."""

    @property
    def rewarded_steps(self) -> int:
        """The steps since then."""
        return 0 if self.first_reward is None else self.steps - self.first_reward


class Ticker:
    """Fires once at each multiple of `every`, however many of them one vector step passes."""

    def __init__(self, clock: Clock, every: int, unit: Unit = "steps") -> None:
        self._clock = clock
        self._every = every
        self._counts_steps = unit == "steps"
        self._fired = getattr(clock, unit) // every

    def due(self) -> int:
        """How many multiples have passed since the last call."""
        passed = (self._clock.steps if self._counts_steps else self._clock.episodes) // self._every
        due = passed - self._fired
        self._fired = passed
        return due

    def state_dict(self) -> dict[str, int]:
        return {"fired": self._fired}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._fired = int(state["fired"])
