"""Telling the user, once and in one line, that a run has gone wrong."""

import logging
import math
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from rlkit.core.wording import format_return
from rlkit.engine.actor import Actor
from rlkit.engine.diagnosis.stats import StepStatistics

CHECK_STEPS = 1000
SHORTEST_RUN = 5000
"""The end of a shorter call of `learn` is no reason to judge it."""
_WAIT_FOR_A_REWARD, _WAIT_FOR_PROGRESS = 10_000, 100_000
_RANDOM_LEVEL, _GREEDY_LEVEL, _MOST_RANDOM_EPISODES = 0.5, 0.25, 200
_RECENT_SHARE, _FEWEST_EPISODES = 0.1, 5
_STANDARD_ERRORS = 2


@dataclass
class _Returns:
    """The mean and the variance of the latest `span` returns, or about that."""

    count: int = 0
    span: float = 0.0
    mean: float = 0.0
    variance: float = 0.0

    def add(self, value: float, longest: float) -> None:
        self.count, self.span = self.count + 1, min(self.span + 1, longest)
        gap = value - self.mean
        self.mean += gap / self.span
        self.variance += (gap * (value - self.mean) - self.variance) / self.span


class Notices:
    def __init__(self, actor: Actor, statistics: StepStatistics) -> None:
        self._spec, self._clock, self._statistics = actor.spec, actor.context.clock, statistics
        self._random, self._recent = _Returns(), _Returns()
        self._level = actor.exploration_level()
        """The exploration level when an episode last ended."""
        self._first_q: float | None = None
        self._said: set[str] = set()

    def add_episode(self, total_reward: float, level: float) -> None:
        if self._clock.first_reward is None:
            pass  # Rewards may start late, and would then look like progress.
        elif self._level >= _RANDOM_LEVEL and self._random.count < _MOST_RANDOM_EPISODES:
            self._random.add(total_reward, math.inf)
        else:
            self._recent.add(total_reward, max(_FEWEST_EPISODES, _RECENT_SHARE * self._recent.count))
        self._level = level

    def check(self, is_at_end: bool) -> None:
        if self._first_q is None and math.isfinite(q := self._statistics.q_and_return()[0]):
            self._first_q = q
        for kind, notice in self.current(is_at_end).items():
            if kind not in self._said:
                self._said.add(kind)
                logging.getLogger("rlkit").warning("%s", notice)

    def current(self, is_at_end: bool) -> dict[str, str]:
        """Those that hold now, by kind. A run that goes on gets more time."""
        steps, found = self._clock.steps, {"values": self._impossible_values()}
        if self._clock.first_reward is None:
            if steps >= (SHORTEST_RUN if is_at_end else _WAIT_FOR_A_REWARD):
                found["reward"] = (
                    f"No reward yet: all {steps:,} steps paid 0, so there is nothing to learn from. Check "
                    "that step returns the reward, pay for getting nearer to the goal, or start near it."
                )
        elif self._clock.rewarded_steps >= (SHORTEST_RUN if is_at_end else _WAIT_FOR_PROGRESS):
            found["progress"] = self._no_progress()
        return {kind: notice for kind, notice in found.items() if notice}

    def _impossible_values(self) -> str | None:
        gamma, q = self._spec.gamma, self._statistics.q_and_return()[0]
        horizon = min(1 / (1 - gamma) if gamma < 1 else math.inf, self._clock.steps)
        low, high = (horizon * reward for reward in self._statistics.reward_range())
        if self._first_q is None or low == high:
            return None
        # Values may start out too far, by chance or to make the agent explore.
        margin = (high - low) / 2 + (not self._spec.scale_rewards)
        if not (q > max(high, self._first_q) + margin or q < min(low, self._first_q) - margin):
            return None
        return (
            f"Impossible values: the mean Q-value is {format_return(q)}, but these rewards and gamma allow "
            f"only {format_return(low)} to {format_return(high)}. Errors are feeding on themselves. Lower "
            "the learning rate or gamma, or use a slower target network with the target 'double'."
        )

    def _no_progress(self) -> str | None:
        random, recent = self._random, self._recent
        is_greedy = self._spec.policy.kind == "epsilon-greedy" and self._level < _GREEDY_LEVEL
        if not (is_greedy and random.count and recent.count >= _FEWEST_EPISODES):
            return None
        # If nothing was learned, the first returns are spread like the recent ones, of which there are more.
        spread = recent.variance if random.count < _FEWEST_EPISODES else min(random.variance, recent.variance)
        error = math.sqrt(spread / random.span + recent.variance / recent.span)
        if recent.mean > random.mean + _STANDARD_ERRORS * error:
            return None
        return (
            f"No better than random actions, as far as its returns show: after {self._clock.steps:,} "
            f"steps they are {format_return(recent.mean)}, against {format_return(random.mean)} in the "
            f"first, mostly random episodes. {self._likely_cause()}"
        )

    def _likely_cause(self) -> str:
        size = max(map(abs, self._statistics.reward_range()))
        if not self._spec.scale_rewards and not 0.01 <= size <= 1000:
            return f"Rewards of size {size:.3g} are hard to learn from. Set scale_rewards, or rescale them."
        if not self._random.variance and math.isclose(self._recent.mean, self._random.mean):
            return "Nothing that it tried made a difference. Pay for getting nearer the goal, or train on."
        return (
            "Check that the action changes the reward, and that the observation shows what the best action "
            "depends on. If so, train longer or try another learning rate."
        )

    def state_dict(self) -> dict[str, Any]:
        returns = {"random": asdict(self._random), "recent": asdict(self._recent)}
        return {**returns, "level": self._level, "first_q": self._first_q}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random, self._recent = (
            TypeAdapter(_Returns).validate_python(state[name]) for name in ("random", "recent")
        )
        self._level = float(state["level"])
        self._first_q = None if state["first_q"] is None else float(state["first_q"])
