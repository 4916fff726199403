"""The one training loop: act, step, observe, learn."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from rlkit.agent.callbacks import Dispatcher, EpisodeRecord
from rlkit.core.clock import Clock
from rlkit.core.errors import DivergenceError
from rlkit.engine.devices import CPU
from rlkit.engine.trainer import Training

RECENT_EPISODES = 100


class Loop:
    def __init__(self, training: Training) -> None:
        self.training, self._clock, self._envs = training, training.context.clock, training.envs
        self.recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.envs_are_stale = False
        """True if the envs may not stand where the agent last saw them, so that they need a reset."""
        self.goal: tuple[float, float] = (0, 0)
        """The steps and the episodes at which the run ends."""
        self._surplus = Clock()
        training.context.keep("loop", self)
        self._envs.leave()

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

    def run(self, callbacks: Dispatcher) -> None:
        self.envs_are_stale |= self._envs.were_moved()
        self._envs.finished.clear()
        try:
            self._show_average(False)
            self._run(callbacks)
        finally:
            self._show_average(True)
            self._envs.leave()
        reached = zip((self._clock.steps, self._clock.episodes), self.goal, strict=True)
        self._surplus = Clock(
            *(int(max(0, now - goal)) if math.isfinite(goal) else 0 for now, goal in reached)
        )

    def _run(self, callbacks: Dispatcher) -> None:
        training, clock, finished = self.training, self._clock, self._envs.finished
        act, observe, loss = training.act, training.observe, training.losses.seen
        step_envs, learn = self._plan_step()
        schedules = [*training.model.context.ledger.refreshers, *training.context.ledger.refreshers]
        for refresh in schedules:
            refresh()

        while clock.steps < self.goal[0] and clock.episodes < self.goal[1]:
            if self.envs_are_stale:
                self._envs.reset()
                training.inputs.upload()
            self.envs_are_stale = True  # And so it stays if the step is cut short.
            act.run()
            clock.steps += step_envs()
            observe.run()
            self.envs_are_stale = False
            clock.episodes += len(finished)
            for refresh in schedules:
                refresh()
            learn()
            if loss[0] - loss[0]:  # NaN, which is true, unless the loss is finite.
                raise self._divergence()
            if finished or clock.steps >= callbacks.next_step:
                self._call_back(callbacks)

    def _call_back(self, callbacks: Dispatcher) -> None:
        self._show_average(True)
        if self._envs.finished:
            self._report_episodes(callbacks)
        if self._clock.steps >= callbacks.next_step:
            callbacks.on_step(self._clock.steps)
        self._show_average(False)

    def _show_average(self, shown: bool) -> None:
        if self.training.average is not None:
            self.training.average.show(shown)

    def _plan_step(self) -> tuple[Callable[[], int], Callable[[], None]]:
        """How to step the envs, and what to call after observing."""
        training = self.training
        if training.context.device == CPU:
            return self._envs.step, training.learner.learn
        # With a replay, the updates are launched just before the envs step, so that the two overlap.
        overlap = training.model.spec.learner.uses_replay
        training.inputs.upload()

        def step_envs() -> int:
            training.outputs.download()
            training.losses.download()
            if overlap:
                training.learner.learn()
            live = self._envs.step()
            training.inputs.upload()
            return live

        return step_envs, (lambda: None) if overlap else training.learner.learn

    def _report_episodes(self, callbacks: Dispatcher) -> None:
        clock, episodes = self._clock, self._envs.finished.copy()
        self._envs.finished.clear()
        self.recent_returns.extend(episode.total_reward for episode in episodes)
        loss, level = self.training.losses.take_mean(), self.training.model.exploration_level()
        for number, episode in enumerate(episodes, clock.episodes - len(episodes) + 1):
            callbacks.on_episode(
                EpisodeRecord(number, clock.steps, episode.total_reward, episode.length, loss, level)
            )

    def _divergence(self) -> DivergenceError:
        self.training.losses.clear()
        return DivergenceError(
            f"{self._envs.name} at step {self._clock.steps}: the loss or its gradient is not finite, so that "
            "update was not applied. Lower learner.learning_rate, or scale the rewards down"
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent_returns": list(self.recent_returns),
            "surplus": asdict(self._surplus),
            "envs_are_stale": self.envs_are_stale,
            "envs": self._envs.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recent_returns.extend(state["recent_returns"])
        self._surplus, self.envs_are_stale = Clock(**state["surplus"]), state["envs_are_stale"]
        self._envs.load_state_dict(state["envs"])
        self._envs.leave()
