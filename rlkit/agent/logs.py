"""A run's numbers for any logger, under Stable-Baselines3's key names where it has them."""

import inspect
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback, EpisodeRecord
from rlkit.agent.monitors import EvalCallback
from rlkit.core.arguments import require_count
from rlkit.core.errors import SpecError
from rlkit.engine import Stats

_MOST_ACTIONS = 32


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


def _scalars(stats: Stats) -> dict[str, float]:
    names, shares = ("q", "discounted_return", "td_error", "gradient_norm"), stats.action_shares
    values = {f"train/{name}": getattr(stats, name) for name in names}
    if len(shares) <= _MOST_ACTIONS:
        values |= {f"actions/{action}": share for action, share in enumerate(shares.tolist())}
    else:
        values["actions/largest_share"] = float(shares.max())
    values |= {f"parts/{name}": value for name, value in stats.metrics.items()}
    return {key: value for key, value in values.items() if math.isfinite(value)}


class Log(Callback):
    """Calls `write(values, step=...)` every `every` steps and at the end, with a dict of numbers by name.

    Args:
        write: Such as `mlflow.log_metrics` or `wandb.log`.
        window: The episodes in `rollout/ep_rew_mean` and `rollout/ep_len_mean`.
        evaluator: The callback whose results go under `eval/`. By default, any of the same run.
    """

    def __init__(
        self,
        write: Callable[..., Any],
        every: int = 1000,
        *,
        window: int = 100,
        evaluator: EvalCallback | None = None,
    ) -> None:
        try:
            with suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(write).bind({}, step=0)
        except TypeError:
            raise SpecError(
                f"Log calls write(values, step=...), as wandb.log takes it, but {write!r} does not"
            ) from None
        self._write_values, self.every, self._evaluator = write, every, evaluator
        self._statistics = Statistics(require_count("window", window, least=1))

    def on_start(self, agent: Agent) -> None:
        self._evaluations = self._evaluator.history if self._evaluator else agent.training.evaluations
        self._written_step, self._written_evaluations = agent.num_timesteps, len(self._evaluations)
        self._statistics.start(agent)

    def on_episode(self, agent: Agent, episode: EpisodeRecord) -> None:
        self._statistics.add(episode)

    def on_step(self, agent: Agent) -> None:
        for step, result in self._evaluations[self._written_evaluations :]:
            scores = {"eval/mean_reward": result.mean, "eval/mean_ep_length": float(result.lengths.mean())}
            self._write_values(scores, step=step)
        if agent.num_timesteps > self._written_step:
            self._write_values(self._statistics.read(agent) | _scalars(agent.stats), step=agent.num_timesteps)
        self._written_step, self._written_evaluations = agent.num_timesteps, len(self._evaluations)

    def on_end(self, agent: Agent, failed: bool) -> None:
        if not failed:
            self.on_step(agent)
