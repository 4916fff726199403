"""A run's statistics under Stable-Baselines3's key names, and TensorBoard's event files."""

import math
import os
import time
import weakref
from collections import deque
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback, EpisodeRecord
from rlkit.agent.monitors import EvalCallback
from rlkit.core.arguments import require_count
from rlkit.core.errors import SpecError

_FLUSH_SECONDS = 1


class Statistics:
    def __init__(self, window: int) -> None:
        self.episodes: deque[dict[str, Any]] = deque(maxlen=window)
        """The return `r`, length `l` and ending time `t` of the latest episodes."""
        self._loss, self._began, self._first_step = math.nan, time.perf_counter(), 0

    def start(self, agent: Agent) -> None:
        self._began, self._first_step = time.perf_counter(), agent.num_timesteps

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def add(self, episode: EpisodeRecord) -> dict[str, Any]:
        report = {"r": episode.total_reward, "l": episode.length, "t": time.perf_counter() - self._began}
        self.episodes.append(report)
        if not math.isnan(episode.loss):
            self._loss = episode.loss
        return report

    def training(self, agent: Agent) -> dict[str, float]:
        """The loss is the mean since an episode last ended, or else over that episode."""
        mean = agent.training.trainer.losses.mean
        loss = self._loss if math.isnan(mean) else mean
        if math.isnan(loss):
            return {}
        if (schedule := getattr(agent.spec.learner, "learning_rate", None)) is None:
            return {"train/loss": loss}
        rate = schedule.level(getattr(agent.clock, schedule.unit))
        return {"train/loss": loss, "train/learning_rate": rate}

    def read(self, agent: Agent) -> dict[str, float]:
        speed = int((agent.num_timesteps - self._first_step) / max(self.seconds, 1e-9))
        values = {"rollout/exploration_rate": agent.epsilon, "time/fps": speed, **self.training(agent)}
        if episodes := self.episodes:
            values["rollout/ep_rew_mean"] = sum(map(itemgetter("r"), episodes)) / len(episodes)
            values["rollout/ep_len_mean"] = sum(map(itemgetter("l"), episodes)) / len(episodes)
        return values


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


class TensorBoard(Callback):
    """Writes `rollout/`, `train/` and `time/` scalars to `folder` every `every` steps, and at the end.

    Args:
        window: The episodes in `rollout/ep_rew_mean` and `rollout/ep_len_mean`.
        evaluator: A callback of the same run, whose results are written under `eval/`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        every: int = 1000,
        *,
        window: int = 100,
        evaluator: EvalCallback | None = None,
    ) -> None:
        self._folder, self.every = folder, every
        self._statistics = Statistics(require_count("window", window, least=1))
        self._evaluations = evaluator.history if evaluator else []

    def on_start(self, agent: Agent) -> None:
        self._file = EventFile(self._folder, agent.num_timesteps + 1)
        self._written_step, self._written_evaluations = agent.num_timesteps, len(self._evaluations)
        self._statistics.start(agent)

    def on_episode(self, agent: Agent, episode: EpisodeRecord) -> None:
        self._statistics.add(episode)

    def on_step(self, agent: Agent) -> None:
        for step, result in self._evaluations[self._written_evaluations :]:
            scores = {"eval/mean_reward": result.mean, "eval/mean_ep_length": result.lengths.mean()}
            self._file.write(scores, step)
        if agent.num_timesteps > self._written_step:
            self._file.write(self._statistics.read(agent), agent.num_timesteps)
        self._written_step, self._written_evaluations = agent.num_timesteps, len(self._evaluations)

    def on_end(self, agent: Agent, failed: bool) -> None:
        if not failed:
            self.on_step(agent)
        self._file.close()
