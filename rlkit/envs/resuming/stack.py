"""Saving and restoring one env with its wrappers.

A layer with `state_dict` speaks for itself, and a library's wrapper by its known attributes. Simulators, with
the plain wrappers just around them, are brought back by playing the current episode again, which the driver
does. Any other layer must turn out to be as it was, or the resume is not exact.
"""

import random
from copy import copy
from typing import Any

import numpy as np

from rlkit.core.errors import RlkitError
from rlkit.envs.resuming.checksums import checksum
from rlkit.envs.resuming.layers import LIBRARIES, Layer

MAX_REPLAY = 100_000
TOO_LONG = "it would take too many steps to replay"
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_NOT_COMPARED = ("venv", "_np_random", "_np_random_seed", "_cached_spec", "render_mode")
Origin = int | dict[str, Any]
"""What fixes an episode's course: the seed of its reset, or the state of the generators just before it."""


class NotExactError(RlkitError):
    """Why the envs cannot be brought back to where they were saved."""


class Stack:
    def __init__(self, layers: list[Layer], may_replay: bool = True) -> None:
        self.layers, self._core = layers, layers[-1]
        start = next((place for place, layer in enumerate(layers) if layer.replayable), len(layers))
        while start and layers[start - 1].is_pure and not layers[start - 1].saves:
            start -= 1
        self.replayed, self._kept = (layers[start:], layers[:start]) if may_replay else ([], layers)
        """The inner layers, which may be given old actions, and the others."""
        self.is_replayed = not self._kept
        self.saves = any(layer.saves for layer in layers)
        unknown = [layer for layer in self._kept if layer.attributes is None and not layer.saves]
        hopeless = unknown if not self.saves else [layer for layer in unknown if layer.itself is None]
        self.obstacle = _why_unknown(hopeless[-1]) if hopeless else None
        self._generators: list[str] | None = None

    def origin(self) -> dict[str, Any]:
        """The state of all that makes the env's next episode random."""
        core = self._core
        if core.kind == "BaseEnv" and core.is_pure:  # MinAtar's
            return {"game": _state(core.get("game").random), "action": core.get("game").last_action}
        if self._generators is None:
            own = vars(core.itself) if self.replayed and core.itself is not None and not core.is_pure else {}
            self._generators = [name for name, value in own.items() if isinstance(value, _GENERATORS)]
        found = ((name, core.get(name)) for name in self._generators or ["_np_random"])
        origin = {name: _state(generator) for name, generator in found if generator is not None}
        if core.kind == "AtariEnv" and core.is_pure:
            origin["ale"] = np.frombuffer(core.call("clone_state", True).serialize(), np.uint8)
        return origin

    def rewind(self, origin: Origin) -> int | None:
        """Go back to `origin`, and return the seed for the reset that follows."""
        if not isinstance(origin, dict):
            return int(origin)
        core = self._core
        if "game" in origin and core.kind == "BaseEnv" and core.itself is not None:
            _set_state(core.get("game").random, origin["game"])
            core.get("game").last_action = origin["action"]
        if "ale" in origin and core.kind == "AtariEnv":
            core.call("restore_state", type(core.call("clone_state"))(origin["ale"].tobytes()))
        for name, state in origin.items():
            if isinstance(generator := core.get(name), _GENERATORS):
                _set_state(generator, state)
                core.set(name, generator)  # In another process, that was a copy.
        return None

    def state_dict(self) -> dict[str, Any]:
        states = [] if self.obstacle else [[layer.kind, self._state_of(layer)] for layer in self._stateful()]
        return {"layers": states, "generators": {} if self.is_replayed else self.origin()}

    def _stateful(self) -> list[Layer]:
        """The last observation vouches for a replay, unless wrappers were left out of that."""
        return [
            layer
            for layer in self.layers
            if layer.saves
            or (layer in self._kept and layer.attributes != ())
            or (layer is self._core and self._kept)
        ]

    def _state_of(self, layer: Layer) -> Any:
        if layer.saves:
            return layer.call("state_dict")
        if layer.attributes is None:
            return _checksums(layer)
        values = {name: value for name in layer.attributes if (value := layer.get(name)) is not None}
        return {name: vars(value) if name.endswith("_rms") else value for name, value in values.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """After any replay. Raises `NotExactError` if a layer is left other than it was."""
        layers, saved = self._stateful(), state.get("layers", [])
        if [layer.kind for layer in layers] != [kind for kind, _ in saved]:
            had, has = " in ".join(kind for kind, _ in saved[::-1]), " in ".join(x.kind for x in layers[::-1])
            raise NotExactError(
                f"the checkpoint has the state of {had or 'no env'}, not of {has or 'this one'}"
            )
        self.rewind(state.get("generators", {}))
        unrestored: list[tuple[Layer, dict[str, str | None]]] = []
        for layer, (_, own) in zip(layers[::-1], saved[::-1], strict=True):
            if layer.saves:
                before = [_checksums(inner) for inner, _ in unrestored]
                layer.call("load_state_dict", own)
                # A wrapper that restores a layer inside it is trusted to know what matters there.
                pairs = zip(unrestored, before, strict=True)
                unrestored = [pair for pair, was in pairs if _checksums(pair[0]) == was]
            elif layer.attributes is None:
                unrestored.append((layer, own))
            else:
                for name in own.keys() & layer.attributes:
                    layer.set(name, _like(layer.get(name), own[name]) if name.endswith("_rms") else own[name])
        for layer, sums in unrestored:
            self._require_same(layer, sums)

    def _require_same(self, layer: Layer, before: dict[str, str | None]) -> None:
        now = _checksums(layer)
        if layer in self.replayed:  # Its picture and its physics engine follow from the rest.
            if any(now.get(name, mark) != mark for name, mark in before.items() if mark):
                raise NotExactError(
                    f"the wrappers around {layer.kind} do more than pass actions on, so it cannot be "
                    "replayed without them. If they only compute, give the outermost replayable = True"
                )
            return
        for name, mark in before.items():
            if mark is None or now.get(name) != mark:
                problem = "is not as it was" if mark else "cannot be checked"
                raise NotExactError(
                    f"{layer.kind}.{name} is in no state_dict, and {problem}. "
                    f"For an exact resume, give {layer.kind} state_dict() and load_state_dict(state)"
                )


def _why_unknown(layer: Layer) -> str:
    if type(layer.itself).__module__.startswith(LIBRARIES):
        return f"rlkit cannot restore a {layer.kind}"
    return (
        f"{layer.kind} does not say what its state is. For an exact resume, give it state_dict() and "
        "load_state_dict(state); or, if it only computes, the attribute replayable = True"
    )


def _checksums(layer: Layer) -> dict[str, str | None]:
    own = {} if layer.itself is None else vars(layer.itself)
    return {name: checksum(value) for name, value in own.items() if name not in _NOT_COMPARED}


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def _like(statistics: Any, values: dict[str, Any]) -> Any:
    restored = copy(statistics)
    vars(restored).update({name: values[name] for name in vars(statistics)})
    return restored
