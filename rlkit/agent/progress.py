"""Showing how training goes, on standard error."""

import math
import sys
import time
from datetime import timedelta
from statistics import fmean
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar as Bar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from rlkit.agent.callbacks import Callback
from rlkit.core.wording import format_return

RECENT_EPISODES = 20
_LEAST_LINE_GAP, _MOST_LINE_GAP = 2.0, 60.0


class ProgressBar(Callback):
    """Steps, speed, the mean of the latest 20 returns, the latest evaluation, and epsilon.

    On a terminal, Rich's own thread draws a bar from the agent's counters. Elsewhere it prints plain lines,
    further apart as the run goes on.
    """

    every = 200

    def on_start(self, agent: Any) -> None:
        self._agent, self._goal, self._first_step = agent, agent.training.loop.goal, agent.num_timesteps
        self._began = time.monotonic()
        self._next_line = self._began + _LEAST_LINE_GAP
        self._under_way: tuple[float, int] | None = None
        """A time and a step count from after the compile, from which to measure speed."""
        self._live: Live | None = None
        self._preparing = "Starting" if agent.backend == "eager" else "Compiling (cached for later runs)"
        console = Console(stderr=True, markup=False, emoji=False, highlight=False, force_jupyter=False)
        if console.is_interactive:
            self._spinner = Spinner("dots", self._preparing, style="cyan")
            self._live = Live(console=console, get_renderable=self._draw, redirect_stdout=sys.stdout.isatty())
            self._live.start(refresh=True)
        else:
            print(f"{self._preparing}...", file=sys.stderr)

    def on_step(self, agent: Any) -> None:
        now = time.monotonic()
        if self._under_way is None:
            self._under_way = now, agent.num_timesteps
        elif self._live is None and now >= self._next_line:
            self._next_line = now + min(max((now - self._began) / 10, _LEAST_LINE_GAP), _MOST_LINE_GAP)
            self._print_line()

    def on_end(self, agent: Any, failed: bool) -> None:
        if self._live is not None:
            self._live.transient = agent.num_timesteps == self._first_step
            self._live.stop()
        else:
            self._print_line()

    def _print_line(self) -> None:
        figures = (f"{name} {value}" for name, value in self._figures().items())
        print(self._count(), *figures, sep=" | ", file=sys.stderr)

    def _progress(self) -> tuple[int, float, str]:
        """The count, the goal and the unit of whichever goal is nearer."""
        counts = self._agent.num_timesteps, self._agent.num_episodes
        goals = zip(counts, self._goal, ("steps", "episodes"), strict=True)
        return max(goals, key=lambda item: (item[0] / max(item[1], 1), math.isfinite(item[1])))

    def _count(self) -> str:
        count, goal, unit = self._progress()
        return f"{count:,}/{goal:,} {unit}"

    def _figures(self) -> dict[str, str]:
        agent, speed = self._agent, "-"
        if self._under_way is not None:
            since, steps = self._under_way
            if agent.num_timesteps > steps and (seconds := time.monotonic() - since):
                speed = f"{(agent.num_timesteps - steps) / seconds:,.0f}"
        returns, evaluations = agent.recent_returns[-RECENT_EPISODES:], agent.training.evaluations
        other = {"episodes": agent.num_episodes, "steps": agent.num_timesteps}
        del other[self._progress()[2]]
        return {
            **{unit: f"{count:,}" for unit, count in other.items()},
            "steps/s": speed,
            "return": format_return(fmean(returns)) if returns else "-",
            **({"eval": format_return(evaluations[-1][1].mean)} if evaluations else {}),
            "epsilon": f"{agent.epsilon:.3f}",
        }

    def _draw(self) -> RenderableType:
        if self._agent.num_timesteps == self._first_step:
            return self._spinner
        count, goal, _ = self._progress()
        elapsed = timedelta(seconds=int(time.monotonic() - self._began))
        bar = Table.grid(padding=(0, 2))
        bar.add_row(
            Bar(goal, count, width=36, complete_style="cyan", finished_style="green"),
            Text(self._count(), no_wrap=True),
            Text(str(elapsed), "dim", no_wrap=True),
        )
        figures = (Text.assemble((f"{name} ", "dim"), value) for name, value in self._figures().items())
        return Group(bar, Text("   ").join(figures))
