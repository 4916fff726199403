"""JSON Schema for specs, with one `oneOf` in the place of each slot."""

from typing import Any

from pydantic.json_schema import models_json_schema

from rlkit.specs.registry import kinds
from rlkit.specs.slot_field import SLOT_MARKER
from rlkit.specs.slots import SLOTS, ScheduleSpec
from rlkit.specs.spec import Spec


def json_schema(root: type[Spec]) -> dict[str, Any]:
    """The schema of `root`, with the kinds of every working plugin."""
    offered = {slot: kinds(base) for slot, base in SLOTS.items()}
    models = [root, *(part for parts in offered.values() for part in parts.values())]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = _link_slots(schema["$defs"])
    for slot, parts in offered.items():
        forms = [
            {"enum": list(parts)},
            *({**references[part, "validation"], "required": ["kind"]} for part in parts.values()),
            {"type": "object", "not": {"required": ["kind"]}, "description": "Changes to the default part."},
            {"type": "null"},
        ]
        definitions[f"{slot}-slot"] = {"oneOf": forms + [{"type": "number"}] * (slot == ScheduleSpec.slot)}
    top = definitions.pop(references[root, "validation"]["$ref"].rpartition("/")[2])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": definitions}


def _link_slots(node: Any) -> Any:
    if isinstance(node, list):
        return [_link_slots(item) for item in node]
    if not isinstance(node, dict):
        return node
    linked = {key: _link_slots(value) for key, value in node.items() if key != SLOT_MARKER}
    return {"$ref": f"#/$defs/{node[SLOT_MARKER]}-slot", **linked} if SLOT_MARKER in node else linked
