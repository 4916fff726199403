"""One run of an experiment: what it is, how it is carried out, and what it gives."""

import logging
import math
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback
from rlkit.agent.evaluation import evaluate
from rlkit.agent.spec import AgentSpec
from rlkit.checkpoint.contents import versions_for
from rlkit.core.arguments import require_count
from rlkit.core.errors import DivergenceError, RlkitError, SpecError
from rlkit.core.random import derive_seed
from rlkit.engine import choose_backend, parse_device
from rlkit.envs import Recipe, ids

EnvLike = str | Callable[..., Any]
Baseline = Callable[..., Any]
"""A function from an observation to an action."""
Probe = Callable[[Agent], Mapping[str, float]]
MAX_POINTS = 1_000


@dataclass(frozen=True)
class Procedure:
    """How long a run trains, and how it is measured. `rlkit.compare` describes the fields."""

    steps: int
    points: int
    episodes: int
    max_steps: int | None
    n_envs: int | None
    device: str
    backend: str
    probe: Probe | None = None

    def __post_init__(self) -> None:
        optional = [name for name in ("max_steps", "n_envs") if getattr(self, name) is not None]
        for name in ("steps", "points", "episodes", *optional):
            object.__setattr__(self, name, require_count(name, getattr(self, name), least=1))
        if self.points > MAX_POINTS:
            raise SpecError(f"points must be at most {MAX_POINTS:,}, not {self.points:,}")
        if self.device not in ("cpu", "cuda"):
            raise SpecError(f"device must be 'cpu' or 'cuda' in an experiment, not {self.device!r}")
        if self.device == "cpu":  # A GPU may be on a cluster's nodes alone.
            choose_backend(self.backend, parse_device(self.device))
        if self.probe is not None and not callable(self.probe):
            raise SpecError(f"probe must be a function of the agent, not {self.probe!r}")

    @property
    def marks(self) -> list[int]:
        """The steps at which the agent is evaluated."""
        every = math.ceil(self.steps / self.points)
        return [*range(every, self.steps, every), self.steps]


@dataclass(frozen=True)
class Task:
    """The env that a run trains on, and the one that it is scored on."""

    env: Recipe
    eval_env: Recipe
    is_held_out: bool = False


@dataclass(frozen=True)
class Run:
    spec: AgentSpec | Baseline
    task: Task
    seed: int
    procedure: Procedure
    floors: tuple[float | None, ...] = ()
    """The run is pruned at mark i if its best return so far is below `floors[i]`."""
    names: tuple[str, ...] = ()
    """Those of its env and its spec in a comparison, which tell two functions of one name apart."""

    @property
    def versions(self) -> dict[str, str]:
        """Of rlkit and of the spec's plugins, as installed here."""
        return versions_for(self.spec if isinstance(self.spec, AgentSpec) else AgentSpec())


class Result(BaseModel):
    """What a run gave. Each list has one entry for each mark that it reached."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    returns: list[float] = []
    """The greedy agent's mean return."""
    seconds: list[float] = []
    """Training time so far, without compiling and evaluating."""
    probes: list[dict[str, float]] = []
    reward_threshold: float | None = None
    """The return at which the env calls itself solved."""
    pruned: bool = False
    diverged: bool = False
    error: str | None = None
    traceback: str | None = None
    notices: list[str] = []
    files: list[str] = Field(default=[], exclude=True)
    """Those that its worker had imported."""

    @property
    def is_final(self) -> bool:
        """Whether running again would only give the same. Other errors may be the machine's."""
        return self.error is None or self.diverged

    @classmethod
    def of_error(cls, error: BaseException) -> "Result":
        return cls(
            error=str(error) if isinstance(error, RlkitError) else f"{type(error).__name__}: {error}",
            traceback="".join(traceback.format_exception(error)),
            diverged=isinstance(error, DivergenceError),
        )


class _Measurer(Callback):
    def __init__(self, run: Run) -> None:
        self._run, self._marks = run, run.procedure.marks
        self.every = self._marks[0]
        self.returns: list[float] = []
        self.seconds: list[float] = []
        self.probes: list[dict[str, float]] = []
        self.pruned = False
        self._trained, self._resumed = 0.0, time.perf_counter()

    def on_step(self, agent: Agent) -> bool:
        run, procedure = self._run, self._run.procedure
        self._trained += time.perf_counter() - self._resumed
        # One step of many envs can pass several marks.
        for mark in self._marks[len(self.returns) :]:
            if mark > agent.num_timesteps or self.pruned:
                break
            floor = run.floors[len(self.returns)] if run.floors else None
            self.returns.append(_score(agent, run, mark))
            self.seconds.append(self._trained)
            probed = procedure.probe(agent) if procedure.probe else {}
            self.probes.append({str(name): float(value) for name, value in probed.items()})
            self.pruned = floor is not None and max(self.returns) < floor
        self._resumed = time.perf_counter()
        return not self.pruned


def carry_out(run: Run) -> Result:
    """Train and measure. Whatever goes wrong is in the result."""
    with _collecting_notices() as notices:
        try:
            result = _train(run)
        except (Exception, SystemExit) as error:
            result = Result.of_error(error)
    return result.model_copy(update={"notices": list(dict.fromkeys(notices))})


def _score(policy: Agent | Baseline, run: Run, mark: int) -> float:
    how, seed = run.procedure, derive_seed(run.seed, f"experiment/{mark}") % 2**31
    return evaluate(policy, run.task.eval_env, how.episodes, seed=seed, max_steps=how.max_steps).mean


def _threshold(recipe: Recipe) -> float | None:
    """The return at which the env calls itself solved."""
    if isinstance(recipe.env, str):
        return ids.find_spec(recipe.env).reward_threshold
    with closing(recipe.make()) as env:
        return getattr(getattr(env.unwrapped, "spec", None), "reward_threshold", None)


def _train(run: Run) -> Result:
    how, env, eval_env = run.procedure, run.task.env, run.task.eval_env
    if not isinstance(run.spec, AgentSpec):
        # It does not learn, so one score, on the episodes of the agents' last, stands for its whole curve.
        score, count = _score(run.spec, run, how.steps), len(how.marks)
        return Result(
            returns=[score] * count,
            seconds=[0] * count,
            probes=[{}] * count,
            reward_threshold=_threshold(eval_env),
        )
    agent = Agent(env, run.spec, seed=run.seed, n_envs=how.n_envs, device=how.device, backend=how.backend)
    with closing(agent):
        agent.learn(0)  # Compiles, before the clock starts.
        measurer = _Measurer(run)
        agent.learn(how.steps, callback=measurer)
        measurer.on_step(agent)
    return Result(
        returns=measurer.returns,
        seconds=measurer.seconds,
        probes=measurer.probes,
        pruned=measurer.pruned,
        reward_threshold=_threshold(eval_env),
    )


@contextmanager
def _collecting_notices() -> Iterator[list[str]]:
    """Hold rlkit's notices back, so that a hundred runs do not print the same one a hundred times."""
    notices: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        notices.append(record.getMessage())
        return False

    log = logging.getLogger("rlkit")
    log.addFilter(collect)
    try:
        yield notices
    finally:
        log.removeFilter(collect)
