"""The running statistics of the libraries' normalising wrappers.

An agent's weights mean nothing without them, so they outlive a resume that is not exact, and they pass to
the envs that rlkit makes for an evaluation.
"""

from copy import copy
from typing import Any

from rlkit.envs.resuming.layers import Layer

Statistics = list[tuple[str, dict[str, Any]]]
"""The kind of each normalising layer, outermost first, and the values of its statistics by attribute."""


def is_statistic(attribute: str) -> bool:
    return attribute.endswith("_rms")


def values_of(statistic: Any) -> dict[str, Any]:
    """`VecNormalize` keeps a dict of statistics for a Dict observation."""
    if isinstance(statistic, dict):
        return {key: values_of(part) for key, part in statistic.items()}
    return vars(statistic)


def with_values(statistic: Any, values: dict[str, Any]) -> Any:
    if isinstance(statistic, dict):
        return {key: with_values(part, values[key]) for key, part in statistic.items()}
    restored = copy(statistic)
    vars(restored).update({name: copy(values[name]) for name in vars(statistic)})
    return restored


def _held(layer: Layer) -> dict[str, Any]:
    names = filter(is_statistic, layer.attributes or ())
    return {name: statistic for name in names if (statistic := layer.get(name)) is not None}


def statistics_of(layers: list[Layer]) -> Statistics:
    held = [(layer.kind, _held(layer)) for layer in layers]
    return [(kind, {name: values_of(one) for name, one in own.items()}) for kind, own in held if own]


def give_statistics(layers: list[Layer], statistics: Statistics) -> str | None:
    """Each goes to the next layer of its kind. Returns a kind that scaled observations and is missing."""
    takers, missing = [(layer, held) for layer in layers if (held := _held(layer))], None
    for kind, own in statistics:
        fitting = (
            at for at, (layer, held) in enumerate(takers) if layer.kind == kind and own.keys() == held.keys()
        )
        if (place := next(fitting, None)) is not None:
            layer, held = takers.pop(place)
            for name, statistic in held.items():
                layer.set(name, with_values(statistic, own[name]))
        elif "obs_rms" in own:
            missing = kind
    return missing


def statistics_in(state: dict[str, Any] | None) -> Statistics:
    """Of a driver's `state_dict`: those of the vector env's wrappers, and then those of its first env."""
    stacks = [state.get("vector", {}), *state["members"][:1]] if state else []
    return [layer for stack in stacks for layer in stack.get("statistics", [])]
