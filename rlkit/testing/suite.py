"""From parts or a plugin's name to their checks, and to one pytest function."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from pydantic import ValidationError

from rlkit.agent.spec import AgentSpec, SpecLike, preset, resolve_spec
from rlkit.core.arguments import require_count
from rlkit.core.errors import SpecError
from rlkit.specs.files import explain
from rlkit.specs.plugins import BUILT_IN, Plugin, is_installed, load_plugin, owner_name, require_plugin
from rlkit.specs.spec import PartSpec, parts_of, suggest
from rlkit.testing.checks import PROMISES
from rlkit.testing.promises import ConformanceError, NotApplicable
from rlkit.testing.subject import Subject

Checkable: TypeAlias = PartSpec | type[PartSpec] | str
EXAMPLES = 25


@dataclass(frozen=True)
class Check:
    """One promise of one part."""

    kind: str
    name: str
    promise: str
    run: Callable[[], None] = field(repr=False)
    """Raises `ConformanceError` if the promise is broken, and `NotApplicable` if there is nothing to test."""

    def __str__(self) -> str:
        return f"{self.kind}-{self.name}"


def conformance_checks(
    *parts: Checkable,
    within: SpecLike | None = None,
    skip: Collection[str] = (),
    examples: int = EXAMPLES,
    seed: int = 0,
) -> list[Check]:
    """Every check of every part, not yet run.

    Args:
        parts: Spec objects, spec classes, kinds, or names of plugins. `rlkit` names the built-in parts.
        within: The agent to try them in. By default a small one that takes the part.
        skip: The names of promises that the parts break on purpose.
        examples: For each check. A check whose examples are slow takes fewer.
        seed: Chooses the examples.
    """
    examples, seed = require_count("examples", examples, least=1), require_count("seed", seed)
    host = None if within is None else resolve_spec(within)
    skipped, names = {skip} if isinstance(skip, str) else set(skip), {p.test.__name__ for p in PROMISES}
    if unknown := sorted(skipped - names):
        raise SpecError(f"cannot skip the unknown check {unknown[0]!r}. {suggest(unknown[0], names)}")
    checks = []
    for given in parts:
        plugin = _plugin_named(given)
        for subject in _subjects(given, plugin, host):
            checks += [
                Check(subject.part.kind, name, promise.text, partial(promise.verify, subject, examples, seed))
                for promise in PROMISES
                if subject.part.slot in promise.slots and (name := promise.test.__name__) not in skipped
            ]
        for name in plugin.presets if plugin else ():
            checks.append(
                Check(name, "preset_is_valid", "A preset is a valid spec.", partial(_validate, name))
            )
    if not checks:
        raise SpecError(f"there is nothing to check in {parts!r}. Give a part, or a plugin that has some")
    return checks


def conformance_tests(
    *parts: Checkable,
    within: SpecLike | None = None,
    skip: Collection[str] = (),
    examples: int = EXAMPLES,
    seed: int = 0,
) -> Any:
    """A pytest function with one case for each of `conformance_checks`. Name it `test_...`."""
    import pytest

    checks = conformance_checks(*parts, within=within, skip=skip, examples=examples, seed=seed)

    @pytest.mark.parametrize("check", checks, ids=str)
    def test_conformance(check: Check) -> None:
        __tracebackhide__ = True
        try:
            check.run()
        except NotApplicable as reason:
            pytest.skip(str(reason))
        except ConformanceError as error:
            # Only a crash inside the part has a traceback that is worth reading.
            crash = None if isinstance(error.__cause__, ConformanceError) else error.__cause__
            raise ConformanceError(str(error)) from crash

    return test_conformance


def _validate(name: str) -> None:
    try:
        preset(name)
    except ValidationError as error:
        raise ConformanceError(f"{name} breaks preset_is_valid\n  Found: {explain(error)}") from None


def _plugin_named(given: Checkable) -> Plugin | None:
    """None for anything but a plugin's name."""
    if not isinstance(given, str) or "." in given:
        return None
    if given == "rlkit":
        return load_plugin(BUILT_IN)
    is_built_in_kind = any(kind == given for _, kind in load_plugin(BUILT_IN).parts)
    return None if is_built_in_kind and not is_installed(given) else require_plugin(given, given)


def _subjects(given: Checkable, plugin: Plugin | None, within: AgentSpec | None) -> Iterator[Subject]:
    parts: list[Any] = list(plugin.parts.values()) if plugin else [given]
    if isinstance(given, str) and plugin is None:
        plugin = require_plugin(owner_name(given), given)
        parts = [part for (_, kind), part in plugin.parts.items() if kind == given]
        if not parts:
            raise SpecError(f"unknown kind {given!r}. {suggest(given, {k for _, k in plugin.parts})}")
    hosts = []
    for name in plugin.presets if plugin else ():
        with suppress(ValidationError):  # It has a check of its own.
            hosts.append(preset(name))
    for part in parts:
        yield Subject(_instance(part, hosts), tuple(hosts), within)


def _instance(part: Any, hosts: list[AgentSpec]) -> PartSpec:
    """A class is tried with its defaults, or if it lacks some, as a preset has it."""
    if isinstance(part, PartSpec):
        return part
    if not (isinstance(part, type) and issubclass(part, PartSpec)):
        raise SpecError(f"expected a part's spec, its class, a kind or a plugin's name, not {part!r}")
    try:
        return part.model_validate({})
    except (ValidationError, TypeError) as error:
        if used := [found for host in hosts for found in parts_of(host) if type(found) is part]:
            return used[0]
        reason = explain(error) if isinstance(error, ValidationError) else error
        raise SpecError(
            f"cannot make {part.__name__} from its defaults ({reason}). Pass an object of it instead"
        ) from None
