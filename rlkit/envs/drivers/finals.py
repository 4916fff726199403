"""Keeping an episode's last state from a vector env that resets in the same step, and may overwrite it."""

import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium

from rlkit.core.errors import EnvError
from rlkit.envs.drivers.driver import MASK_METHOD
from rlkit.envs.spaces.actions import MASK_KEY

_VISITOR = "_rlkit_visitor"


class _KeepingStep:
    """An env's `step` that copies a last observation and mask. With `asks_for_mask`, also the method's."""

    def __init__(self, env: gymnasium.Env, step: Callable[[Any], Any], asks_for_mask: bool) -> None:
        self.env, self.step, self.asks_for_mask = env, step, asks_for_mask

    def __call__(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.step(action)
        if terminated or truncated:
            obs, info = deepcopy(obs), dict(info)
            if MASK_KEY in info:
                info[MASK_KEY] = deepcopy(info[MASK_KEY])
            elif self.asks_for_mask and self.env.has_wrapper_attr(MASK_METHOD):
                info[MASK_KEY] = deepcopy(self.env.get_wrapper_attr(MASK_METHOD)())
        return obs, reward, terminated, truncated, info


def keeping_finals(step: Callable[[Any], Any], core: Any, asks_for_mask: bool) -> Callable[[Any], Any]:
    """`step`, with the envs of `core`, which are in this process, wrapped for just as long as it runs."""
    keepers: list[Any] = [gymnasium.Wrapper(env) for env in core.envs]
    for keeper in keepers:
        keeper.step = _KeepingStep(keeper.env, keeper.env.step, asks_for_mask)

    def step_with_keepers(actions: Any) -> Any:
        members, core.envs = core.envs, keepers
        try:
            return step(actions)
        finally:
            core.envs = members

    return step_with_keepers


def keep_finals_in_workers(call: Callable[..., Any], asks_for_mask: bool) -> None:
    """The same, for good, for envs in other processes. `call` runs a method of each."""
    call("set_wrapper_attr", _VISITOR, partial(_visit, asks_for_mask))
    if not all(call(_VISITOR)):
        raise EnvError(
            "the vector env's workers reset an env before rlkit can copy its last observation. Pass a "
            "function that makes one env, with env_workers=, or use an AsyncVectorEnv in next-step mode"
        )


def _visit(asks_for_mask: bool) -> bool:
    """Runs in a worker. No command of a worker hands over its env, so that is found among the callers."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        for env in list(frame.f_locals.values()):
            if issubclass(type(env), gymnasium.Env) and hasattr(env, _VISITOR):
                delattr(env, _VISITOR)
                if not isinstance(env.step, _KeepingStep):
                    env.step = _KeepingStep(env, env.step, False)
                env.step.asks_for_mask |= asks_for_mask
                return True
    return False
