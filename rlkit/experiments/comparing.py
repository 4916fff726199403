"""`rlkit.compare`: specs x envs x seeds."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

from rlkit.agent.spec import AgentSpec, SpecLike
from rlkit.core.errors import ExperimentError
from rlkit.envs.recipe import Wrapper
from rlkit.experiments import arguments
from rlkit.experiments.findings import Findings
from rlkit.experiments.report import describe, write_files
from rlkit.experiments.run import Baseline, EnvLike, Probe, Procedure, Run, Task
from rlkit.experiments.runner import Runner


class Comparison(Findings):
    """What `rlkit.compare` returns. Printing it gives the report."""

    def __repr__(self) -> str:
        return describe(self).as_text()

    def _repr_markdown_(self) -> str:
        return describe(self).as_markdown()


def compare(
    specs: Mapping[str, SpecLike | Baseline] | Iterable[SpecLike | Baseline] | SpecLike,
    envs: Mapping[str, EnvLike] | Iterable[EnvLike] | EnvLike,
    *,
    steps: int | Mapping[str, int],
    seeds: int | Iterable[int] = 10,
    out: str | os.PathLike[str] = "runs/compare",
    reuse: bool | None = None,
    threshold: float | Mapping[str, float] | None = None,
    points: int = 20,
    episodes: int = 10,
    max_steps: int | None = None,
    probe: Probe | None = None,
    n_envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Iterable[Wrapper] | None = None,
    eval_env: Mapping[str, EnvLike] | EnvLike | None = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    device: str = "cpu",
    backend: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
    progress_bar: bool = True,
) -> Comparison:
    """Train every spec on every env with every seed, and write the tables and curves to `out`.

    A run that fails is listed in `failures`.

    Args:
        specs: Presets, files or specs; or a dict of them by the names to show. A function from an observation
            to an action, or its name as `module:name`, is a baseline.
        envs: Ids or functions that make an env; or a dict of them by name.
        steps: The length of each run; or a dict of lengths by the envs' names.
        seeds: A count, or the seeds themselves.
        reuse: Whether to take the runs that `out` holds, which is right only if no code or data behind them
            has changed. By default, only to finish the same command after it was cut short.
        threshold: The return to time each run to; or a dict by env. By default the env's `reward_threshold`.
        points: How many times each run is evaluated. The last evaluation is its score.
        episodes: Greedy episodes in each evaluation.
        max_steps: Where such an episode is cut. By default the env's time limit, or 10,000.
        probe: A function from the agent to a dict of further measures, called at each point.
        n_envs: Copies of the env that each run steps together.
        env_kwargs: Arguments for every env, as for `Agent`; like `wrappers`.
        eval_env: An id or a function on which runs are scored, in the same wrappers; or a dict by env.
        eval_env_kwargs: Its arguments. With no `eval_env`, they change those of the env itself.
        device: `cpu` or `cuda`.
        workers: Processes, each with one thread. By default one for each CPU, or as many as memory holds.
            0 runs in this process.
        ray: The address of a running Ray cluster, in place of `workers`.
    """
    named_specs = arguments.named_specs(specs)
    named_envs = arguments.named_tasks(envs, env_kwargs, wrappers, eval_env, eval_env_kwargs)
    chosen = arguments.seed_list(seeds, len(named_specs) * len(named_envs))
    procedures = {
        env: Procedure(length, points, episodes, max_steps, n_envs, device, backend, probe)
        for env, length in arguments.for_each_env("steps", steps, named_envs, required=True).items()
    }
    thresholds = {
        env: arguments.require_threshold(value)
        for env, value in arguments.for_each_env("threshold", threshold, named_envs, required=False).items()
    }
    with Runner(out, reuse, workers, ray, progress_bar) as runner:
        return run_comparison(runner, named_specs, named_envs, chosen, procedures, thresholds)


def run_comparison(
    runner: Runner,
    specs: Mapping[str, AgentSpec | Baseline],
    envs: Mapping[str, Task],
    seeds: list[int],
    procedures: Mapping[str, Procedure],
    thresholds: Mapping[str, float | None],
) -> Comparison:
    # Seed by seed, so that a spec that cannot run shows at once.
    runs = {
        (env, spec, seed): Run(specs[spec], envs[env], seed, procedures[env], names=(env, spec))
        for seed in seeds
        for env in envs
        for spec in specs
    }
    ended = dict(zip(runs, runner.results(list(runs.values()), "Comparing"), strict=True))
    results = {(env, spec, seed): ended[env, spec, seed] for env in envs for spec in specs for seed in seeds}
    registered = {env: result.reward_threshold for (env, *_), result in results.items() if not result.error}
    comparison = Comparison(
        specs=list(specs),
        marks={env: procedure.marks for env, procedure in procedures.items()},
        seeds=seeds,
        results=results,
        thresholds={
            env: registered.get(env) if thresholds.get(env) is None else thresholds[env] for env in envs
        },
        folder=runner.folder,
        baselines=[name for name, spec in specs.items() if not isinstance(spec, AgentSpec)],
        held_out={env: str(task.eval_env) for env, task in envs.items() if task.is_held_out},
    )
    failures = comparison.failures
    if len(failures) == len(results):
        raise ExperimentError(
            f"every run failed. The first, {failures[0].spec} on {failures[0].env}: {failures[0].error}\n"
            f"The files in {runner.folder / 'runs'} hold the tracebacks."
        )
    write_files(comparison)
    if failures:
        logging.getLogger("rlkit").warning(
            "%d of %d runs failed; %s lists them.", len(failures), len(results), runner.folder / "runs.csv"
        )
    return comparison
