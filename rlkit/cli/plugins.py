"""`rlkit plugins list`, `new` and `check`."""

import textwrap
from collections import Counter
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from rlkit.cli.messages import command, shell_line
from rlkit.core.errors import PluginError
from rlkit.scaffold import EXAMPLES, write_plugin

app = typer.Typer(no_args_is_help=True, help="List, create and check plugins.")


@app.command("list")
def list_plugins() -> None:
    """Show each plugin's owner, version, kinds and presets, or why it is broken."""
    from rlkit.specs.plugins import all_plugins

    for plugin in all_plugins():
        print(_printable(f"{plugin.name or 'rlkit'} ({plugin.owner} {plugin.version})"))
        by_slot = groupby(sorted(plugin.parts), key=lambda slot_and_kind: slot_and_kind[0])
        rows = {slot: ", ".join(kind for _, kind in parts) for slot, parts in by_slot}
        for label, text in {**rows, "presets": ", ".join(plugin.presets), "BROKEN": plugin.error}.items():
            if text:
                print(_printable(f"  {label:<10} {text}"))


def _printable(text: str) -> str:
    """One line, in which a plugin's words cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@app.command("new")
def new(
    name: Annotated[str, typer.Argument(help="The prefix of the plugin's kinds, such as my-rule.")],
    slots: Annotated[
        list[str] | None,
        typer.Option("--slot", help=f"May be repeated. One of {', '.join(EXAMPLES)}.  [default: target]"),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder.  [default: ./NAME]")] = None,
) -> None:
    """Write an installable plugin with a working part for each slot, its tests and a README."""
    folder = Path(name) if out is None else out
    for path in write_plugin(name, slots or ["target"], folder):
        print(f"Wrote {path}")
    # Without a slash in it, pip would take the folder for a name to fetch.
    install = shell_line(
        "pip", "install", "-e", f"{'./' * (not folder.is_absolute())}{folder.as_posix()}[test]"
    )
    print(f"Next:\n  {install}\n  {command('plugins', 'check', name)}")


@app.command("check")
def check(
    name: Annotated[str, typer.Argument(help="A plugin, one kind, or rlkit for the built-in parts.")],
    examples: Annotated[int, typer.Option(min=1, help="The examples for each check.")] = 25,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the examples.")] = 0,
    skip: Annotated[list[str] | None, typer.Option(help="A check to leave out. May be repeated.")] = None,
) -> None:
    """Run the conformance checks of a plugin's parts. Exits with 1 if a promise is broken."""
    if find_spec("hypothesis") is None:
        raise PluginError('the checks need Hypothesis. In a clone of rlkit, run: pip install ".[testing]"')
    from hypothesis.configuration import set_hypothesis_home_dir
    from platformdirs import user_cache_path

    from rlkit.testing import ConformanceError, NotApplicable, conformance_checks

    set_hypothesis_home_dir(user_cache_path("rlkit") / "hypothesis")  # Not the user's working folder.
    counts: Counter[str] = Counter()
    checks = conformance_checks(name, skip=skip or (), examples=examples, seed=seed)
    for kind, of_kind in groupby(checks, key=lambda one: one.kind):
        print(_printable(kind))
        for one in of_kind:
            outcome, details = "passed", ""
            try:
                one.run()
            except NotApplicable as reason:
                outcome, details = "skipped", f": {reason}"
            except ConformanceError as error:
                outcome, details = "FAILED", "\n" + textwrap.indent(str(error).partition("\n")[2], "  ")
            counts[outcome] += 1
            lines = f"  {outcome:<8}{one.name}{details}".splitlines()
            print(*map(_printable, lines), sep="\n", flush=True)
    print(f"{counts['passed']} passed, {counts['FAILED']} failed, {counts['skipped']} skipped")
    if counts["FAILED"]:
        raise typer.Exit(1)
