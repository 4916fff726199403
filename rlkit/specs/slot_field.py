"""The open union that makes a field a slot."""

from typing import Annotated, Any, TypeAlias, TypeVar, get_args

from pydantic_core import core_schema

from rlkit.specs.registry import resolve_part
from rlkit.specs.spec import PartSpec, SlotMark

SLOT_MARKER = "x-slot"


class _OpenUnion(SlotMark):
    """Validates a slot by looking its `kind` up, and dumps it by the type that it really has."""

    def __get_pydantic_core_schema__(self, annotation: Any, handler: Any) -> core_schema.CoreSchema:
        base = (get_args(annotation) or [annotation])[0]

        def validate(value: Any) -> PartSpec | None:
            return None if value is None else resolve_part(base, value)

        def dump(part: PartSpec | None, info: Any) -> Any:
            return None if part is None else part.model_dump(mode=info.mode)

        return core_schema.no_info_plain_validator_function(
            validate,
            serialization=core_schema.plain_serializer_function_ser_schema(dump, info_arg=True),
            metadata={"pydantic_js_functions": [lambda *_: {SLOT_MARKER: base.slot}]},
        )


T = TypeVar("T")
Slot: TypeAlias = Annotated[T, _OpenUnion()]
"""`Slot[TargetSpec]` is a field that takes any target rule: as a spec object, a dict or a kind."""
