"""Arguments and options that several commands share."""

import math
import os
import re
from ast import literal_eval
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlkit.core.errors import SpecError

if TYPE_CHECKING:
    from rlkit.agent.spec import AgentSpec


_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf, "-inf": -math.inf}
# Not 007, which names something; nor 2024_01.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*(_\d{3})*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


def whole_number(least: int) -> Callable[[str], int]:
    """A parser that reads `50000`, `50_000` and `5e4` alike."""

    def parse(text: str) -> int:
        try:
            number = Decimal(text)
            if least <= number < 2**63 and number == int(number):
                return int(number)
        except InvalidOperation:
            pass
        raise typer.BadParameter(
            f"expected a whole number from {least} to 2**63 - 1, such as 50000, 50_000 or 5e4, not {text!r}"
        )

    return parse


def count_option(*names: str, help: str, least: int = 1) -> Any:
    """For `Annotated[int, count_option(help=...)]`."""
    return typer.Option(*names, parser=whole_number(least), metavar="N", help=help)


Preset = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help="A preset; `rlkit spec --list` names them.")
]
SpecFile = Annotated[Path | None, typer.Option("--spec", metavar="FILE", help="A spec in YAML or JSON.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="FIELD=VALUE", help="Change a field, as in learner.batch_size=32. Repeatable."
    ),
]
EnvArguments = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="NAME=VALUE", help="An argument of the env, as in lead=3. Repeatable."),
]
Wrappers = Annotated[
    list[str] | None,
    typer.Option(
        "--wrapper", metavar="MODULE:NAME", help="A wrapper for the env. Repeatable, innermost first."
    ),
]
EvalEnv = Annotated[
    str | None, typer.Option("--eval-env", metavar="ENV", help="Evaluate on this env, in the same wrappers.")
]
EvalEnvArguments = Annotated[
    list[str] | None,
    typer.Option("--eval-env-arg", metavar="NAME=VALUE", help="An argument of the env to evaluate on."),
]
MaxSteps = Annotated[
    int | None, count_option(help="Cut an episode here. By default the env's time limit, or else 10,000.")
]
DEVICE = typer.Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")
BACKEND = typer.Option(metavar="NAME", help="auto, numba, cuda-graph or eager.")
Device = Annotated[str, DEVICE]
Backend = Annotated[str, BACKEND]


def build_spec(preset: str | None, file: Path | None, settings: Sequence[str] | None) -> "AgentSpec":
    """The spec that `--preset` or `--spec` names, changed by every `--set`."""
    if preset is not None and file is not None:
        raise SpecError("give --preset or --spec, not both. A spec file names its preset with `preset: NAME`")
    changes = parse_settings(settings)
    from rlkit.agent import spec as specs

    base = specs.preset("default" if preset is None else preset) if file is None else specs.load_spec(file)
    return base.replace(**changes)


def parse_settings(settings: Sequence[str] | None, option: str = "--set") -> dict[str, Any]:
    """`["a.b=1"]` as `{"a.b": 1}`. A value is read as YAML."""
    from rlkit.specs.files import parse_yaml

    changes = {}
    for setting in settings or ():
        name, _, value = map(str.strip, setting.partition("="))
        if not name or not value:
            raise SpecError(f"{option} takes FIELD=VALUE, such as gamma=0.9, not {setting!r}")
        changes[name] = parse_yaml(os.fsencode(value), f"{option} {name}")
    return changes


def parse_arguments(arguments: Sequence[str] | None, option: str = "--env-arg") -> dict[str, Any]:
    """`["lead=3"]` as `{"lead": 3}`. A value is text unless it is plainly something else."""
    from rlkit.core.state import unstorable_in
    from rlkit.specs.files import parse_yaml

    values = {}
    for argument in arguments or ():
        name, equals, text = argument.partition("=")
        if not (equals and name.strip().isidentifier()):
            raise SpecError(f"{option} takes NAME=VALUE, such as lead=3, not {argument!r}")
        value = _WORDS.get(text.strip().lower(), text)
        if _NUMBER.fullmatch(text.strip()) or text.lstrip()[:1] in tuple("[{'\""):
            value = parse_yaml(os.fsencode(text), f"{option} {name}")
        elif text.lstrip().startswith("("):
            with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
                value = literal_eval(text.strip())
        if unstorable := unstorable_in(value):
            raise SpecError(f"{option} {name} holds a {unstorable}. Use numbers, text, lists and dicts")
        values[name.strip()] = value
    return values
