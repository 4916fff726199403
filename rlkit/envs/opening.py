"""Chooses the driver for whatever a user gives as an env."""

from contextlib import ExitStack
from functools import partial
from numbers import Integral
from reprlib import repr as brief
from typing import Any
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rlkit.core.errors import EnvError
from rlkit.envs import ids
from rlkit.envs.drivers.atari import AtariApi
from rlkit.envs.drivers.driver import Driver, Purpose
from rlkit.envs.drivers.listed import ListDriver
from rlkit.envs.drivers.vector import VectorDriver
from rlkit.envs.drivers.vector_apis import GymnasiumApi, VecEnvApi
from rlkit.envs.drivers.workers import MAX_WORKERS, WorkerDriver
from rlkit.envs.envs import Envs
from rlkit.envs.newness import noting_new_objects
from rlkit.envs.recipe import Recipe, choose_env, explaining_arguments, is_vec_env
from rlkit.envs.record import StepRecord
from rlkit.envs.resuming.statistics import Statistics, give_statistics
from rlkit.envs.resuming.vector import SEED_RANGE
from rlkit.envs.spaces.spaces import Spaces

MAX_ENVS = 65_536
_seeded: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""The envs that rlkit has given a seed, by identity."""
_in_training: WeakValueDictionary[int, Envs] = WeakValueDictionary()


def open_envs(
    env: Any,
    *,
    n_envs: int | None = None,
    seed: int,
    reseed: bool = True,
    workers: int | None = None,
    spaces: Spaces | None = None,
    bounded: bool = False,
    record: StepRecord | None = None,
    for_evaluation: bool = False,
    obey_masks: bool = True,
    cast: bool = False,
    render_mode: str | None = None,
    statistics: Statistics | None = None,
) -> Envs:
    """Opens an id, an env, a vector env or a function that makes either, and resets env i with `seed + i`.

    Args:
        n_envs: By default one, one for each worker, or a vector env's own count.
        reseed: If false, an env that has had a seed from rlkit before gets none.
        workers: Processes that step the envs of an id or a function.
        spaces: An agent's, which the env must fit. Without them, `bounded` is that of new ones.
        record: The one to write into, if a trainer already reads it.
        for_evaluation: Keep nothing for resuming.
        obey_masks: If false, only a mask within the observation counts.
        cast: Broadcast observations to their space's shape and cast them to its dtype, before any guard.
        render_mode: For an id. Anything else keeps the mode that it was made with.
        statistics: For the normalising wrappers of envs that are made here.
    """
    env = choose_env(None, env)
    n_envs, workers = require_size("n_envs", n_envs), require_size("env_workers", workers, 0, MAX_WORKERS)
    with ExitStack() as on_failure:
        if isinstance(env, Recipe):
            with noting_new_objects() as made:
                driver = _from_recipe(env, n_envs or workers or 1, workers, render_mode)
        elif workers:
            raise EnvError(f"workers make their own envs, so they need an id or a function, not {brief(env)}")
        else:
            driver = _from_object(env)
        facts, core = driver.facts, innermost(driver.source)
        is_new = _seeded.get(id(core)) is not core
        if owned := isinstance(env, Recipe) and id(core) in made:  # A function may hand out the user's own.
            on_failure.callback(driver.close)
        name = env.env if isinstance(env, Recipe) and isinstance(env.env, str) else facts.layers[-1]
        if n_envs not in (None, facts.n_envs):
            raise EnvError(
                f"n_envs is {n_envs}, but the given {name} holds {facts.n_envs}. Leave n_envs out, or pass "
                "an id or a function that makes one env."
            )
        own = Spaces(
            facts.observation_space, facts.action_space, stack_axis=facts.stack_axis, bounded=bounded
        )
        if spaces is not None:
            spaces.require_same(own)
            if not for_evaluation:
                _require_same_stacking(spaces, own, name)
        if for_evaluation and id(core) in _in_training:
            _in_training[id(core)].disturb()
        if statistics and owned and isinstance(driver, ListDriver | VectorDriver):
            for layers in driver.layers():
                if (missing := give_statistics(layers, statistics)) and for_evaluation:
                    raise EnvError(
                        f"the agent learned from observations that {missing} had scaled, but {name} has no "
                        "such wrapper in this process. Add it, or pass an env object that scales them alike"
                    )
        record = record or StepRecord(spaces or own, facts.n_envs, cast)
        driver.attach(record, Purpose(not for_evaluation, obey_masks))
        envs = Envs(driver, record, name, owned, int(seed) % SEED_RANGE if reseed or is_new else None)
        _seeded[id(core)] = core
        if not for_evaluation:
            _in_training[id(core)] = envs
        elif spaces and spaces.layout.masked and not envs.gives_masks:
            raise EnvError(
                f"the agent learned with action masks, and knows nothing of illegal actions, but {name} "
                "gives none. Use an env that does"
            )
        on_failure.pop_all()
    return envs


def require_size(name: str, value: Any, least: int = 1, most: int = MAX_ENVS) -> int | None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most
    ):
        raise EnvError(f"{name} is {brief(value)}, but must be a whole number from {least} to {most:,}.")
    return None if value is None else int(value)


def innermost(env: Any) -> Any:
    """What stays the same object when an env is wrapped, or made the first of a vector env."""
    while (inner := getattr(env, "unwrapped", env)) is not env or (inner := _first_member(env)) is not None:
        env = inner
    return env


def _first_member(env: Any) -> Any:
    is_vector = isinstance(env, VectorEnv) or is_vec_env(env)
    return env.envs[0] if is_vector and isinstance(vars(env).get("envs"), list) else None


def _from_recipe(recipe: Recipe, n_envs: int, workers: int | None, render_mode: str | None) -> Driver:
    if isinstance(recipe.env, str) and ids.is_atari(spec := ids.find_spec(recipe.env)):
        if recipe.wrappers or workers:
            raise EnvError(
                f"{recipe.env} runs on ALE's own vector env, which has its own threads and takes no "
                "wrappers. Leave them out, or pass a function that makes the game as you want it."
            )
        with explaining_arguments(recipe):
            return VectorDriver(AtariApi(spec, n_envs, render_mode, dict(recipe.kwargs)))
    if not workers:
        return _made_here(recipe, n_envs, render_mode)
    if workers > n_envs:
        raise EnvError(f"{workers} workers need at least as many envs, but n_envs is {n_envs}.")
    registered = [ids.find_spec(recipe.env)] if isinstance(recipe.env, str) else []
    return WorkerDriver(partial(_made_in_worker, recipe, registered), n_envs, workers)


def _made_in_worker(recipe: Recipe, registered: list[EnvSpec], n_envs: int) -> Driver:
    """A worker that is not forked lacks what the user's script has registered."""
    gymnasium.registry.update({spec.id: spec for spec in registered})
    return _made_here(recipe, n_envs)


