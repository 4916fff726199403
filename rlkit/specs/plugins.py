"""Finding plugins, and loading each one alone so that a broken one harms no other."""

import importlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

import pluggy

from rlkit.core.errors import PluginError
from rlkit.specs.hook import Contribution, Hooks
from rlkit.specs.spec import PartSpec, suggest

BUILT_IN = ""
"""The name of the plugin whose kinds have no prefix."""
_OUR_PLUGINS = ("munchausen", "pqn", "rainbow")
Contents = tuple[dict[tuple[str, str], type[PartSpec]], Mapping[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class Plugin:
    name: str
    owner: str
    """The distribution that it comes from."""
    version: str
    parts: Mapping[tuple[str, str], type[PartSpec]] = field(default_factory=dict)
    """Spec classes by slot and kind."""
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    error: str | None = None
    """Why it could not be loaded."""


def kind_of(part: type[PartSpec]) -> str | None:
    default = part.model_fields["kind"].default
    return default if isinstance(default, str) else None


def owner_name(kind: str) -> str:
    """The plugin that a kind or a preset would belong to."""
    return kind.partition(".")[0] if "." in kind else BUILT_IN


@cache
def _entry_points() -> dict[str, list[metadata.EntryPoint]]:
    found: dict[str, list[metadata.EntryPoint]] = {}
    owners: set[str] = set()
    # One at a time, because `metadata.entry_points` fails for all if one distribution's file is malformed.
    for distribution in metadata.distributions():
        with suppress(KeyError, TypeError, ValueError):
            entries = distribution.entry_points.select(group="rlkit")
            if entries and distribution.name not in owners:  # The first on the path hides later ones.
                owners.add(distribution.name)
                for entry in entries:
                    found.setdefault(entry.name, []).append(entry)
    return found


def is_installed(name: str) -> bool:
    return name == BUILT_IN or name in _entry_points()


def all_plugins() -> list[Plugin]:
    """The built-in parts and every installed plugin, broken ones included."""
    return [load_plugin(name) for name in (BUILT_IN, *sorted(_entry_points()))]


def load_plugin(name: str) -> Plugin:
    """An installed plugin; if it is broken, one whose `error` says why."""
    if name == BUILT_IN:
        return _built_in()
    entries = _entry_points()[name]
    owner = " and ".join(entry.dist.name if entry.dist else entry.value for entry in entries)
    version = entries[0].dist.version if entries[0].dist else "unknown"
    if len(entries) > 1:
        return Plugin(name, owner, version, error=f"both {owner} claim this name; uninstall one")
    try:
        return Plugin(name, owner, version, *_contents(entries[0]))
    except (Exception, SystemExit) as error:
        return Plugin(name, owner, version, error=f"{type(error).__name__}: {error}")


@cache
def _built_in() -> Plugin:
    contents = _read_hook(BUILT_IN, importlib.import_module("rlkit.parts.catalogue"))
    return Plugin(BUILT_IN, "rlkit-agents", metadata.version("rlkit-agents"), *contents)


@cache
def _contents(entry: metadata.EntryPoint) -> Contents:
    """A failure is not remembered: a plugin that makes a spec as it is imported is asked for too early."""
    return _read_hook(entry.name, entry.load())


def require_plugin(name: str, wanted: str) -> Plugin:
    """The working plugin `name`, or an error that says why `wanted` cannot be had."""
    if not is_installed(name):
        if name in _OUR_PLUGINS:
            advice = f"In a clone of rlkit, run: pip install ./plugins/{name}"
        else:
            advice = f"Install it, or check the name. {suggest(name, {*_entry_points(), *_OUR_PLUGINS})}"
        raise PluginError(f"{wanted!r} needs the plugin {name!r}, which is not installed. {advice}")
    plugin = load_plugin(name)
    if plugin.error:
        raise PluginError(
            f"{wanted!r} needs the plugin {name!r} ({plugin.owner}), which is broken: {plugin.error}"
        )
    return plugin


def _read_hook(name: str, module: object) -> Contents:
    manager = pluggy.PluginManager("rlkit")
    manager.add_hookspecs(Hooks)
    manager.register(module, name or "rlkit")
    manager.check_pending()
    contribution = next(iter(manager.hook.rlkit_contribute()), None)
    if not isinstance(contribution, Contribution):
        raise PluginError(
            "it needs a function rlkit_contribute, marked @hookimpl, that returns a Contribution"
        )
    parts: dict[tuple[str, str], type[PartSpec]] = {}
    for part in contribution.parts:
        if not (isinstance(part, type) and issubclass(part, PartSpec) and (kind := kind_of(part))):
            raise PluginError(f"{part!r} is not a spec class with a default `kind`")
        if name != BUILT_IN:
            part.model_json_schema()  # A bad field would otherwise break the schema of every spec.
        if (first := parts.setdefault((part.slot, kind), part)) is not part:
            raise PluginError(f"both {first.__qualname__} and {part.__qualname__} have the kind {kind!r}")
    for offered in (*(kind for _, kind in parts), *contribution.presets):
        if owner_name(offered) != name:
            raise PluginError(f"the name {offered!r} must start with '{name}.'")
    return parts, dict(contribution.presets)
