"""`rlkit train`."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlkit.cli import loading, messages, options
from rlkit.cli.evaluate import EPISODES
from rlkit.cli.options import count_option
from rlkit.cli.run_envs import RunEnvs, TypedEnvs
from rlkit.core.errors import SpecError
from rlkit.core.wording import format_return

if TYPE_CHECKING:
    from rlkit.agent.agent import Agent
    from rlkit.runs.folder import RunFolder
    from rlkit.runs.plan import Plan
    from rlkit.runs.training import Outcome

log = logging.getLogger("rlkit")
DEFAULT_STEPS = 100_000
RUNS = Path("runs")
Run = tuple["RunFolder", "Agent", "Plan", "RunEnvs"]


def train(
    context: typer.Context,
    env: Annotated[
        str | None, typer.Argument(metavar="ENV", help="A Gymnasium id, or module:Env-v0 for your own.")
    ] = None,
    preset: options.Preset = None,
    file: options.SpecFile = None,
    settings: options.Settings = None,
    steps: Annotated[int | None, count_option(help=f"The run's total; {DEFAULT_STEPS:,} by default.")] = None,
    episodes: Annotated[int | None, count_option(help="The run's total, in place of --steps.")] = None,
    seed: Annotated[int | None, count_option(help="By default a fresh one.", least=0)] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder; by default a new one in runs/.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run that is in --out.")] = False,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Go on with a run, to its total or to a larger one.")
    ] = None,
    n_envs: Annotated[int | None, count_option(help="Copies of the env to step together.")] = None,
    env_arguments: options.EnvArguments = None,
    wrappers: options.Wrappers = None,
    env_workers: Annotated[
        int | None, count_option(help="Processes that step the copies of a slow env.", least=0)
    ] = None,
    eval_env: options.EvalEnv = None,
    eval_env_arguments: options.EvalEnvArguments = None,
    checkpoint_every: Annotated[
        int | None, count_option(help="Steps between checkpoints. By default they go by the clock.")
    ] = None,
    eval_every: Annotated[
        int | None, count_option(help="Steps between evaluations; the best agent is kept in best.rlkit.")
    ] = None,
    stop_at: Annotated[
        float | None,
        typer.Option(
            metavar="RETURN",
            help="Stop at this mean return: of an evaluation with --eval-every, or else of the latest 20 "
            "training episodes.",
        ),
    ] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Also write TensorBoard logs, in the run's tensorboard/.")
    ] = False,
    device: Annotated[str | None, options.DEVICE] = None,
    backend: Annotated[str | None, options.BACKEND] = None,
) -> None:
    """Train an agent in a run folder, or resume one."""
    if steps and episodes:
        raise SpecError("give --steps or --episodes, not both")
    if stop_at is not None and not math.isfinite(stop_at):
        raise SpecError(f"--stop-at must be a finite return, not {stop_at}")
    wishes = _given(
        checkpoint_every=checkpoint_every,
        eval_every=eval_every,
        stop_at=stop_at,
        tensorboard=tensorboard or None,
        env_workers=env_workers,
        device=device,
        backend=backend,
    )
    if steps or episodes:
        wishes.update(steps=steps, episodes=episodes)
    typed = TypedEnvs(env, env_arguments or [], wrappers, eval_env, eval_env_arguments or [])
    if resume is not None:
        fixed = _given(preset=preset, spec=file, set=settings or None, seed=seed, n_envs=n_envs, out=out)
        if names := [*fixed, *["overwrite"] * overwrite]:
            raise SpecError(
                f"--{names[0].replace('_', '-')} does not go with --resume: a run keeps its spec, seed, "
                "envs and folder"
            )
        opening = _resumed(resume, typed, wishes, messages.arguments(context))
    elif env is None:
        raise SpecError("name an env, as in `rlkit train CartPole-v1`, or a run, with --resume DIR")
    else:
        opening = _started(typed, (preset, file, settings), seed, n_envs, out, overwrite, wishes)

    with opening as (folder, agent, plan, envs):
        from rlkit.agent.progress import ProgressBar
        from rlkit.runs.training import remaining, train_run

        unfinished = remaining(plan, agent) > 0
        _announce(folder, agent, envs, unfinished)
        try:
            outcome = train_run(folder, agent, plan, envs.held_out, [ProgressBar()] * unfinished)
        except (KeyboardInterrupt, SystemExit):
            print(f"Not saved. Go on from the last checkpoint with:\n  {_resuming(folder, *envs.naming())}")
            raise
    _report(folder, agent, plan, envs, outcome)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@contextmanager
def _started(
    typed: TypedEnvs,
    spec_options: tuple[str | None, Path | None, list[str] | None],
    seed: int | None,
    n_envs: int | None,
    out: Path | None,
    overwrite: bool,
    wishes: dict[str, Any],
) -> Iterator[Run]:
    """A new run. Nothing is written until its agent has been built."""
    from rlkit.runs.errors import RunExistsError
    from rlkit.runs.folder import RunFolder
    from rlkit.runs.plan import Plan

    if out is not None:
        try:
            RunFolder(out).require_vacant(overwrite)
        except RunExistsError as error:
            resuming = _resuming(RunFolder(out), str(typed.env))
            error.add_note(f"Choose another --out, add --overwrite, or go on with it:\n  {resuming}")
            raise
    spec = options.build_spec(*spec_options)
    from rlkit.agent.agent import Agent

    placement = {name: wishes.get(name, "auto") for name in ("device", "backend")}
    envs, workers = typed.for_new_run(), wishes.get("env_workers")
    with closing(Agent(envs.own, spec, seed=seed, n_envs=n_envs, env_workers=workers, **placement)) as agent:
        envs.require_fit(agent)
        plan = Plan(seed=agent.seed, n_envs=agent.n_envs, **{"steps": DEFAULT_STEPS, **wishes, **envs.record})
        folder = RunFolder.fresh(RUNS, plan.env) if out is None else RunFolder(out)
        with folder.started(agent, plan, overwrite):
            yield folder, agent, plan, envs


@contextmanager
def _resumed(path: Path, typed: TypedEnvs, wishes: dict[str, Any], words: list[str]) -> Iterator[Run]:
    from rlkit.runs.folder import RunFolder

    folder = RunFolder(path)
    folder.read_plan()  # Before the lock, which would leave a file in a folder that is no run.
    with folder.locked():
        earlier = folder.read_plan()
        plan = earlier.replace(**wishes)
        from rlkit.agent.agent import Agent

        with closing(Agent.load(folder.checkpoint, device=plan.device, backend=plan.backend)) as agent:
            envs = typed.for_resume(agent, plan, lambda *more: messages.command("train", *words, *more))
            _require_not_past(earlier, plan, agent)
            envs.require_fit(agent)
            agent.training.open(envs.own, plan.env_workers)
            if not folder.spec.exists():
                folder.write_spec(agent)
            elif not folder.holds_spec(agent.spec):
                log.warning("%s has been edited, but a run keeps the spec that it began with.", folder.spec)
            yield folder, agent, plan.replace(**envs.record), envs


def _require_not_past(earlier: "Plan", plan: "Plan", agent: "Agent") -> None:
    from rlkit.runs.training import remaining

    if remaining(plan, agent) < 0 and (plan.steps, plan.episodes) != (earlier.steps, earlier.episodes):
        unit, count = ("steps", agent.num_timesteps) if plan.steps else ("episodes", agent.num_episodes)
        more = plan.steps or plan.episodes or 0
        raise SpecError(
            f"--{unit} is the run's total, and it already has {count:,}. For {more:,} more, give "
            f"--{unit} {count + more}"
        )


def _resuming(folder: "RunFolder", *naming: str) -> str:
    return messages.command("train", *naming, "--resume", folder.path)


def _announce(folder: "RunFolder", agent: "Agent", envs: RunEnvs, unfinished: bool) -> None:
    if not unfinished:
        line = f"{folder.path} is finished. To train it further, give a larger --steps or --episodes."
    elif agent.num_timesteps:
        line = f"Resuming {envs.own} in {folder.path} from step {agent.num_timesteps:,}"
    else:
        line = f"Training {envs.own} in {folder.path} (seed {agent.seed}, {agent.backend} on {agent.device})"
    print(line, file=sys.stderr)


def _report(folder: "RunFolder", agent: "Agent", plan: "Plan", envs: RunEnvs, outcome: "Outcome") -> None:
    from rlkit.agent.evaluation import evaluate

    if outcome.signal is not None:
        print(f"Saved at step {agent.num_timesteps:,}. Go on with:\n  {_resuming(folder, *envs.naming())}")
        raise typer.Exit(128 + outcome.signal)
    if outcome.stopped_early:
        print(f"Reached a mean return of {plan.stop_at:g} at step {agent.num_timesteps:,}")
    print(f"Saved {folder.checkpoint} and {folder.curve.name}", flush=True)
    if outcome.evaluator is not None and (best := outcome.evaluator.best) is not None:
        mean = format_return(outcome.evaluator.best_mean)
        print(f"Saved {folder.best}, which scored {mean} at step {best.num_timesteps:,}")
    if plan.eval_env:
        print(f"Scored on {envs.held_out}")
    print(messages.score(evaluate(agent, envs.held_out, EPISODES)))
    if notices := agent.stats.notices:
        print(*notices, sep="\n")
    else:
        print("Watch it with:", messages.command("play", folder.path, *loading.naming(envs.own)))
