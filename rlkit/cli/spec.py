"""`rlkit spec` and `rlkit schema`."""

import json
from typing import Annotated

import typer

from rlkit.cli import options


def spec(
    name: Annotated[
        str | None, typer.Argument(metavar="[PRESET_OR_FILE]", help="Short for --preset or --spec.")
    ] = None,
    preset: options.Preset = None,
    file: options.SpecFile = None,
    settings: options.Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not YAML.")] = False,
    list_presets: Annotated[bool, typer.Option("--list", help="Name the presets, plugins' too.")] = False,
) -> None:
    """Print a spec with every field filled in, or list the presets."""
    if name is not None and (preset is not None or file is not None):
        raise typer.BadParameter(f"give {name!r}, --preset or --spec, but only one of them")
    from rlkit.agent.spec import resolve_spec
    from rlkit.specs.registry import presets

    if list_presets:
        print(json.dumps(presets()) if as_json else "\n".join(presets()))
        return
    if name is None:
        resolved = options.build_spec(preset, file, settings)
    else:
        resolved = resolve_spec(name).replace(**options.parse_settings(settings))
    print(json.dumps(resolved.model_dump(mode="json"), indent=2) if as_json else resolved.to_yaml().rstrip())


def schema() -> None:
    """Print the JSON Schema of spec files, for editors."""
    from rlkit.agent.spec import AgentSpec

    print(json.dumps(AgentSpec.model_json_schema(), indent=2))
