"""Schedules, for exploration, learning rates and anything else that changes with time."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from rlkit.specs.slots import ScheduleSpec


class Constant(ScheduleSpec):
    """The same level throughout."""

    kind: Literal["constant"] = "constant"
    value: NonNegativeFloat = 0.1
    """The level."""

    def level(self, time: int) -> float:
        return self.value

    # On the method, so that a subclass with a level of its own is asked at every step.
    level.never_changes = True  # type: ignore[attr-defined]


class Linear(ScheduleSpec):
    """A straight line from `start` to `end`, where it stays."""

    kind: Literal["linear"] = "linear"
    start: NonNegativeFloat = 1.0
    """The level at time zero."""
    end: NonNegativeFloat = 0.02
    """The level from `duration` on."""
    duration: PositiveInt = 10_000
    """The time that the change takes."""

    def level(self, time: int) -> float:
        if time >= self.duration:
            return self.end
        return self.start + (self.end - self.start) * (time / self.duration)


class Hyperbolic(Linear):
    """From `start` to `end`, quickly at first and then like `1 / time`, so that it suits short and long runs.

    With `x = time / duration`, the share of the way still to go is `(1 - x) / (1 + bend * x)`.
    """

    kind: Literal["hyperbolic"] = "hyperbolic"  # type: ignore[assignment]
    bend: NonNegativeFloat = 30.0
    """It is halfway at `duration / (bend + 2)`. 0 gives a straight line."""

    def level(self, time: int) -> float:
        if time >= self.duration:
            return self.end
        return self.end + (self.start - self.end) * (self.duration - time) / (
            self.duration + self.bend * time
        )


class Exponential(ScheduleSpec):
    """`max(end, start * decay ** time)`."""

    kind: Literal["exponential"] = "exponential"
    start: NonNegativeFloat = 1.0
    """The level at time zero."""
    end: NonNegativeFloat = 0.01
    """The floor."""
    decay: float = Field(default=0.9995, gt=0, le=1)
    """The factor for each unit of time."""

    @model_validator(mode="after")
    def _falls(self) -> Self:
        if self.end > self.start:
            raise ValueError(f"an exponential schedule falls, but end {self.end} is above start {self.start}")
        return self

    def level(self, time: int) -> float:
        return max(self.end, self.start * self.decay**time)
