"""A Q-network's layers as one `Sequential`, as Stable-Baselines3 has them, where the agent has two parts."""

from collections.abc import Callable
from typing import Any, cast

from torch import Tensor, nn

from rlkit.parts.networks.heads import Plain
from rlkit.parts.networks.neural import Head


class Rows(nn.Module):
    """The head of a network whose layers are all in `hidden`. It only gives their outputs a shape."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(values.shape[0], -1, self.outputs) if values.ndim == 2 else values


def run_through(network: Any, layers: nn.Module) -> None:
    """Make `layers` all that follows the network's encoder."""
    vars(layers).pop("_shown", None)
    if network.hidden is not layers:
        network.hidden, network.head = layers, Rows(getattr(network.head, "outputs", 1))


def make_real(layers: nn.Module) -> None:
    """In both networks at once, so that their weights keep the same names."""
    for network, shown in vars(layers).get("_shown", ()):
        run_through(network, shown)


def _changing(name: str) -> Callable[..., Any]:
    def change(layers: "Sequential", *arguments: Any, **options: Any) -> Any:
        make_real(layers)
        return getattr(nn.Sequential, name)(layers, *arguments, **options)

    return change


class Sequential(nn.Sequential):
    """It only shows a network's layers, until it is changed. Then the network runs through it."""

    __setitem__, __delitem__, insert, add_module = map(
        _changing, ["__setitem__", "__delitem__", "insert", "add_module"]
    )
    register_forward_hook, register_forward_pre_hook, register_full_backward_hook = map(
        _changing, ["register_forward_hook", "register_forward_pre_hook", "register_full_backward_hook"]
    )


def show_layers(networks: list[Any], earlier: list[nn.Module | None]) -> list[nn.Module]:
    """Of the online network and the target. An `earlier` one that still shows the right layers is kept."""
    shown: list[nn.Module] = []
    for network, layers in zip(networks, earlier, strict=True):
        head = network.head
        members = [
            *(
                cast(nn.Sequential, head.streams[0])
                if isinstance(head, Head) and isinstance(head.spec, Plain)
                else [head]
            )
        ]
        if isinstance(head, Rows):
            layers = network.hidden
        elif not (isinstance(layers, Sequential) and [*layers] == [*network.hidden, *members]):
            layers = Sequential(*network.hidden, *members)
        shown.append(layers)
    pairs = [pair for pair in zip(networks, shown, strict=True) if pair[0].hidden is not pair[1]]
    for _, layers in pairs:
        vars(layers)["_shown"] = pairs
    return shown
