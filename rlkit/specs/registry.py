"""From a kind to its spec class, importing only the plugin that the kind names."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from rlkit.core.errors import SpecError
from rlkit.specs.plugins import all_plugins, is_installed, kind_of, load_plugin, owner_name, require_plugin
from rlkit.specs.spec import PartSpec, suggest


def resolve_part(base: type[PartSpec], value: Any) -> PartSpec:
    """The spec for the slot of `base` that a spec object, a dict or a shorthand describes."""
    if isinstance(value, base):
        _refuse_borrowed_kind(value)
        return value
    fields = base.expand(value)
    if not isinstance(fields, Mapping):
        raise SpecError(
            f"expected a {base.slot} as a kind, a dict or a {base.__name__} object, not {value!r}"
        )
    if not isinstance(fields.get("kind"), str):
        raise SpecError(f"a {base.slot} needs a `kind`. {suggest('', kinds(base))}")
    return find_class(base, fields["kind"]).model_validate(fields)


def find_class(base: type[PartSpec], kind: str) -> type[PartSpec]:
    """The class that a plugin registers for `kind`, or else the latest one defined in this process."""
    name = owner_name(kind)
    if registered := _registered(base.slot, kind):
        return registered
    defined = _defined_here(base)
    if kind in defined and (not name or not is_installed(name)):
        return defined[kind]
    known = {offered for slot, offered in require_plugin(name, kind).parts if slot == base.slot}
    if kind in defined:
        return defined[kind]
    raise SpecError(
        f"unknown {base.slot} kind {kind!r}. {suggest(kind, known)}. "
        "A part of your own must be defined or imported before it is named"
    )


def kinds(base: type[PartSpec]) -> dict[str, type[PartSpec]]:
    """Every registered kind of a slot. This imports all plugins, and passes broken ones over."""
    return {
        kind: part
        for plugin in all_plugins()
        for (slot, kind), part in plugin.parts.items()
        if slot == base.slot
    }


def presets() -> list[str]:
    """The name of every preset, built in or from a working plugin."""
    return [name for plugin in all_plugins() for name in plugin.presets]


def find_preset(name: str) -> Mapping[str, Any]:
    plugin = require_plugin(owner_name(name), name)
    if name not in plugin.presets:
        raise SpecError(f"unknown preset {name!r}. {suggest(name, presets())}")
    return plugin.presets[name]


def _registered(slot: str, kind: str) -> type[PartSpec] | None:
    name = owner_name(kind)
    return load_plugin(name).parts.get((slot, kind)) if is_installed(name) else None


def _defined_here(base: type[PartSpec]) -> dict[str, type[PartSpec]]:
    def below(parent: type[PartSpec]) -> Iterator[type[PartSpec]]:
        for child in parent.__subclasses__():
            if "kind" in inspect.get_annotations(child):
                yield child
            yield from below(child)

    return {kind: part for part in below(base) if (kind := kind_of(part))}


def _refuse_borrowed_kind(part: PartSpec) -> None:
    """A part that kept its parent's kind would come back from a checkpoint as the parent."""
    if "kind" not in inspect.get_annotations(type(part)) or part.kind != kind_of(type(part)):
        name = type(part).__name__
        raise SpecError(f'{name} needs a kind of its own, such as `kind: Literal["my-part"] = "my-part"`')
    owner = _registered(part.slot, part.kind)
    if owner is not None and owner.__qualname__ != type(part).__qualname__:
        raise SpecError(f"the kind {part.kind!r} belongs to {owner.__qualname__}; give yours another")
