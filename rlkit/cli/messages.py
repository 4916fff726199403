"""Wording that several commands share."""

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from rlkit.core.wording import format_return

if TYPE_CHECKING:
    from rlkit.agent.evaluation import Evaluation

ON_WINDOWS = os.name == "nt"


def command(*words: str | Path) -> str:
    """An rlkit command line that is safe to paste into a shell."""
    return shell_line("rlkit", *words)


def shell_line(*words: str | Path) -> str:
    return " ".join(_quoted(_typed(word) if isinstance(word, Path) else word) for word in words)


def _typed(path: Path) -> str:
    """With forward slashes, which every shell leaves alone, and not to be taken for an option."""
    return f"./{path.as_posix()}" if str(path)[0] == "-" else path.as_posix()


def _quoted(word: str) -> str:
    if not ON_WINDOWS or re.search(r'[$`"%]', word):  # Only single quotes keep PowerShell from these.
        return "'{}'".format(word.replace("'", "''")) if ON_WINDOWS else shlex.quote(word)
    # Double quotes are the only ones that cmd and PowerShell both know.
    return word if re.fullmatch(r"[\w+=:./-]+", word) else '"{}"'.format(re.sub(r"(\\+)$", r"\1\1", word))


def arguments(context: typer.Context) -> list[str]:
    """What the user typed after the subcommand's name."""
    return list(context.obj or ())[1:]


def this_command(context: typer.Context, *more: str) -> str:
    """What the user typed, and `more`."""
    return command(str(context.info_name), *arguments(context), *more)


def score(result: "Evaluation", deterministic: bool = True) -> str:
    count = len(result.returns)
    episodes = f"{count:,} {'greedy' if deterministic else 'exploring'} episode{'s' * (count > 1)}"
    spread = {"std": result.std, "min": result.returns.min(), "max": result.returns.max()}
    details = ", ".join(f"{name} {format_return(value)}" for name, value in spread.items())
    return f"Mean return over {episodes}: {format_return(result.mean)}" + f" ({details})" * (count > 1)
