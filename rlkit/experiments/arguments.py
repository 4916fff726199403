"""Checks of what `compare` and `tune` are given, before anything runs."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

from rlkit.agent.spec import AgentSpec, resolve_spec
from rlkit.core.arguments import require_count, resolve_seed
from rlkit.core.errors import EnvError, SpecError
from rlkit.envs.ids import find_spec
from rlkit.envs.recipe import Recipe, choose_env, find_named, is_env, with_code
from rlkit.experiments.run import Baseline, Task

MAX_RUNS = 100_000
MAX_NAME_LENGTH = 100


def named_specs(specs: Any) -> dict[str, AgentSpec | Baseline]:
    """A preset or a function goes by its name, a file by its stem (or path), and the rest by their place."""
    if not isinstance(specs, Mapping):
        given = [specs] if isinstance(specs, AgentSpec) else _as_list(specs)
        paths = [_name(spec, f"spec {place}") for place, spec in enumerate(given, 1)]
        stems = [Path(path).stem if path.endswith((".yaml", ".yml", ".json")) else path for path in paths]
        specs = _by_name("spec", stems if len(set(stems)) == len(stems) else paths, given)
    return {name: _contender(spec) for name, spec in _checked("spec", specs).items()}


def _contender(spec: Any) -> AgentSpec | Baseline:
    if isinstance(spec, str) and re.fullmatch(r"[\w.]+:\w+", spec):
        return find_named(spec, "baseline")
    return spec if callable(spec) else resolve_spec(spec)


def named_tasks(
    envs: Any, env_kwargs: Any, wrappers: Any, eval_env: Any, eval_env_kwargs: Any
) -> dict[str, Task]:
    """An id goes by itself, and a function by its name."""
    if not isinstance(envs, Mapping):
        given = _as_list(envs)
        envs = _by_name("env", [_name(env, f"env {place}") for place, env in enumerate(given, 1)], given)
    if len(envs) > 1 and eval_env is not None and not isinstance(eval_env, Mapping):
        raise SpecError("with several envs, eval_env must be a dict by their names. Or compare one at a time")
    tasks = {}
    for name, other in for_each_env("eval_env", eval_env, _checked("env", envs), required=False).items():
        own = _recipe(None, envs[name], env_kwargs, wrappers)
        tasks[name] = Task(
            own, _recipe(own, other, eval_env_kwargs, wrappers), bool(other or eval_env_kwargs)
        )
    return tasks


def _recipe(own: Recipe | None, env: Any, kwargs: Any, wrappers: Any) -> Recipe:
    """With no name left that only this process could look up."""
    if is_env(env) or not (isinstance(env, str) or callable(env) or (own and env is None)):
        raise EnvError(
            f"each run needs an env of its own: give an id or a function that makes one, not {env!r}"
        )
    return with_code(choose_env(own, find_spec(env).id if isinstance(env, str) else env, kwargs, wrappers))


def _name(given: Any, otherwise: str) -> str:
    name = (
        os.fspath(given) if isinstance(given, str | os.PathLike) else getattr(given, "__name__", "<lambda>")
    )
    return otherwise if name == "<lambda>" else name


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
