"""Turning Ctrl-C and SIGTERM into a stop between two steps, and into an end if no step ever finishes."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import Any, Self

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback

_KINDS = [kind for kind in signal.Signals if kind.name in ("SIGINT", "SIGTERM", "SIGBREAK")]
_ECHO_SECONDS = 0.5
_PATIENCE_SECONDS = 3.0


class StopOnSignal(Callback):
    """In its `with` block, a signal stops the agent and is kept in `received`. A second one is raised.

    An env that hangs in native code, or that catches everything, lets no exception out. A thread then ends
    the process, with `farewell`.
    """

    def __init__(self, agent: Agent, farewell: str) -> None:
        self._agent, self._farewell = agent, farewell
        self.received: signal.Signals | None = None
        self._times: list[float] = []

    def __enter__(self) -> Self:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._wakeup_before = signal.set_wakeup_fd(self._writer.fileno())
        self._before = {kind: signal.signal(kind, self._handle) for kind in _KINDS}
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._before.items():
            signal.signal(kind, handler)
        signal.set_wakeup_fd(self._wakeup_before)
        self._writer.shutdown(socket.SHUT_WR)
        self._writer.close()

    def _handle(self, kind: int, _: Any) -> None:
        self._times.append(time.monotonic())
        if self.received is None:
            self.received = signal.Signals(kind)
            self._agent.stop()
        elif _insists(self._times):
            raise KeyboardInterrupt if kind == signal.SIGINT else SystemExit(128 + kind)

    def _watch(self) -> None:
        """Python runs a handler only between two instructions, but writes the signal to a socket at once."""
        times, kind = list[float](), 0
        with self._reader as reader:
            while True:
                with suppress(TimeoutError):
                    if not (data := reader.recv(1)):
                        return
                    if data[0] in _KINDS:
                        times, kind = [*times, time.monotonic()], data[0]
                        reader.settimeout(_PATIENCE_SECONDS)
                    continue
                if _insists(times):
                    os.write(2, f"{self._farewell}\n".encode(errors="replace"))
                    os._exit(128 + kind)
                os.write(
                    2, b"Stopping after this step and a save. Send the signal again to end without them.\n"
                )
                reader.settimeout(None)

    def on_start(self, agent: Agent) -> None:
        if self.received is not None:  # `learn` has just set its goal, which undid the stop.
            agent.stop()


def _insists(times: list[float]) -> bool:
    """Launchers such as `timeout` deliver one signal twice."""
    return len(times) > 2 or times[-1] > times[0] + _ECHO_SECONDS
