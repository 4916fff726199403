"""`rlkit tune`."""

from pathlib import Path
from typing import Annotated

import typer

from rlkit.cli import compare as shared
from rlkit.cli import options
from rlkit.cli.options import count_option


def tune(
    env: Annotated[str, typer.Argument(metavar="ENV", help="An env's id.")],
    steps: shared.Steps,
    space: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Choices or a range for each field, in YAML or JSON.")
    ] = None,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=VALUES",
            help="One field of the space: 'n_steps=[1, 3]' or 'gamma={low: 0.9, high: 1}'. Repeatable.",
        ),
    ] = None,
    preset: options.Preset = None,
    file: options.SpecFile = None,
    settings: options.Settings = None,
    trials: Annotated[int, count_option(help="In all, counting any that --reuse takes.")] = 40,
    seeds: Annotated[int, count_option(help="Runs for each trial.")] = 3,
    fresh_seeds: Annotated[int, count_option(help="Runs that score the best spec again.")] = 10,
    seed: Annotated[int, count_option(help="Fixes the study.", least=0)] = 0,
    batch: Annotated[int, count_option(help="Trials that run at once.")] = 4,
    prune: Annotated[bool, typer.Option(help="Stop trials that fall behind the median.")] = True,
    out: shared.Out = Path("runs/tune"),
    reuse: shared.Reuse = None,
    points: shared.Points = 10,
    episodes: shared.Episodes = 10,
    max_steps: shared.MaxSteps = None,
    n_envs: shared.Copies = None,
    env_arguments: options.EnvArguments = None,
    wrappers: options.Wrappers = None,
    eval_env: options.EvalEnv = None,
    eval_env_arguments: options.EvalEnvArguments = None,
    device: shared.Device = "cpu",
    backend: options.Backend = "auto",
    workers: shared.Workers = None,
    ray: shared.Ray = None,
    quiet: shared.Quiet = False,
) -> None:
    """Search for a better spec, write it, and score it again on fresh seeds."""
    if space is None and not search:
        raise typer.BadParameter("say what to vary, with --space FILE or --search 'n_steps=[1, 3, 5]'")
    arguments = shared.shared_arguments(locals())
    from rlkit.experiments import tuning
    from rlkit.specs.files import read_document

    result = tuning.tune(
        options.build_spec(preset, file, settings),
        env,
        {**(read_document(space).data if space else {}), **options.parse_settings(search, "--search")},
        trials=trials,
        seeds=seeds,
        fresh_seeds=fresh_seeds,
        seed=seed,
        batch=batch,
        prune=prune,
        **arguments,
    )
    print(f"{result}\n\nThe best spec is {out / 'best.yaml'}; the trials and the report are beside it.")
    if result.check.failures:
        raise typer.Exit(1)
