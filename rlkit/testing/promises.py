"""A promise of a slot, and the search for the smallest example that breaks it."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import hypothesis
import torch
from hypothesis.errors import Unsatisfiable, UnsatisfiedAssumption
from hypothesis.strategies import SearchStrategy, fixed_dictionaries
from rich.pretty import pretty_repr
from torch import Tensor

from rlkit.core.errors import RlkitError
from rlkit.testing.subject import Subject

F = TypeVar("F", bound=Callable[..., None])
# Hypothesis would shrink for up to five minutes.
_SHRINK_RUNS = 200


class ConformanceError(RlkitError, AssertionError):
    """A part broke a promise of its slot."""


class NotApplicable(RlkitError):
    """A check has nothing to test on this part. That is no failure."""


class _SmallEnough(BaseException):
    """Passes through Hypothesis, to end its shrinking."""


@dataclass(frozen=True)
class Promise:
    slots: tuple[str, ...]
    test: Callable[..., None]
    """Its name and docstring are those of the promise."""
    strategies: dict[str, SearchStrategy[Any]]
    cost: int
    """How many ordinary examples one of these counts as."""

    @property
    def text(self) -> str:
        return " ".join(str(inspect.getdoc(self.test)).split())

    def verify(self, subject: Subject, examples: int, seed: int) -> None:
        """Raises `ConformanceError` with the smallest failing example found, or `NotApplicable`."""
        failures: list[tuple[dict[str, Any], Exception]] = []
        runs_left = _SHRINK_RUNS // self.cost

        @hypothesis.seed(seed)
        @hypothesis.settings(
            # The first example is the simplest of all, and shows little.
            max_examples=1 + max(1, examples // self.cost),
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            report_multiple_bugs=False,
            derandomize=False,
            database=None,
            deadline=None,
        )
        @hypothesis.given(fixed_dictionaries(self.strategies))
        def search(example: dict[str, Any]) -> None:
            nonlocal runs_left
            runs_left -= bool(failures)
            if failures and (runs_left < 0 or not example):
                raise _SmallEnough
            try:
                self.test(subject, **example)
            except UnsatisfiedAssumption:
                raise
            except Exception as error:
                failures.append((example, error))
                if isinstance(error, NotApplicable):
                    raise _SmallEnough from None
                raise

        try:
            search()
        except (Exception, _SmallEnough) as error:
            if failures:
                raise self._explained(subject, *failures[-1]) from failures[-1][1]
            if isinstance(error, Unsatisfiable):
                raise NotApplicable("the part refused every example") from None
            raise

    def _explained(self, subject: Subject, example: dict[str, Any], error: Exception) -> RlkitError:
        if isinstance(error, NotApplicable):
            return NotApplicable(str(error))
        seen = str(error) if isinstance(error, ConformanceError) else f"{type(error).__name__}: {error}"
        lines = [f"Promise: {self.text}", f"Found: {seen}", f"Part: {subject.part!r}"]
        if example:
            shown = "\n".join(
                f"{name} = {pretty_repr(value, max_width=106)}" for name, value in example.items()
            )
            lines += ["Minimal example:", textwrap.indent(shown, "  ")]
        details = textwrap.indent("\n".join(lines), "  ")
        return ConformanceError(f"{subject.part.kind} breaks {self.test.__name__}\n{details}")


class Promises(list[Promise]):
    """The promises of some slots. Calling it gives a decorator that adds one."""

    def __init__(self, *slots: str, cost: int = 1, **shared: SearchStrategy[Any]) -> None:
        super().__init__()
        self._slots, self._cost, self._shared = slots, cost, shared

    def __call__(self, *, cost: int | None = None, **strategies: SearchStrategy[Any]) -> Callable[[F], F]:
        def add(test: F) -> F:
            self.append(Promise(self._slots, test, self._shared | strategies, cost or self._cost))
            return test

        return add


def require(holds: Any, found: str, *tensors: Tensor) -> None:
    """Unless all of `holds` is true, fail with `found`, whose `{}` the tensors fill."""
    if not (holds.all() if isinstance(holds, Tensor) else holds):
        raise ConformanceError(found.format(*map(_shown, tensors)) if tensors else found)


def require_close(first: Tensor, second: Tensor, found: str, tolerance: float = 1e-4) -> None:
    """`found` has one `{}` for each of the two."""
    close = first.shape == second.shape and torch.allclose(first, second, rtol=tolerance, atol=tolerance)
    require(close, found, first, second)


def require_shape(name: str, value: Any, *shape: int) -> None:
    found = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
    require(found == list(shape), f"{name} must be a tensor of shape {list(shape)}, but is {found}")


def _shown(tensor: Tensor) -> str:
    numbers = [f"{number:.5g}" for number in tensor.detach().flatten()[:9].tolist()]
    return numbers[0] if tensor.numel() == 1 else f"[{', '.join(numbers[:8] + ['...'] * (len(numbers) > 8))}]"
