"""Turning Ctrl-C and SIGTERM into a stop between two steps."""

import signal
import time
from typing import Any, Self

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback

_ECHO_SECONDS = 0.5


class StopOnSignal(Callback):
    """In its `with` block, a signal stops the agent and is kept in `received`. A second Ctrl-C is raised."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.received: signal.Signals | None = None

    def __enter__(self) -> Self:
        self._before = {kind: signal.signal(kind, self._handle) for kind in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._before.items():
            signal.signal(kind, handler)

    def _handle(self, kind: int, _: Any) -> None:
        if self.received is None:
            self.received, self._when = signal.Signals(kind), time.monotonic()
            self._agent.stop()
        # Launchers such as `timeout` deliver one signal twice.
        elif kind == signal.SIGINT and time.monotonic() > self._when + _ECHO_SECONDS:
            raise KeyboardInterrupt

    def on_start(self, agent: Agent) -> None:
        if self.received is not None:  # `learn` has just set its goal, which undid the stop.
            agent.stop()
