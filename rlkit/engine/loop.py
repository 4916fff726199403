"""The one training loop: act, step, observe."""

import math
from collections import deque
from typing import Any, NamedTuple, Protocol

from rlkit.core.clock import Clock
from rlkit.core.errors import DivergenceError
from rlkit.core.step_arrays import Episode
from rlkit.engine.diagnosis.notices import SHORTEST_RUN
from rlkit.engine.trainer import Trainer

RECENT_EPISODES = 100


class EpisodeRecord(NamedTuple):
    """A training episode that has just ended."""

    number: int
    """From 1, over all envs."""
    step: int
    """`agent.num_timesteps` at its end."""
    total_reward: float
    length: int
    loss: float
    """The mean over the updates since an episode last ended; NaN if there were none."""
    epsilon: float
    """The exploration level at its end."""
    info: dict[str, Any]
    """What the env's last `step` gave."""


class Source(Protocol):
    """Makes the steps that a trainer learns from, and writes them into the trainer's arrays."""

    name: str
    finished: list[Episode]
    """The episodes that have ended, until the loop clears the list."""
    last_infos: list[dict[str, Any]]
    """The `info` with which each env's latest episode ended."""

    def ready(self) -> None:
        """Make the arrays show where the next step starts. A user's code may have run since the last one."""

    def step(self) -> int:
        """Take the actions in the arrays, write what followed, and return the number of transitions."""

    def disturb(self) -> None:
        """A step was cut short, so its episodes cannot go on."""


class Watcher(Protocol):
    next_step: float
    """It is told of a step at this count or later, and of each step that ends an episode."""

    def __call__(self, episodes: list[EpisodeRecord]) -> None: ...


class Loop:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._clock = trainer, trainer.clock
        self.recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.goal: tuple[float, float] = (0, 0)
        """The steps and the episodes at which the run ends."""
        self._surplus = Clock()
        trainer.context.keep("loop", self)

    def run(self, source: Source, watcher: Watcher) -> None:
        self.trainer.prepare()
        first_step = self._clock.steps
        try:
            self._run(source, watcher)
        except DivergenceError as error:
            raise DivergenceError(f"{source.name} {error}") from None
        finally:
            self.trainer.pause()
        if self._clock.steps - first_step >= SHORTEST_RUN and self.goal[0] > 0:  # Not after a `stop`.
            self.trainer.notices.check(is_at_end=True)
        reached = zip((self._clock.steps, self._clock.episodes), self.goal, strict=True)
        steps, episodes = (int(max(0, now - end)) if math.isfinite(end) else 0 for now, end in reached)
        self._surplus = Clock(steps, episodes)

    def _run(self, source: Source, watcher: Watcher) -> None:
        trainer, clock, finished = self.trainer, self._clock, source.finished
        act, step, observe = trainer.act, source.step, trainer.observe
        self._resume(source)
        while clock.steps < self.goal[0] and clock.episodes < self.goal[1]:
            try:
                act()
                observe(step(), len(finished))
            except BaseException:
                finished.clear()
                source.disturb()
                raise
            if finished or clock.steps >= watcher.next_step:
                trainer.pause()
                watcher(self.record(finished, source.last_infos))
                self._resume(source)

    def _resume(self, source: Source) -> None:
        source.ready()
        self.trainer.resume()

    def record(self, finished: list[Episode], infos: list[dict[str, Any]]) -> list[EpisodeRecord]:
        """Take the episodes that the last step has ended."""
        if not finished:
            return []
        clock, loss, level = (
            self._clock,
            self.trainer.losses.take_mean(),
            self.trainer.actor.exploration_level(),
        )
        records = []
        for number, (env, total, length) in enumerate(finished, clock.episodes - len(finished) + 1):
            records.append(EpisodeRecord(number, clock.steps, total, length, loss, level, infos[env]))
            self.recent_returns.append(total)
            self.trainer.notices.add_episode(total, level)
        finished.clear()
        return records

    def aim(self, steps: int | None, episodes: int | None) -> None:
        """Set the goal. What a vector step took beyond the last goal counts towards this one."""
        clock, surplus = self._clock, self._surplus
        self.goal = (
            math.inf if steps is None else clock.steps - surplus.steps + steps,
            math.inf if episodes is None else clock.episodes - surplus.episodes + episodes,
        )
        self._surplus = Clock()

    def stop(self) -> None:
        self.goal = (-math.inf, -math.inf)

    def state_dict(self) -> dict[str, Any]:
        surplus = {"steps": self._surplus.steps, "episodes": self._surplus.episodes}
        return {"recent_returns": list(self.recent_returns), "surplus": surplus}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recent_returns.extend(map(float, state["recent_returns"]))
        self._surplus = Clock(**{unit: max(0, int(count)) for unit, count in state["surplus"].items()})
