"""Search spaces: which fields of a spec to vary, and over what."""

import json
import os
import random
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ValidationError, model_validator

from rlkit.agent.spec import AgentSpec
from rlkit.core.errors import SpecError
from rlkit.specs.files import explain, read_document
from rlkit.specs.spec import Spec

if TYPE_CHECKING:
    from optuna import Trial

SpaceLike = Mapping[str, Any] | str | os.PathLike[str]
_COMPANIONS_TRIED = 50


class Range(Spec):
    """Numbers from `low` to `high`, both included."""

    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high})")
        if self.log and (self.low <= 0 or self.step is not None):
            raise ValueError("a log range needs a low above 0, and no step")
        if self.step is not None and not 0 < self.step <= self.high - self.low:
            raise ValueError(f"step ({self.step}) must be above 0 and fit in the range")
        return self


class Space:
    """For each dotted path, a list of choices or a `Range`."""

    def __init__(self, space: SpaceLike, base: AgentSpec) -> None:
        given = read_document(space).data if isinstance(space, str | os.PathLike) else space
        if not isinstance(given, Mapping) or not given or not all(isinstance(path, str) for path in given):
            raise SpecError(f"a search space maps one or more fields to choices or ranges, not {given!r}")
        self._base = base
        self._dimensions = {path: _dimension(path, values) for path, values in given.items()}
        self._check_against_base()

    def suggest(self, trial: "Trial") -> dict[str, Any]:
        """The changes to the base spec that `trial` tries."""
        return {path: self._suggest(trial, path, values) for path, values in self._dimensions.items()}

    def _suggest(self, trial: "Trial", path: str, values: Range | dict[str, Any]) -> Any:
        if not isinstance(values, Range):
            return values[trial.suggest_categorical(path, list(values))]
        if self._is_whole(path, values):
            low, high, step = int(values.low), int(values.high), int(values.step or 1)
            return trial.suggest_int(path, low, high, step=step, log=values.log)
        return trial.suggest_float(path, values.low, values.high, step=values.step, log=values.log)

    def _is_whole(self, path: str, values: Range) -> bool:
        """The field decides, so that `gamma` from 0 to 1 is not a choice of two. Else the ends do."""
        field: Any = self._base
        for name in path.split("."):
            field = getattr(field, name, None)
        ends = values.low, values.high, values.step or 1
        if field is None:
            return all(isinstance(end, int) for end in ends)
        return isinstance(field, int) and all(end == int(end) for end in ends)

    def apply(self, changes: Mapping[str, Any]) -> AgentSpec:
        try:
            return self._base.replace(**changes)
        except ValidationError as error:
            raise explain(error) from None

    def _check_against_base(self) -> None:
        """Refuse a value that is valid with no choice of the others. A misspelt field is one."""
        corners = {
            path: [values.low, values.high] if isinstance(values, Range) else list(values.values())
            for path, values in self._dimensions.items()
        }
        draw = random.Random(0).choice
        companions = [{path: draw(own) for path, own in corners.items()} for _ in range(_COMPANIONS_TRIED)]
        for path, values in corners.items():
            for value in values:
                if (reason := self._objection({path: value})) and all(
                    self._objection({**others, path: value}) for others in companions
                ):
                    raise SpecError(f"the search space tries {path} = {label_of(value)}, but: {reason}")

    def _objection(self, changes: Mapping[str, Any]) -> str | None:
        try:
            self.apply(changes)
        except SpecError as error:
            return str(error)
        return None


def _dimension(path: str, values: Any) -> Range | dict[str, Any]:
    """Choices are kept by label, since Optuna takes only plain values and a choice may be a whole part."""
    if isinstance(values, Mapping):
        try:
            return Range.model_validate(values)
        except ValidationError as error:
            raise SpecError(f"the range of {path}: {explain(error)}") from None
    if isinstance(values, str | tuple) or not isinstance(values, Sequence) or not values:
        raise SpecError(
            f"{path} needs a list of choices, such as [32, 64], or a range, such as "
            f"{{low: 0.001, high: 0.1, log: true}}, not {values!r}"
        )
    return {label_of(value): value for value in values}


def label_of(value: Any) -> str:
    def plain(part: Any) -> Any:
        return part.model_dump(mode="json") if isinstance(part, BaseModel) else str(part)

    return value if isinstance(value, str) else json.dumps(value, default=plain)
