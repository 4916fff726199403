"""`rlkit compare`, and the options that `rlkit tune` shares with it."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rlkit.cli import options
from rlkit.cli.options import count_option

Steps = Annotated[int, count_option(help="Environment steps in each run.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where results go.")]
Reuse = Annotated[
    bool | None,
    typer.Option(
        "--reuse/--no-reuse",
        help="Take the runs that --out holds. By default, only to finish this command if it was cut short.",
    ),
]
Points = Annotated[int, count_option(help="Evaluations in each run. The last is its score.")]
Episodes = Annotated[int, count_option(help="Greedy episodes in each evaluation.")]
MaxSteps = Annotated[int | None, count_option(help="Cut an evaluation episode here.")]
Copies = Annotated[int | None, count_option(help="Copies of the env that each run steps together.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="cpu or cuda.")]
Workers = Annotated[
    int | None,
    count_option(help="Processes; by default one for each CPU, if they fit. 0 runs in this one.", least=0),
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A running Ray cluster: HOST:PORT, ray://HOST:PORT or auto."),
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]


def shared_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `rlkit.compare` and `rlkit.tune` both take, from a command's own."""
    same = "steps out reuse points episodes max_steps n_envs wrappers eval_env device backend workers ray"
    return {name: given[name] for name in same.split()} | {
        "env_kwargs": options.parse_arguments(given["env_arguments"]),
        "eval_env_kwargs": options.parse_arguments(given["eval_env_arguments"], "--eval-env-arg"),
        "progress_bar": not given["quiet"],
    }


def compare(
    specs: Annotated[
        list[str],
        typer.Argument(
            metavar="PRESET_OR_FILE...", help="The specs to compare, and baselines as module:function."
        ),
    ],
    envs: Annotated[list[str], typer.Option("--env", metavar="ID", help="An env. Repeatable.")],
    steps: Steps,
    seeds: Annotated[int, count_option(help="Runs of each spec on each env.")] = 10,
    first_seed: Annotated[int, count_option(help="The seeds count up from this one.", least=0)] = 0,
    settings: options.Settings = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="RETURN", help="Time each run to this; by default the env's own.")
    ] = None,
    out: Out = Path("runs/compare"),
    reuse: Reuse = None,
    points: Points = 20,
    episodes: Episodes = 10,
    max_steps: MaxSteps = None,
    n_envs: Copies = None,
    env_arguments: options.EnvArguments = None,
    wrappers: options.Wrappers = None,
    eval_env: options.EvalEnv = None,
    eval_env_arguments: options.EvalEnvArguments = None,
    device: Device = "cpu",
    backend: options.Backend = "auto",
    workers: Workers = None,
    ray: Ray = None,
    quiet: Quiet = False,
) -> None:
    """Train specs on envs over many seeds, and say which is better. Exits with 1 if a run fails."""
    arguments, changes = shared_arguments(locals()), options.parse_settings(settings)
    from rlkit.experiments import comparing
    from rlkit.experiments.arguments import named_specs

    given = named_specs(specs)
    named = {name: spec if callable(spec) else spec.replace(**changes) for name, spec in given.items()}
    chosen = range(first_seed, first_seed + seeds)
    comparison = comparing.compare(named, envs, seeds=chosen, threshold=threshold, **arguments)
    print(f"{comparison}\n\nThe report, the tables and the curves are in {out}")
    if comparison.failures:
        raise typer.Exit(1)
