"""What fixes the course of a simulator's episode, apart from its actions."""

import random
from typing import Any

import numpy as np

from rlkit.envs.resuming.layers import Layer

Origin = int | dict[str, Any]
"""The seed of an episode's reset, or the state of the env's generators just before it."""
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Generators:
    """Those of the env `core`. With `searching`, also any that it holds beside Gymnasium's `np_random`."""

    def __init__(self, core: Layer, searching: bool) -> None:
        self._core, self._searching = core, searching and core.itself is not None and not core.is_pure
        self._is_minatar = core.is_pure and core.kind == "BaseEnv" and core.itself is not None
        self._is_atari = core.is_pure and core.kind == "AtariEnv"

    def origin(self) -> dict[str, Any]:
        core = self._core
        if self._is_minatar:
            return {"game": _state(core.get("game").random), "action": core.get("game").last_action}
        own = vars(core.itself) if self._searching else {"_np_random": core.get("_np_random")}
        origin = {name: _state(value) for name, value in own.items() if isinstance(value, _GENERATORS)}
        if self._is_atari:
            origin["ale"] = np.frombuffer(core.call("clone_state", True).serialize(), np.uint8)
        return origin

    def rewind(self, origin: Origin) -> int | None:
        """Go back to `origin`, and return the seed for the reset that follows."""
        if not isinstance(origin, dict):
            return int(origin)
        core = self._core
        if self._is_minatar and "game" in origin:
            _set_state(core.get("game").random, origin["game"])
            core.get("game").last_action = origin["action"]
        if self._is_atari and "ale" in origin:
            core.call("restore_state", type(core.call("clone_state"))(origin["ale"].tobytes()))
        for name, state in origin.items():
            if isinstance(generator := core.get(name), _GENERATORS):
                _set_state(generator, state)
                core.set(name, generator)  # In another process, that was a copy.
        return None


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)
