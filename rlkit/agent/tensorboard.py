"""A run's statistics under Stable-Baselines3's key names, and TensorBoard's event files."""

import math
import os
import time
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.arguments import require_count
from rlkit.agent.callbacks import Callback, EpisodeRecord
from rlkit.agent.monitors import EvalCallback
from rlkit.core.errors import SpecError

_FLUSH_SECONDS = 5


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

    def add(self, episode: EpisodeRecord) -> None:
        self.episodes.append({"r": episode.total_reward, "l": episode.length, "t": self.seconds})
        if not math.isnan(episode.loss):
            self._loss = episode.loss

    def training(self, agent: Agent) -> dict[str, float]:
        """The loss is the mean since an episode last ended, or else over that episode."""
        total, count = agent.loop.training.losses.seen
        loss = total / count if count else self._loss
        if math.isnan(loss):
            return {}
        if (schedule := getattr(agent.spec.learner, "learning_rate", None)) is None:
            return {"train/loss": loss}
        rate = schedule.level(getattr(agent.model.context.clock, schedule.unit))
        return {"train/loss": loss, "train/learning_rate": rate}

    def read(self, agent: Agent) -> dict[str, float]:
        speed = int((agent.num_timesteps - self._first_step) / max(self.seconds, 1e-9))
        values = {"rollout/exploration_rate": agent.epsilon, "time/fps": speed, **self.training(agent)}
        if episodes := self.episodes:
            values["rollout/ep_rew_mean"] = sum([episode["r"] for episode in episodes]) / len(episodes)
            values["rollout/ep_len_mean"] = sum([episode["l"] for episode in episodes]) / len(episodes)
        return values


class EventFile:
    """A new event file in `folder`. TensorBoard drops what earlier files there hold from `first_step` on."""

    def __init__(self, folder: str | os.PathLike[str], first_step: int) -> None:
        try:
            from tensorboard.compat.proto.event_pb2 import Event, SessionLog
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError:
            raise SpecError(
                'TensorBoard logs need an extra. In a clone of rlkit, run: pip install ".[tensorboard]"'
            ) from None
        try:
            self._writer = EventFileWriter(os.fspath(folder), max_queue_size=1000, flush_secs=_FLUSH_SECONDS)
        except OSError as error:
            raise SpecError(f"cannot write TensorBoard logs in {folder}: {error.strerror}") from None
        self._event, self.flush = Event, self._writer.flush
        self.close = weakref.finalize(self, self._writer.close)
        start = SessionLog(status=SessionLog.START)
        self._writer.add_event(Event(wall_time=time.time(), step=first_step, session_log=start))

    def write(self, values: Mapping[str, float], step: int) -> None:
        event = self._event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._writer.add_event(event)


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
