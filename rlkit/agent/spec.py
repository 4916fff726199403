"""The ways to get an agent's spec: a preset, a file, or its fields."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from rlkit.core.errors import SpecError
from rlkit.engine import AgentSpec
from rlkit.specs.files import explain, read_document
from rlkit.specs.registry import find_preset

SpecLike: TypeAlias = AgentSpec | Mapping[str, Any] | str | os.PathLike[str]


def preset(name: str) -> AgentSpec:
    """The spec that a built-in or a plugin offers under `name`."""
    return AgentSpec.model_validate(find_preset(str(name)))


def load_spec(path: str | os.PathLike[str]) -> AgentSpec:
    """The spec in a YAML or JSON file. Its fields change the `preset` that it names, or else the defaults."""
    document = read_document(path)
    changes = {name: value for name, value in document.data.items() if name != "$schema"}
    base = changes.pop("preset", None)
    try:
        return (AgentSpec() if base is None else preset(str(base))).replace(**changes)
    except ValidationError as error:
        raise explain(error, document) from None
    except SpecError as error:
        raise type(error)(f"{document.name}: {error}") from None


def resolve_spec(spec: SpecLike) -> AgentSpec:
    """A spec from a spec, its fields, a preset's name or a file."""
    if isinstance(spec, AgentSpec | Mapping):
        return AgentSpec.model_validate(dict(spec))
    if not isinstance(spec, str | os.PathLike):
        raise SpecError(f"spec must be an AgentSpec, a preset's name or a file, not {spec!r}")
    if (
        isinstance(spec, str)
        and Path(spec).name == spec
        and not spec.lower().endswith((".yaml", ".yml", ".json"))
    ):
        return preset(spec)
    return load_spec(spec)
