"""Learning curves with confidence bands."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from rlkit.core.files import atomic_write
from rlkit.experiments.findings import Findings
from rlkit.experiments.statistics import estimate_iqm
from rlkit.runs.curve import STYLE, add_legend, count_steps, pen_of

REFERENCE_PEN: dict[str, Any] = {"color": "#6b7280", "ls": (0, (2, 3)), "lw": 1}
_COLUMNS = 2


@contextmanager
def drawing(path: str | os.PathLike[str], width: float, height: float) -> Iterator[Figure]:
    """A figure in rlkit's style, written as a PNG when the block ends. Its size is in inches."""
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(width, height), layout=ConstrainedLayoutEngine(w_pad=0.14, h_pad=0.09))
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format="png", dpi=130)


def draw_band(axes: Axes, steps: ArrayLike, curves: np.ndarray, pen: dict[str, Any]) -> None:
    """The interquartile mean of `curves` `[seeds, points]`, and its 95% interval at each point."""
    value, low, high = estimate_iqm(curves)
    axes.plot(steps, value, marker="o" if len(value) == 1 else "", lw=2, **pen)
    axes.fill_between(steps, low, high, color=pen["color"], alpha=0.14, lw=0)


def name_lines(figure: Figure, names: Sequence[str], pens: Sequence[dict[str, Any]] = ()) -> None:
    add_legend(figure, [Line2D([], [], lw=2, **pen) for pen in pens or map(pen_of, range(len(names)))], names)


def save_comparison(comparison: Findings, path: str | os.PathLike[str]) -> Figure:
    columns = min(len(comparison.envs), _COLUMNS)
    rows = math.ceil(len(comparison.envs) / columns)
    with drawing(path, 6 + 2.5 * columns, 1 + 3.4 * rows + 0.1 * len(comparison.specs)) as figure:
        title = f"Greedy return: the IQM of {len(comparison.seeds)} seeds, and its 95% interval"
        figure.suptitle(title, x=0.016, ha="left", fontsize=13, fontweight="bold")
        pens = [
            pen_of(index) | ({"ls": "--"} if spec in comparison.baselines else {})
            for index, spec in enumerate(comparison.specs)
        ]
        for place, env in enumerate(comparison.envs, 1):
            axes = figure.add_subplot(rows, columns, place, title=comparison.title(env))
            for index, spec in enumerate(comparison.specs):
                if len(curves := comparison.curves(spec, env)):
                    draw_band(axes, comparison.marks[env], curves, pens[index])
            if (threshold := comparison.thresholds[env]) is not None:
                axes.axhline(threshold, **REFERENCE_PEN)
                axes.text(0, threshold, " threshold", color=REFERENCE_PEN["color"], va="bottom", size=8)
            count_steps(axes, comparison.marks[env][-1])
        name_lines(figure, comparison.specs, pens)
    return figure
