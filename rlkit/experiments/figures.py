"""Learning curves with confidence bands. Nothing here touches pyplot or its settings."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from rlkit.core.files import atomic_write
from rlkit.experiments.comparison import Comparison
from rlkit.experiments.statistics import estimate_iqm

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_DASHES = ("-", "--", ":", "-.")
_COLUMNS = 3


def line_style(index: int) -> dict[str, Any]:
    dashes = _DASHES[index // len(COLOURS) % len(_DASHES)]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes, "linewidth": 1.8}


def label_axes(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", parse_math=False, usetex=False)
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#999999")
    axes.tick_params(color="#999999", labelsize=9)
    axes.grid(color="#ececec")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_band(axes: Axes, steps: ArrayLike, curves: np.ndarray, **style: Any) -> None:
    """The interquartile mean of `curves` `[seeds, points]`, and its 95% interval at each point."""
    value, low, high = estimate_iqm(curves)
    axes.plot(steps, value, marker="o" if len(value) == 1 else "", **style)
    axes.fill_between(steps, low, high, color=style["color"], alpha=0.15, linewidth=0)


def add_legend(figure: Figure, names: Sequence[str]) -> None:
    lines = [Line2D([], [], **line_style(index)) for index in range(len(names))]
    columns = max(1, int(figure.get_figwidth() / (0.8 + 0.09 * max(map(len, names)))))
    legend = figure.legend(
        lines, ["?"] * len(names), loc="outside lower center", ncols=columns, frameon=False
    )
    # Set afterwards, as Matplotlib drops a label that starts with `_` and reads one with `$` as a formula.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False, usetex=False)


def draw_comparison(comparison: Comparison) -> Figure:
    columns = min(len(comparison.envs), _COLUMNS)
    rows = math.ceil(len(comparison.envs) / columns)
    size = 2.5 + 4.2 * columns, 0.8 + 3.4 * rows + 0.08 * len(comparison.specs)
    figure = Figure(figsize=size, layout="constrained")
    for place, env in enumerate(comparison.envs, 1):
        axes = figure.add_subplot(rows, columns, place)
        label_axes(axes, env, "Steps", "Greedy return (IQM, 95% band)")
        for index, spec in enumerate(comparison.specs):
            if len(curves := comparison.curves(spec, env)):
                draw_band(axes, comparison.marks[env], curves, **line_style(index))
        if (threshold := comparison.thresholds[env]) is not None:
            axes.axhline(threshold, color="#777777", linestyle=(0, (2, 3)), linewidth=1)
        axes.set_xlim(left=0)
    add_legend(figure, comparison.specs)
    return figure


def save_comparison(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    save(draw_comparison(comparison), path)


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=130)
