"""The list of commands, and what becomes of their errors."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

import rlkit
from rlkit.cli import compare, evaluate, export, play, plot, plugins, spec, train, tune
from rlkit.core.errors import RlkitError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("play")(play.play)
app.command("plot")(plot.plot)
app.command("compare")(compare.compare)
app.command("tune")(tune.tune)
app.command("export")(export.export)
app.command("spec")(spec.spec)
app.command("schema")(spec.schema)
app.add_typer(plugins.app, name="plugins")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rlkit {rlkit.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Value-based reinforcement learning on Gymnasium. Start with: rlkit train CartPole-v1"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit code."""
    # Last on the path, so that a file in this folder can hold an env but cannot shadow a library.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    atexit.register(gc.freeze)  # The interpreter's last collection would walk all of torch.
    words = sys.argv[1:] if argv is None else list(argv)
    try:
        app(words, prog_name="rlkit", obj=words)
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        return ending.code
    except Exception as error:
        if (message := _as_mistake(error)) is None:
            raise
        print(f"Error: {message}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    return 0


def _as_mistake(error: Exception) -> str | None:
    """The message for a user's mistake. None for anything else, which keeps its traceback."""
    from pydantic import ValidationError

    from rlkit.specs.files import explain

    if isinstance(error, RlkitError):
        return str(error)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(module.startswith("rlkit.envs.") for module in modules):
        return None
    if isinstance(error, ValidationError):
        return str(explain(error))
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return None
