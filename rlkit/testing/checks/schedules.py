"""The promises of a schedule."""

import math
from numbers import Real

from rlkit.testing import strategies
from rlkit.testing.promises import Promises, require
from rlkit.testing.subject import Subject

promise = Promises("schedule")


@promise(time=strategies.times())
def levels_are_finite_and_not_negative(subject: Subject, time: int) -> None:
    """The level is a finite Python number of at least zero, however long the run is."""
    level = subject.part.level(time)
    require(isinstance(level, Real) and 0 <= float(level) < math.inf, f"the level is {level!r}")


@promise(time=strategies.times(), other_time=strategies.times())
def levels_depend_on_time_alone(subject: Subject, time: int, other_time: int) -> None:
    """Asking again gives the same level, whatever was asked in between."""
    first, _, second = map(subject.part.level, (time, other_time, time))
    require(first == second, f"the level is {first!r} and then {second!r}")


@promise(time=strategies.times())
def highest_bounds_every_level(subject: Subject, time: int) -> None:
    """No level is above `highest()`, which range checks rely on."""
    level, highest = subject.part.level(time), subject.part.highest()
    require(level <= highest * (1 + 1e-9), f"the level is {level!r}, but highest() is {highest!r}")
