"""`rlkit eval`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from rlkit.cli import loading, messages, options

EPISODES = 20


def evaluate(
    context: typer.Context,
    source: loading.Source,
    env: loading.Env = None,
    env_arguments: options.EnvArguments = None,
    wrappers: options.Wrappers = None,
    episodes: Annotated[int, options.count_option(help="How many to play.")] = EPISODES,
    seed: Annotated[int, options.count_option(help="Seeds the env.", least=0)] = 0,
    max_steps: options.MaxSteps = None,
    explore: Annotated[bool, typer.Option("--explore", help="Act as in training, not greedily.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")] = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Score a saved agent on fresh episodes."""
    with redirect_stdout(sys.stderr):  # Envs print.
        agent, recipe = loading.load_with_env(
            context, source, (device, backend), env, env_arguments, wrappers
        )
        from rlkit.agent import evaluation

        result = evaluation.evaluate(
            agent, recipe, episodes, seed=seed, deterministic=not explore, max_steps=max_steps
        )
    if not as_json:
        print(f"{recipe}, after {agent.num_timesteps:,} steps of training")
        print(messages.score(result, not explore))
        return
    report = {
        "mean": result.mean,
        "std": result.std,
        "min": float(result.returns.min()),
        "max": float(result.returns.max()),
        "episodes": episodes,
        "capped": result.capped,
        "env": recipe.env,
        "seed": seed,
        "deterministic": not explore,
        "trained_steps": agent.num_timesteps,
        "returns": result.returns.tolist(),
        "lengths": result.lengths.tolist(),
    }
    print(json.dumps(report))
