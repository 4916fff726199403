"""The built-in callbacks."""

import logging
import math
import os
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback, EpisodeRecord
from rlkit.agent.evaluation import Evaluation, Seed, evaluate
from rlkit.agent.spec import AgentSpec
from rlkit.checkpoint.contents import read_checkpoint
from rlkit.core.arguments import require_count, require_number, require_path
from rlkit.core.errors import CheckpointError, SpecError
from rlkit.envs.recipe import choose_env


def _file_to_write(path: Any) -> str:
    """Checked now, because the first save may come only after hours."""
    name = require_path("path", path)
    if os.path.isdir(name) or not os.path.basename(name):
        raise SpecError(f"path must name a file, such as {os.path.join(name, 'agent.rlkit')!r}, not a folder")
    folder = next(parent for parent in Path(name).absolute().parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SpecError(f"path is {name!r}, but {folder} is not a folder that can be written. Choose another")
    return name


class Checkpoint(Callback):
    """Saves to `path` every `every` steps, and when `learn` ends without an error.

    With `{step}` in the path, each save has its own file.
    """

    def __init__(self, path: str | os.PathLike[str], every: int = 50_000) -> None:
        self._path, self.every = _file_to_write(path), every

    def on_step(self, agent: Agent) -> None:
        agent.save(self._path.replace("{step}", str(agent.num_timesteps)))

    def on_end(self, agent: Agent, failed: bool) -> None:
        if not failed:
            self.on_step(agent)


class EvalCallback(Callback):
    """Evaluates the greedy agent every `every` steps, and keeps the best.

    Args:
        env: By default a new one from the agent's id or function, for each evaluation.
        seed: As for `evaluate`. So new envs play the same episodes each time, and an env object plays on.
        path: Where the best agent's weights are saved.
        stop_at: A mean return at which training stops.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        every: int = 10_000,
        episodes: int = 10,
        seed: Seed = "auto",
        path: str | os.PathLike[str] | None = None,
        stop_at: float | None = None,
    ) -> None:
        self.every, self._episodes = every, require_count("episodes", episodes, least=1)
        self._given_env, self._seed, self._stop_at = env, seed, stop_at
        self._path = None if path is None else _file_to_write(path)
        if stop_at is not None:
            require_number("stop_at", stop_at)
        self.history: list[tuple[int, Evaluation]] = []
        """Each evaluation, with the step at which it was made."""
        self.best: Agent | None = None
        self.best_mean = -math.inf

    def on_start(self, agent: Agent) -> None:
        self._env = choose_env(agent.training.recipe, self._given_env)
        if agent.trains_on(self._env):
            raise SpecError("EvalCallback was given the very env that the agent trains on. Give it another")
        # A resumed run must not replace a better agent from before the break.
        if self.best is None and agent.num_timesteps and self._path and _is_from(agent, self._path):
            self.best = Agent.load(self._path, device=agent.device, encoder=agent.encoder)
            self.best_mean = self._evaluate(self.best).mean

    def _evaluate(self, agent: Agent) -> Evaluation:
        return evaluate(agent, self._env, self._episodes, seed=self._seed)

    def on_step(self, agent: Agent) -> bool:
        result = self._evaluate(agent)
        self.history.append((agent.num_timesteps, result))
        agent.training.evaluations.append(self.history[-1])
        if result.mean > self.best_mean:
            self.best, self.best_mean = agent.snapshot(), result.mean
            if self._path is not None:
                agent.save(self._path, weights_only=True)
        return self._stop_at is None or result.mean < self._stop_at


def _is_from(agent: Agent, path: str) -> bool:
    """Whether this agent's run left the file, and not an earlier experiment."""
    if not os.path.exists(path):
        return False
    try:
        saved, own = read_checkpoint(path), agent.contents(weights_only=True)
    except CheckpointError as error:
        logging.getLogger("rlkit").warning("%s. The next evaluation replaces it.", error)
        return False
    try:
        spec = AgentSpec.model_validate(saved.spec).model_dump(mode="json")  # With any newer defaults.
    except ValueError:
        return False
    return (saved.seed, spec, saved.spaces) == (own.seed, own.spec, own.spaces)


class StopAtReturn(Callback):
    """Stops when the mean return of the latest `window` training episodes reaches `target`."""

    def __init__(self, target: float, window: int = 20) -> None:
        self._target = require_number("target", target)
        self._returns: deque[float] = deque(maxlen=require_count("window", window, least=1))

    def on_start(self, agent: Agent) -> None:
        if not self._returns:  # A resumed run stops where an unbroken one would.
            self._returns.extend(agent.recent_returns)

    def on_episode(self, agent: Agent, episode: EpisodeRecord) -> bool:
        self._returns.append(episode.total_reward)
        return len(self._returns) != self._returns.maxlen or fmean(self._returns) < self._target
