"""Saving and restoring one env with its wrappers.

A layer with `state_dict` speaks for itself, and a library's wrapper by its known attributes. Simulators, with
the plain wrappers just around them, are brought back by playing the current episode again, which the driver
does. Any other layer must turn out to be as it was, or the resume is not exact.
"""

from typing import Any

from rlkit.core.errors import RlkitError
from rlkit.envs.resuming.checksums import checksum
from rlkit.envs.resuming.layers import LIBRARIES, Layer
from rlkit.envs.resuming.origins import Generators
from rlkit.envs.resuming.statistics import (
    give_statistics,
    is_statistic,
    statistics_of,
    values_of,
    with_values,
)

MAX_REPLAY = 100_000
TOO_LONG = "it would take too many steps to replay"
_NOT_COMPARED = ("venv", "_np_random", "_np_random_seed", "_cached_spec", "render_mode")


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
        self.obstacle = _why_unknown(hopeless[-1], self.saves) if hopeless else None
        generators = Generators(self._core, searching=bool(self.replayed))
        self.origin, self.rewind = generators.origin, generators.rewind
        self._lives = [layer for layer in self.replayed if layer.kind == "EpisodicLifeEnv"]

    def plays_on(self) -> bool:
        """Whether the next reset only follows a lost life, and so is no place to replay from."""
        return bool(self._lives) and not self._lives[0].get("was_real_done")

    def state_dict(self) -> dict[str, Any]:
        states = [] if self.obstacle else [[layer.kind, self._state_of(layer)] for layer in self._stateful()]
        generators = {} if self.is_replayed else self.origin()
        return {"layers": states, "generators": generators, "statistics": statistics_of(self._kept)}

    def take_statistics(self, state: dict[str, Any]) -> None:
        """They hold whether or not the rest of `state` can be restored."""
        give_statistics(self._kept, state.get("statistics", []))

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
        return {name: values_of(value) if is_statistic(name) else value for name, value in values.items()}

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
                    layer.set(
                        name, with_values(layer.get(name), own[name]) if is_statistic(name) else own[name]
                    )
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


def _why_unknown(layer: Layer, is_out_of_reach: bool) -> str:
    if is_out_of_reach:
        return f"rlkit cannot look into a {layer.kind} in another process. With env_workers it can"
    if type(layer.itself).__module__.startswith(LIBRARIES):
        return f"rlkit cannot restore a {layer.kind}"
    return (
        f"{layer.kind} does not say what its state is. For an exact resume, give it state_dict() and "
        "load_state_dict(state); or, if it only computes, the attribute replayable = True"
    )


def _checksums(layer: Layer) -> dict[str, str | None]:
    own = {} if layer.itself is None else vars(layer.itself)
    return {name: checksum(value) for name, value in own.items() if name not in _NOT_COMPARED}
