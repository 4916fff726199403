"""Checks of what `compare` and `tune` are given, before anything runs."""

import math
import os
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

from rlkit.agent.spec import AgentSpec, resolve_spec
from rlkit.core.arguments import require_count, resolve_seed
from rlkit.core.errors import EnvError, SpecError
from rlkit.envs.ids import find_spec
from rlkit.experiments.run import EnvRecipe

MAX_RUNS = 100_000
MAX_NAME_LENGTH = 100


def named_specs(specs: Any) -> dict[str, AgentSpec]:
    """A preset goes by its name, a file by its stem (or its path, if stems clash), an object by its place."""
    if not isinstance(specs, Mapping):
        given = [specs] if isinstance(specs, AgentSpec) else _as_list(specs)
        paths = [
            os.fspath(spec) if isinstance(spec, str | os.PathLike) else f"spec {place}"
            for place, spec in enumerate(given, 1)
        ]
        stems = [Path(path).stem if path.endswith((".yaml", ".yml", ".json")) else path for path in paths]
        specs = _by_name("spec", stems if len(set(stems)) == len(stems) else paths, given)
    return {name: resolve_spec(spec) for name, spec in _checked("spec", specs).items()}


def named_envs(envs: Any) -> dict[str, EnvRecipe]:
    """An id goes by itself, and a function by its name."""
    if not isinstance(envs, Mapping):
        given = _as_list(envs)
        names = [env if isinstance(env, str) else getattr(env, "__name__", "<lambda>") for env in given]
        names = [f"env {place}" if name == "<lambda>" else name for place, name in enumerate(names, 1)]
        envs = _by_name("env", names, given)
    return {name: _recipe(env) for name, env in _checked("env", envs).items()}


def _recipe(env: Any) -> EnvRecipe:
    if isinstance(env, str):
        return find_spec(env).id
    if not callable(env):
        raise EnvError(
            f"each run needs an env of its own: give an id or a function that makes one, not {env!r}"
        )
    return env


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _by_name(noun: str, names: list[str], values: list[Any]) -> dict[str, Any]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SpecError(f"the {noun} {repeated[0]!r} is given twice. Leave one out, or name each in a dict")
    return dict(zip(names, values, strict=True))


def _checked(noun: str, named: Mapping[Any, Any]) -> Mapping[str, Any]:
    if not named:
        raise SpecError(f"give at least one {noun}")
    for name in named:
        if not (isinstance(name, str) and name.strip() and name.isprintable()) or len(name) > MAX_NAME_LENGTH:
            raise SpecError(
                f"the name of each {noun} must be one line of 1 to {MAX_NAME_LENGTH} characters, "
                f"not {str(name)[:120]!r}"
            )
    return named


def seed_list(seeds: Any, runs_for_each: int) -> list[int]:
    """A count stands for the seeds from 0. They are sorted, so that their order cannot change an interval."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        seeds = range(require_count("seeds", seeds, least=1))
    chosen = list(islice(seeds, MAX_RUNS + 1))
    require_few_runs(len(chosen) * runs_for_each)
    chosen = sorted(resolve_seed(require_count("each seed", seed)) for seed in chosen)
    if not chosen or len(set(chosen)) < len(chosen):
        raise SpecError(f"seeds must be a count, or one or more different seeds, not {chosen[:20]}")
    return chosen


def require_few_runs(count: int) -> None:
    if count > MAX_RUNS:
        raise SpecError(f"that is more than the limit of {MAX_RUNS:,} runs. Ask for fewer seeds or trials")


def for_each_env(name: str, value: Any, envs: Iterable[str], required: bool) -> dict[str, Any]:
    """One value for all envs, or a dict by their names."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(envs, value)
    if set(value) - set(envs) or (required and set(envs) - set(value)):
        raise SpecError(f"{name} is given for {list(value)}, but the envs are {list(envs)}")
    return {env: value.get(env) for env in envs}


def require_threshold(value: Any) -> float | None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value)
    ):
        raise SpecError(f"threshold must be a finite number, not {value!r}")
    return None if value is None else float(value)
