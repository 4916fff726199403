"""Scoring an agent, or a plain function, on fresh episodes."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.core.arguments import require_count, resolve_seed
from rlkit.core.errors import SpecError
from rlkit.core.random import derive_seed
from rlkit.core.wording import format_return
from rlkit.envs import Envs, Episode, open_envs
from rlkit.envs.recipe import Wrapper, choose_env
from rlkit.envs.spaces.guards import Violation

DEFAULT_MAX_STEPS = 10_000
Seed = int | Literal["auto"] | None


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
        return float((self.returns - self.returns[0]).std())  # Equal returns then give exactly zero.

    def __repr__(self) -> str:
        capped = f", {self.capped} of them capped" if self.capped else ""
        score = f"{format_return(self.mean)} +- {format_return(self.std)}"
        return f"<Evaluation: {score} over {len(self.returns)} episodes{capped}>"


def evaluate(
    agent: Agent | Callable[..., Any],
    env: Any = None,
    episodes: int = 10,
    *,
    seed: Seed = "auto",
    deterministic: bool = True,
    max_steps: int | None = None,
    n_envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Iterable[Wrapper] | None = None,
    render_mode: str | None = None,
    on_step: Callable[[Envs], None] | None = None,
) -> Evaluation:
    """Play `episodes` episodes without learning, obeying action masks.

    Args:
        agent: An agent, or a function from one observation to an action. A function with a parameter
            `action_masks` also gets the legal actions.
        env: By default a new one from the agent's id or function. Each of several envs plays a fixed share,
            so short episodes are not over-counted.
        seed: `auto` is 0, and None a fresh one; neither is given to an env object that rlkit has seeded
            before. A number is always given.
        max_steps: Where an episode is cut. By default the env's time limit, or 10,000 if it has none.
        env_kwargs: As for `Agent`, like `wrappers`. The agent's own id keeps its own unless others are given.
        on_step: Sees the envs before each step.
    """
    own = agent if isinstance(agent, Agent) else None
    if own is None and (not callable(agent) or env is None):
        raise SpecError(
            f"evaluate takes an rlkit.Agent (of a DQN, its `agent`), or a function and an env, not {agent!r}"
        )
    episodes, reseed = require_count("episodes", episodes, least=1), seed not in ("auto", None)
    seed = 0 if seed == "auto" else resolve_seed(seed)
    if max_steps is not None:
        max_steps = require_count("max_steps", max_steps, least=1)
    envs = open_envs(
        choose_env(own.training.recipe if own else None, env, env_kwargs, wrappers),
        n_envs=n_envs,
        seed=seed,
        reseed=reseed,
        spaces=own.spaces if own else None,
        for_evaluation=True,
        render_mode=render_mode,
        statistics=own.training.statistics() if own else None,
    )
    with closing(envs):
        choose = _agents_choice(own, envs, seed, deterministic) if own else _functions_choice(agent, envs)

        def step(playing: set[int]) -> None:
            if on_step is not None:
                on_step(envs)
            choose(playing)
            envs.step()

        cap = max_steps or envs.time_limit or DEFAULT_MAX_STEPS
        played, capped = _play(envs, step, episodes, cap)
    if capped and max_steps is None:
        logging.getLogger("rlkit").warning(
            "%d of %d episodes of %s had not ended after %d steps and were capped there (max_steps).",
            *(capped, episodes, envs.name, cap),
        )
    _, returns, lengths = zip(*played, strict=True)
    return Evaluation(np.array(returns), np.array(lengths), capped)


def _agents_choice(agent: Agent, envs: Envs, seed: int, deterministic: bool) -> Callable[[set[int]], None]:
    agent.predictor.seed(derive_seed(seed, "evaluate"))

    def choose(_: set[int]) -> None:
        envs.action[:] = agent.predictor.actions(envs.obs, envs.mask, deterministic)

    return choose


def _functions_choice(policy: Any, envs: Envs) -> Callable[[set[int]], None]:
    takes_masks = False
    with suppress(ValueError):  # Some built-in functions have no signature.
        takes_masks = "action_masks" in inspect.signature(policy).parameters

    def choose(playing: set[int]) -> None:
        envs.action[:] = envs.mask.argmax(1)
        for env in sorted(playing):
            masks = {"action_masks": envs.mask[env].copy()} if takes_masks else {}
            action = policy(envs.observation(env), **masks)
            try:
                envs.action[env] = envs.spaces.actions.index(action)
            except Violation as violation:
                raise SpecError(f"a policy must return one action for one observation: {violation}") from None

    return choose


def _play(envs: Envs, step: Callable[[set[int]], None], episodes: int, cap: int) -> tuple[list[Episode], int]:
    """Each env's share of the episodes, and how many hit the cap."""
    owed = [(episodes + env) // envs.n_envs for env in reversed(range(envs.n_envs))]
    played: list[Episode] = []
    capped = 0
    while True:
        # Not every vector env can reset one member, so a capped env sits out until all are reset.
        playing = {env for env, count in enumerate(owed) if count}
        envs.last[:] = [count <= 1 for count in owed]
        while playing:
            step(playing)
            cut = [Episode(env, float(envs.returns[env]), cap) for env in playing if envs.lengths[env] >= cap]
            for episode in (*envs.finished, *cut):
                if episode.env in playing:
                    played.append(episode)
                    owed[episode.env] -= 1
                    envs.last[episode.env] = owed[episode.env] <= 1
                    if not owed[episode.env] or episode in cut:
                        playing.remove(episode.env)
            capped += len(cut)
            envs.finished.clear()
        if not any(owed):
            return played, capped
        envs.reset()
