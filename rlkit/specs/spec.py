"""The base of every spec."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo

from rlkit.core.errors import SpecError


def suggest(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    choices = sorted(known)
    close = difflib.get_close_matches(str(name)[:100].strip().lower(), choices, n=1)
    listed = f"Choose from: {', '.join(choices)}" if choices else "There is nothing to choose from"
    return f"Did you mean {close[0]!r}? {listed}" if close else listed


class Spec(BaseModel):
    """A frozen, validated description. Unknown keys, NaN, infinity and `True` as a number are refused."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _resolve_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        resolved = {}
        for name, value in data.items():
            if name not in cls.model_fields:
                raise ValueError(f"unknown field {name!r}. {suggest(name, set(cls.model_fields) - {'kind'})}")
            field = cls.model_fields[name]
            if not _is_slot(field):
                resolved[name] = value
            elif value is not None:  # An empty section leaves the slot at its default.
                resolved[name] = _merged(field.default, value)
        return resolved

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        items = value if isinstance(value, list | tuple) else [value]
        annotation = cls.model_fields[str(info.field_name)].annotation
        if any(isinstance(item, bool) for item in items) and not _admits_booleans(annotation):
            raise ValueError("true or false is not a value for this field")
        return value

    def replace(self, /, **changes: Any) -> Self:
        """A copy with some fields changed, validated again.

        A name may be a dotted path. A dict without `kind` changes some fields of the part in a slot;
        one with `kind` puts a new part there.
        """
        return self.model_validate(_overlay(dict(self), _nested(changes)))


class PartSpec(Spec):
    """The spec of a part. Each slot has a subclass of this, and each kind a subclass of that."""

    slot: ClassVar[str]
    kind: str

    def check(self, agent: Any) -> None:
        """Raise `ValueError`, with the reason, if this part makes no sense in the `AgentSpec` `agent`."""

    def advise(self, agent: Any, steps: int) -> Iterable[str]:
        """Reasons why this part cannot learn within a run that ends at `steps`."""
        return ()

    @classmethod
    def expand(cls, shorthand: Any) -> Any:
        """The dict that a slot's shorthand stands for. A bare string is a kind."""
        return {"kind": shorthand} if isinstance(shorthand, str) else shorthand


class SlotMark:
    """In a field's metadata, it makes the field a slot."""


def parts_of(spec: Spec) -> Iterable[PartSpec]:
    """Every part that a spec holds, at any depth."""
    for _, value in spec:
        if isinstance(value, PartSpec):
            yield value
            yield from parts_of(value)


def _is_slot(field: FieldInfo) -> bool:
    return any(isinstance(item, SlotMark) for item in field.metadata)


def _admits_booleans(annotation: Any) -> bool:
    if annotation in (bool, Any) or isinstance(annotation, bool):
        return True
    return any(map(_admits_booleans, get_args(annotation)))


def _merged(current: Any, change: Any) -> Any:
    if isinstance(current, Spec) and isinstance(change, Mapping) and "kind" not in change:
        return _overlay(dict(current), change)
    return change


def _overlay(fields: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    for name, change in changes.items():
        if change is not None or not isinstance(fields.get(name), PartSpec):
            fields[name] = _merged(fields.get(name), change)
    return fields


def _nested(changes: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    plain = {name: value for name, value in changes.items() if "." not in name}
    below: dict[str, dict[str, Any]] = {}
    for path in filter(lambda name: "." in name, changes):
        name, rest = path.split(".", 1)
        below.setdefault(name, {})[rest] = changes[path]
    for name, inner in below.items():
        whole = PartSpec.expand(plain.get(name) or {})
        if not isinstance(whole, Mapping | Spec):
            raise SpecError(f"{name} is set to {whole!r}, so it has no field {next(iter(inner))!r}")
        plain[name] = _nested({**dict(whole), **inner})
    return plain
