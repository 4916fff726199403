"""What a model logs about its episodes, and when."""

from collections import deque
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback, EpisodeRecord
from rlkit.agent.logs import Statistics
from rlkit.sb3.logger import Logger, run_folder
from rlkit.sb3.timed_agent import TimedAgent


class Reporter(Callback):
    def __init__(self, window: int) -> None:
        self.statistics = Statistics(window)
        self.successes: deque[Any] = deque(maxlen=window)
        self.logger: Any = Logger()
        self.keeps_logger = False
        """True once the user has set a logger."""
        self.interval: int | None = None
        """The episodes between two dumps of the logger."""
        self._seen_step = -1
        self._monitored: list[dict[str, Any]] = []

    def prepare(
        self, timed: TimedAgent, interval: int | None, name: str, restart: bool, theirs: bool
    ) -> None:
        """With `theirs`, the logger is Stable-Baselines3's own, which also takes videos and the like."""
        self._timed, self.interval, settings = timed, interval, timed.settings
        if restart:
            self.statistics.episodes.clear()
            self.successes.clear()
        if self.keeps_logger:
            return
        if not isinstance(self.logger, Logger):
            self.logger.close()
        root = settings.tensorboard_log
        if theirs:
            from stable_baselines3.common.utils import configure_logger

            self.logger = configure_logger(settings.verbose, root, name, restart)
        else:
            folder = None if root is None else run_folder(root, name, restart)
            self.logger = Logger(settings.verbose >= 1, folder, timed.num_timesteps + 1)
            if folder and settings.verbose >= 1:
                print(f"Logging to {folder}")

    def on_start(self, agent: Agent) -> None:
        self.statistics.start(agent)
        if isinstance(self.logger, Logger) and self.logger.is_silent:
            self.interval = None

    def on_episode(self, agent: Agent, episode: EpisodeRecord) -> None:
        timed, envs = self._timed, self._timed.envs
        assert timed.source is not None
        report = self.statistics.add(episode)
        timed.source.note_episode(report)
        if episode.step != self._seen_step:
            self._seen_step = episode.step
            self._monitored = [
                info["episode"] for info in envs.infos if isinstance(info.get("episode"), dict)
            ]
            for row, info in enumerate(envs.infos):
                if "is_success" in info and envs.first[row] and info["is_success"] is not None:
                    self.successes.append(info["is_success"])
        if self._monitored and self._monitored[0].get("l") == episode.length:
            report.update({**self._monitored.pop(0), **report})  # A monitor's `info_keywords`.
        if self.interval and (episode.number - timed.line.origin_episodes) % self.interval == 0:
            self.dump(timed)

    def record_training(self, timed: TimedAgent) -> None:
        """What Stable-Baselines3 records at every step or update."""
        self.logger.record("rollout/exploration_rate", timed.exploration_rate)
        if values := self.statistics.training(timed.agent):
            for key, value in values.items():
                self.logger.record(key, value)
            self.logger.record("train/n_updates", timed.num_updates, "tensorboard")

    def dump(self, timed: TimedAgent) -> None:
        record = self.logger.record
        for key, value in self.statistics.read(timed.agent).items():
            record(key, value)
        self.record_training(timed)
        if self.successes:
            record("rollout/success_rate", float(sum(self.successes) / len(self.successes)))
        record("time/episodes", timed.num_episodes, "tensorboard")
        record("time/time_elapsed", int(self.statistics.seconds), "tensorboard")
        record("time/total_timesteps", timed.num_timesteps, "tensorboard")
        self.logger.dump(timed.num_timesteps)

    def on_end(self, agent: Agent, failed: bool) -> None:
        self.record_training(self._timed)
        if isinstance(self.logger, Logger):
            self.logger.flush()
