"""Chooses the driver for whatever a user gives as an env."""

from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from numbers import Integral
from reprlib import repr as brief
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rlkit.core.errors import EnvError
from rlkit.envs import ids
from rlkit.envs.drivers import atari
from rlkit.envs.drivers.driver import Driver
from rlkit.envs.drivers.listed import ListDriver
from rlkit.envs.drivers.vector import VectorDriver
from rlkit.envs.drivers.vector_apis import GymnasiumDialect, SB3Dialect
from rlkit.envs.envs import Envs
from rlkit.envs.journal import RESEED_INTERVAL, Journal
from rlkit.envs.spaces.spaces import Spaces

MAX_ENVS = 65_536


def open_envs(
    env: Any,
    *,
    n_envs: int | None = None,
    seed: int,
    spaces: Spaces | None = None,
    for_evaluation: bool = False,
    render_mode: str | None = None,
) -> Envs:
    """Opens an id, an env, a vector env or a function that makes either, and resets env i with `seed + i`.

    `n_envs` defaults to 1, or to a vector env's own count. `spaces` are a loaded agent's, which the env must
    fit. With `for_evaluation`, nothing is recorded for resuming. `render_mode` is for ids: anything else
    keeps the mode it was made with.
    """
    if n_envs is not None:
        if isinstance(n_envs, bool) or not isinstance(n_envs, Integral) or not 1 <= n_envs <= MAX_ENVS:
            raise EnvError(f"n_envs is {brief(n_envs)}, but must be a whole number from 1 to {MAX_ENVS:,}.")
        n_envs = int(n_envs)
    owned = isinstance(env, str) or (callable(env) and not _is_env(env))
    with ExitStack() as on_failure:
        if isinstance(env, str):
            driver = _from_id(env, n_envs or 1, render_mode)
        else:
            driver = _from_function(env, n_envs or 1) if owned else _from_object(env)
        if owned:
            on_failure.callback(driver.close)
        name = env if isinstance(env, str) else _name(driver)
        if n_envs not in (None, driver.n_envs):
            raise EnvError(
                f"n_envs is {n_envs}, but the given {name} holds {driver.n_envs}. Leave n_envs out, or pass "
                "an id or a function that makes one env."
            )
        own = Spaces(driver.observation_space, driver.action_space, stack_axis=driver.stack_axis)
        if spaces is not None:
            spaces.require_same(own)
            if not for_evaluation:
                _require_same_stacking(spaces, own, name)
        interval = None
        if driver.can_restart and not for_evaluation:
            is_atari = "AtariVectorEnv" in driver.layers or "AtariEnv" in driver.layers
            interval = atari.reseed_interval(driver.n_envs) if is_atari else RESEED_INTERVAL
        envs = Envs(
            driver,
            spaces or own,
            Journal(int(seed), driver.n_envs, interval),
            name=name,
            env_id=_id_of(env),
            owned=owned,
            recording=not for_evaluation,
        )
        on_failure.pop_all()
    if driver.mask_source and not envs.spaces.layout.masked:  # only a reset shows whether there are masks
        envs.spaces = copy(envs.spaces)
        envs.spaces.layout = replace(envs.spaces.layout, masked=True)
    return envs


def _is_vec_env(env: Any) -> bool:
    return not isinstance(env, type) and hasattr(env, "step_wait") and hasattr(env, "env_method")


def _is_env(env: Any) -> bool:
    return isinstance(env, gymnasium.Env | VectorEnv) or _is_vec_env(env)


def _from_id(env_id: str, n_envs: int, render_mode: str | None) -> Driver:
    spec = ids.find_spec(env_id)
    if ids.is_atari(spec):
        return VectorDriver(atari.AtariDialect(spec, n_envs, render_mode))
    members = [ids.make_env(spec, render_mode if index == 0 else None) for index in range(n_envs)]
    return ListDriver(members, members[0])


def _from_function(make: Any, n_envs: int) -> Driver:
    first = make()
    if not isinstance(first, gymnasium.Env):
        return _from_object(first)
    members = [first, *(make() for _ in range(n_envs - 1))]
    if len({id(env.unwrapped) for env in members}) < n_envs:
        raise EnvError(f"{brief(make)} returned the same env twice. Have it make a new one at each call.")
    return ListDriver(members, first)


def _from_object(env: Any) -> Driver:
    if isinstance(env, gymnasium.Env):
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gymnasium.Space):
                raise EnvError(f"{env} has no {name}. Set it to one of gymnasium.spaces in the constructor.")
        return ListDriver([env], env)
    # These two only loop over their envs. Our own loop is faster, and sees each final state before its reset.
    if type(env) is SyncVectorEnv or (type(env).__name__ == "DummyVecEnv" and not any(env._options)):
        return ListDriver(list(env.envs), env)
    if isinstance(env, VectorEnv):
        return VectorDriver(GymnasiumDialect(env))
    if _is_vec_env(env):
        return VectorDriver(SB3Dialect(env))
    raise EnvError(
        f"Expected an id such as 'CartPole-v1', a gymnasium.Env, a vector env or a function that makes one, "
        f"but got {brief(env)}."
    )


def _id_of(env: Any) -> str | None:
    if isinstance(env, gymnasium.Env):
        return ids.id_of(env)
    return env if isinstance(env, str) else None


def _name(driver: Driver) -> str:
    """The innermost layer, which is the id of a registered env."""
    spec = getattr(driver.source.unwrapped, "spec", None)
    return spec.id if spec else (driver.layers or [type(driver.source).__name__])[-1]


def _require_same_stacking(saved: Spaces, own: Spaces, name: str) -> None:
    stacked = {field.path: field.leaf.stack_axis for field in own.fields.values()}
    if any(field.leaf.stack_axis not in (None, stacked[field.path]) for field in saved.fields.values()):
        raise EnvError(
            f"The agent stores each frame of a stack once, but {name} is not known to stack frames that way. "
            "Use the env that the agent was made for, with the frame stack as its outermost wrapper."
        )
