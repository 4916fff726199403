"""Scoring an agent on fresh episodes."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.core.arguments import require_count, resolve_seed
from rlkit.core.errors import SpecError
from rlkit.core.random import derive_seed
from rlkit.envs import Envs, Episode, open_envs

DEFAULT_MAX_STEPS = 10_000


@dataclass(frozen=True, eq=False)
class Evaluation:
    returns: np.ndarray
    lengths: np.ndarray
    capped: int
    """How many episodes were cut short at `max_steps`."""

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        capped = f", {self.capped} of them capped" if self.capped else ""
        return f"<Evaluation: {self.mean:.1f} +- {self.std:.1f} over {len(self.returns)} episodes{capped}>"


def evaluate(
    agent: Agent,
    env: Any = None,
    episodes: int = 10,
    *,
    seed: int | None = 0,
    deterministic: bool = True,
    max_steps: int | None = None,
    n_envs: int | None = None,
    render_mode: str | None = None,
    on_step: Callable[[Envs], None] | None = None,
) -> Evaluation:
    """Play `episodes` episodes without learning, obeying action masks.

    `env` defaults to a new copy of the agent's own. Each of several envs plays a fixed share, so short
    episodes are not over-counted. An episode is cut at `max_steps`: by default the env's time limit, or
    10,000 if it has none. `on_step` sees the envs before each step.
    """
    if not isinstance(agent, Agent):
        raise SpecError(f"evaluate takes an rlkit.Agent first (of a DQN, its `agent`), not {agent!r}")
    episodes, seed = require_count("episodes", episodes, least=1), resolve_seed(seed)
    if max_steps is not None:
        max_steps = require_count("max_steps", max_steps, least=1)
    env = agent.default_env() if env is None else env
    agent.predictor.stream.state.fill_(derive_seed(seed, "evaluate"))
    envs = open_envs(
        env, n_envs=n_envs, seed=seed, spaces=agent.spaces, for_evaluation=True, render_mode=render_mode
    )
    if agent.trains_on(envs.source):
        agent.loop.envs_are_stale = True

    def step() -> None:
        if on_step is not None:
            on_step(envs)
        envs.action[:] = agent.predictor(envs.obs, envs.mask, deterministic)[1]
        envs.step()

    with closing(envs):
        cap = max_steps or envs.time_limit or DEFAULT_MAX_STEPS
        played, capped = _play(envs, step, episodes, cap)
    if capped and max_steps is None:
        logging.getLogger("rlkit").warning(
            "%d of %d episodes of %s had not ended after %d steps and were capped there (max_steps).",
            *(capped, episodes, envs.name, cap),
        )
    _, returns, lengths = zip(*played, strict=True)
    return Evaluation(np.array(returns), np.array(lengths), capped)


def _play(envs: Envs, step: Callable[[], None], episodes: int, cap: int) -> tuple[list[Episode], int]:
    """Each env's share of the episodes, and how many hit the cap."""
    owed = [(episodes + env) // envs.n_envs for env in reversed(range(envs.n_envs))]
    played: list[Episode] = []
    capped = 0
    while True:
        # Not every vector env can reset one member, so a capped env sits out until all are reset.
        playing = {env for env, count in enumerate(owed) if count}
        while playing:
            step()
            cut = [Episode(env, float(envs.returns[env]), cap) for env in playing if envs.lengths[env] >= cap]
            for episode in (*envs.finished, *cut):
                if episode.env in playing:
                    played.append(episode)
                    owed[episode.env] -= 1
                    if not owed[episode.env] or episode in cut:
                        playing.remove(episode.env)
            capped += len(cut)
            envs.finished.clear()
        if not any(owed):
            return played, capped
        envs.reset()
