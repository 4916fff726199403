"""A schedule, for exploration or a learning rate. It is plain Python."""

import math
from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from rlkit.parts import ScheduleSpec


class Cosine(ScheduleSpec):
    """Half a cosine wave from `start` to `end`, where it stays."""

    kind: Literal["example.cosine"] = "example.cosine"
    start: NonNegativeFloat = 1.0
    end: NonNegativeFloat = 0.02
    duration: PositiveInt = 10_000

    def level(self, time: int) -> float:
        share = (1 + math.cos(math.pi * min(time / self.duration, 1))) / 2
        return share * self.start + (1 - share) * self.end
