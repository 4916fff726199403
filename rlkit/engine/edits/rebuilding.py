"""Carrying a trainer's state over an edit of the network, whether it is in memory or still in a file."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.core.context import ATTRIBUTES, is_within
from rlkit.core.state import read_all
from rlkit.core.weights import Flat, flat_of

REBUILT = ("training.learner", "training.average")
"""The parts that depend on which weights are trained."""
_IS_EDITED = "edited"


def carried_over(state: Mapping[str, Any], network: nn.Module, earlier: Flat | None) -> dict[str, Any]:
    """`state`, for parts that are built around `network` as it is now.

    A vector with a number for each of the `earlier` weights keeps those of the ones that still train. If any
    are new, the optimiser starts afresh, since its count of steps would be wrong for them.
    """
    # Copies of the network take their attributes from the edited one.
    plain = {path: one for path, one in state.get(ATTRIBUTES, {}).items() if "network" not in path.split(".")}
    state = {**state, ATTRIBUTES: plain}
    if earlier is None:
        return state
    flat = flat_of(network)
    sources = _earlier_names(earlier, flat)
    restarts = len(sources) < len(flat.parameters)

    def carried(path: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: carried(path, item) for key, item in value.items()}
        if getattr(value, "shape", None) != earlier.vector.shape:
            return value
        old = torch.as_tensor(read_all(value))
        new = (
            flat.vector.to(old, copy=True)
            if is_within(path, REBUILT[1])
            else old.new_zeros(flat.vector.shape)
        )
        olds, news = earlier.split(old), flat.split(new)
        for name, source in sources.items():
            news[name].copy_(olds[source])
        return new

    def carry_all(parts: Mapping[str, Any]) -> dict[str, Any]:
        return {
            path: carried(path, part) if _is_rebuilt(path) and "network" not in path.split(".") else part
            for path, part in parts.items()
            if not (restarts and "optimizer" in path.split("."))
            # A torch optimiser numbers the weights.
            and not (isinstance(part, dict) and "param_groups" in part)
        }

    return carry_all(state) | {ATTRIBUTES: carry_all(plain), _IS_EDITED: True}


def fitted(state: Mapping[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    """If `state` was carried over an edit, each rebuilt part that it no longer fits stays `fresh`."""
    if not state.get(_IS_EDITED):
        return dict(state)
    others = {path: part for path, part in state.items() if path != _IS_EDITED and not _is_rebuilt(path)}
    return others | {
        path: state[path] if path in state and _fits(state[path], part) else part
        for path, part in fresh.items()
        if _is_rebuilt(path)
    }


def _is_rebuilt(path: str) -> bool:
    return any(is_within(path, outer) for outer in REBUILT)


def _fits(saved: Mapping[str, Any], own: Mapping[str, Any]) -> bool:
    tensors = {name: one for name, one in own.items() if isinstance(one, Tensor)}
    if len(tensors) == len(own) and saved.keys() != own.keys():
        return False
    return all(getattr(saved.get(name), "shape", None) == one.shape for name, one in tensors.items())


def _earlier_names(earlier: Flat, flat: Flat) -> dict[str, str]:
    """For each weight that was trained before, its name then. A replaced one counts as given new values."""
    names = {weight: name for name, weight in earlier.parameters.items()}
    shapes, present = (
        dict(zip(earlier.parameters, earlier.shapes, strict=True)),
        set(flat.parameters.values()),
    )
    sources = {
        name: names.get(weight, None if earlier.parameters.get(name) in present else name)
        for name, weight in flat.parameters.items()
    }
    return {
        name: old for name, old in sources.items() if old and shapes.get(old) == flat.parameters[name].shape
    }
