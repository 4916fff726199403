"""The learning curve of one run or several."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from rlkit.core.files import atomic_write
from rlkit.runs.csv_logs import History
from rlkit.runs.errors import RunError, accessing

FORMATS = (".png", ".svg", ".pdf")
_MOST_POINTS = 4000
_INK, _MUTED, _RULE = "#1f2937", "#6b7280", "#e5e7eb"
_COLOURS = ("#2563eb", "#ea580c", "#059669", "#c026d3", "#ca8a04", "#0891b2", "#dc2626", "#475569")
_DASHES = ("-", "--", ":", "-.")
STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "font.size": 9.5,
    "text.color": _INK,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": "#9ca3af",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": _RULE,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "ytick.left": False,
    "legend.frameon": False,
}


def save_curve(runs: Mapping[str, History], path: Path, title: str, window: int | None = None) -> None:
    """Return, loss and epsilon against steps. `window` episodes are averaged; by default a 30th of a run."""
    if path.suffix.lower() not in FORMATS:
        raise RunError(f"cannot write {path}: a curve's name ends in {', '.join(FORMATS)}")
    with style.context(["default", STYLE]):
        figure = draw_curve(runs, title, window)
        with accessing("write", path), atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)


def draw_curve(histories: Mapping[str, History], title: str, window: int | None) -> Figure:
    runs = {name: history.episodes for name, history in histories.items()}
    figure = Figure(figsize=(9, 6.2), layout=ConstrainedLayoutEngine(w_pad=0.14, h_pad=0.09))
    figure.suptitle(title, x=0.016, ha="left", fontsize=14, fontweight="bold")
    panels = figure.subplot_mosaic("RR;LE", height_ratios=(2.6, 1))
    returns, losses, levels = panels["R"], panels["L"], panels["E"]
    window = window or max(1, min(len(run["step"]) for run in runs.values()) // 30)
    lines, scores = [], []
    for index, (run, evaluations) in enumerate(histories.values()):
        pen = pen_of(index)
        shown = np.linspace(0, len(run["step"]) - 1, min(len(run["step"]), _MOST_POINTS)).astype(int)
        steps = run["step"][shown]
        alpha = np.clip(8 / np.sqrt(1 + len(shown) * len(runs)), 0.08, 0.5)
        returns.plot(steps, run["return"][shown], "o", ms=3.5, mew=0, color=pen["color"], alpha=alpha)
        lines += returns.plot(steps, trailing_mean(run["return"], window)[shown], lw=2, zorder=3, **pen)
        losses.plot(steps, trailing_mean(run["loss"], window)[shown], lw=1.4, **pen)
        levels.plot(steps, run["epsilon"][shown], lw=1.4, **pen)
        if evaluations and len(evaluations["step"]):
            marks = {"ms": 5.5, "mfc": "white", "mew": 1.4, "zorder": 4, "color": pen["color"]}
            scores += returns.plot(evaluations["step"], evaluations["mean"], "D", **marks)

    if scores:
        returns.legend(scores[:1], ["Greedy evaluation"], loc="best", handletextpad=0.2)
    _leave_out_outliers(returns, np.concatenate([run["return"] for run in runs.values()]))
    returns.set_title("Return of each episode" + (f", and the mean of the last {window:,}" * (window > 1)))
    losses.set_title("Loss")
    levels.set_title("Epsilon")
    levels.set_ylim(bottom=0, top=1.05 * max(levels.get_ylim()[1] / 1.05, 1))
    _scale_losses(losses)
    logs = [log for history in histories.values() for log in history if log]
    last_step = max(log["step"].max(initial=1) for log in logs)
    for axes in panels.values():
        count_steps(axes, last_step)
    if not any(len(run["step"]) for run in runs.values()):
        returns.text(0.5, 0.5, "No episode has ended yet", ha="center", transform=returns.transAxes)
    if len(runs) > 1:
        add_legend(figure, lines, list(runs))
    return figure


def count_steps(axes: Axes, last: int) -> None:
    axes.set_xlim(0, last * 1.02)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Environment steps")


def pen_of(index: int) -> dict[str, Any]:
    """The colour and the dashes of the line in this place."""
    return {"color": _COLOURS[index % len(_COLOURS)], "ls": _DASHES[index // len(_COLOURS) % len(_DASHES)]}


def add_legend(figure: Figure, lines: Sequence[Artist], names: Sequence[str]) -> None:
    columns = max(1, min(4, 100 // (8 + max(map(len, names)))))
    legend = figure.legend(lines, ["run"] * len(names), loc="outside lower left", ncols=columns)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # Set afterwards, since a label that starts with "_" would be dropped.


def _leave_out_outliers(axes: Axes, returns: np.ndarray) -> None:
    """A few disastrous first episodes would flatten all the rest."""
    if len(returns) < 50:
        return
    low, high = np.quantile(returns, 0.02), axes.dataLim.ymax
    bottom = low - (high - low) * 0.25
    if low < high and returns.min() < low - (high - low):
        axes.set_ylim(bottom, high + (high - bottom) * 0.05)
        axes.set_title(f"{(returns < bottom).sum():,} below the axis", loc="right", color=_MUTED, size=9)


def _scale_losses(axes: Axes) -> None:
    """A log scale, where the losses span enough for one."""
    low, high = axes.dataLim.intervaly
    if 0 < low < high / 100:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.tick_params(axis="y", which="minor", left=False)


def trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    """The mean of each value and the `window - 1` before it, leaving NaNs out."""

    def sums(addends: np.ndarray) -> np.ndarray:
        totals = np.cumsum(addends, dtype=float)
        totals[window:] -= totals[:-window].copy()
        return totals

    known = np.isfinite(values)
    counts = sums(known)
    return sums(np.where(known, values, 0)) / np.where(counts, counts, np.nan)
