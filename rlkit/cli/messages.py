"""Wording that several commands share."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from rlkit.core.wording import format_return

if TYPE_CHECKING:
    from rlkit.agent.evaluation import Evaluation


def command(*words: str | Path) -> str:
    """An rlkit command line that is safe to paste into a shell."""
    texts = [f"./{word}" if isinstance(word, Path) and str(word)[0] == "-" else str(word) for word in words]
    return shlex.join(["rlkit", *texts])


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
