"""Writes docs/spec-reference.md from the spec classes. Run it after changing one."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rlkit
from rlkit.specs.registry import kinds
from rlkit.specs.slots import SLOTS

PAGE = Path(__file__).parents[1] / "docs" / "spec-reference.md"
OUR_PLUGINS = {"", *(path.name for path in (PAGE.parents[1] / "plugins").iterdir())}
LIMITS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


def is_ours(name: str) -> bool:
    return name.rpartition(".")[0] in OUR_PLUGINS


def takes(field: dict[str, Any]) -> str:
    if slot := re.search(r"(\w+)-slot$", field.get("$ref", "")):
        return f"a [{slot[1]}](#{slot[1]})"
    if "anyOf" in field:
        return ", or ".join(map(takes, field["anyOf"]))
    if "enum" in field or "const" in field:
        return ", ".join(f"`{choice}`" for choice in field.get("enum") or [field["const"]])
    if field["type"] == "array":
        return f"a list of: {takes(field['items'])}" if "items" in field else f"a list of {field['maxItems']}"
    limits = ", ".join(f"{sign} {field[key]:g}" for key, sign in LIMITS.items() if key in field)
    return f"{field['type']} {limits}".strip()


def describe(spec: type, schema: dict[str, Any]) -> Iterator[str]:
    yield f"{inspect.cleandoc(spec.__doc__ or '')}\n"
    if fields := [name for name in spec.model_fields if name != "kind"]:
        yield "| Field | Takes | Default | Meaning |\n|---|---|---|---|"
        for name in fields:
            field = schema["properties"][name]
            default = field["default"]
            shown = default["kind"] if isinstance(default, dict) else json.dumps(default).strip('"')
            shown = default["value"] if shown == "constant" else shown
            meaning = " ".join(field["description"].split()).replace("|", "\N{DIVIDES}")
            yield f"| `{name}` | {takes(field)} | `{shown}` | {meaning} |"
        yield ""


def lines() -> Iterator[str]:
    schema = rlkit.AgentSpec.model_json_schema()
    yield "<!-- Written by tools/spec_reference.py. -->\n# Spec reference\n"
    yield "Every field of every kind. A kind with a prefix comes from that plugin.\n\n## AgentSpec\n"
    yield from describe(rlkit.AgentSpec, schema)
    by_kind = {
        (part["properties"]["kind"]["const"], part["title"]): part
        for part in schema["$defs"].values()
        if "kind" in part.get("properties", {})
    }
    for slot, base in SLOTS.items():
        yield f"## {slot}\n"
        for kind, spec in kinds(base).items():
            if is_ours(kind):
                yield f"### `{kind}` (`{spec.__name__}`)\n"
                yield from describe(spec, by_kind[kind, spec.__name__])


def page() -> str:
    return "\n".join(lines())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
