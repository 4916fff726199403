"""TensorBoard's event files."""

import os
import time
import weakref
from collections.abc import Mapping
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.logs import Log
from rlkit.agent.monitors import EvalCallback
from rlkit.core.errors import SpecError

_FLUSH_SECONDS = 1


class EventFile:
    """A new event file in `folder`. TensorBoard drops what earlier files there hold from `first_step` on."""

    def __init__(self, folder: str | os.PathLike[str], first_step: int) -> None:
        try:
            from tensorboard.compat.proto.event_pb2 import Event, SessionLog
            from tensorboard.summary.writer.record_writer import RecordWriter
        except ImportError:
            raise SpecError(
                'TensorBoard logs need an extra. In a clone of rlkit, run: pip install ".[tensorboard]"'
            ) from None
        # Its own EventFileWriter has a thread that opens the file again for every event, which slows a run.
        try:
            os.makedirs(folder, exist_ok=True)
            file = open(os.path.join(folder, f"events.out.tfevents.{time.time_ns()}"), "xb")  # noqa: SIM115
        except OSError as error:
            raise SpecError(f"cannot write TensorBoard logs in {folder}: {error.strerror}") from None
        self._event, self._records, self._next_flush = Event, RecordWriter(file), 0.0
        self.flush, self.close = file.flush, weakref.finalize(self, file.close)
        self._add(Event(file_version="brain.Event:2"))
        self._add(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def _add(self, event: Any) -> None:
        event.wall_time = now = time.time()
        self._records.write(event.SerializeToString())
        if now >= self._next_flush:
            self._next_flush = now + _FLUSH_SECONDS
            self.flush()

    def write(self, values: Mapping[str, float], step: int) -> None:
        event = self._event(step=step)
        add = event.summary.value.add
        for tag, value in values.items():
            add(tag=tag, simple_value=value)
        self._add(event)


class TensorBoard(Log):
    """A `Log` that writes event files to `folder`."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        every: int = 1000,
        *,
        window: int = 100,
        evaluator: EvalCallback | None = None,
    ) -> None:
        super().__init__(self._write, every, window=window, evaluator=evaluator)
        self._folder = folder

    def _write(self, values: Mapping[str, float], step: int) -> None:
        self._file.write(values, step)

    def on_start(self, agent: Agent) -> None:
        self._file = EventFile(self._folder, agent.num_timesteps + 1)
        super().on_start(agent)

    def on_end(self, agent: Agent, failed: bool) -> None:
        super().on_end(agent, failed)
        self._file.close()
