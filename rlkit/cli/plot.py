"""`rlkit plot`."""

from pathlib import Path
from typing import Annotated

import typer

from rlkit.cli import options


def plot(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders, finished or not.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A .png, .svg or .pdf. By default the run's curve.png; curves.png for several.",
        ),
    ] = None,
    window: Annotated[int | None, options.count_option(help="Episodes in the moving mean.")] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="By default the env.")] = None,
) -> None:
    """Draw the learning curves of one run or several."""
    from rlkit.runs.folder import RunFolder

    folders = [RunFolder(run) for run in runs]
    envs = dict.fromkeys(folder.read_plan().env for folder in folders)
    histories = {str(folder.path): folder.read_history() for folder in folders}
    from rlkit.runs.curve import save_curve

    out = out or (folders[0].curve if len(histories) == 1 else Path("curves.png"))
    save_curve(histories, out, ", ".join(envs) if title is None else title, window)
    print(f"Wrote {out}")