def _made_here(recipe: Recipe, n_envs: int, render_mode: str | None = None) -> Driver:
    first = recipe.make(render_mode)
    if not isinstance(first, gymnasium.Env):
        return _from_object(first)
    members = [first, *(recipe.make() for _ in range(n_envs - 1))]
    if len({id(env.unwrapped) for env in members}) < n_envs:
        raise EnvError(
            f"{brief(recipe.env)} returned the same env twice. Have it make a new one at each call."
        )
    return _listed(members, first)


def _listed(members: list[gymnasium.Env], source: Any) -> Driver:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(members[0], name, None), gymnasium.Space):
            raise EnvError(
                f"{members[0]} has no {name}. Set it to one of gymnasium.spaces in the constructor."
            )
    return ListDriver(members, source)


def _from_object(env: Any) -> Driver:
    if isinstance(env, gymnasium.Env):
        return _listed([env], env)
    # These two only loop over their envs. Our own loop is faster, and sees each final state before its reset.
    if type(env) is SyncVectorEnv or (type(env).__name__ == "DummyVecEnv" and not any(env._options)):
        return _listed(list(env.envs), env)
    if isinstance(env, VectorEnv):
        return VectorDriver(GymnasiumApi(env))
    if is_vec_env(env):
        return VectorDriver(VecEnvApi(env))
    raise EnvError(
        f"Expected an id such as 'CartPole-v1', a gymnasium.Env, a vector env or a function that makes one, "
        f"but got {brief(env)}."
    )


def _require_same_stacking(saved: Spaces, own: Spaces, name: str) -> None:
    stacked = {field.path: field.leaf.stack_axis for field in own.fields.values()}
    if any(field.leaf.stack_axis not in (None, stacked[field.path]) for field in saved.fields.values()):
        raise EnvError(
            f"The agent stores each frame of a stack once, but {name} is not known to stack frames that way. "
            "Use the env that the agent was made for, with the frame stack as its outermost wrapper."
        )
