"""Neural Q-networks: an encoder, hidden layers, then a head."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from rlkit.core.cloning import clone
from rlkit.core.context import Context
from rlkit.core.data import Observation, blank_observation, leaves_of, observation_of
from rlkit.core.errors import SpecError
from rlkit.core.layout import Layout, Leaf
from rlkit.parts.networks.convolutions import Architecture, image_encoder
from rlkit.parts.networks.features import Features, as_float
from rlkit.parts.networks.heads import Plain
from rlkit.specs.slot_field import Slot
from rlkit.specs.slots import HeadSpec, LayerSpec, NetworkSpec, ValueSpec

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky-relu": nn.LeakyReLU,
}


class Dense(LayerSpec):
    """`torch.nn.Linear`."""

    kind: Literal["dense"] = "dense"

    def build(self, context: Context, inputs: int, outputs: int) -> nn.Module:
        return nn.Linear(inputs, outputs)


class Head(nn.Module):
    """Features `[B, F]` through one or more streams to `[B, A, N]`."""

    def __init__(self, spec: HeadSpec, streams: Sequence[nn.Module], outputs: int) -> None:
        super().__init__()
        self.spec, self.outputs = spec, outputs
        self.streams = nn.ModuleList(streams)

    def forward(self, features: Tensor) -> Tensor:
        rows = [stream(features) for stream in self.streams]
        joined = rows[0] if len(rows) == 1 else torch.cat(rows, dim=1)
        return self.spec.combine(joined.reshape(features.shape[0], -1, self.outputs))


class OwnEncoder(nn.Module):
    """A user's module. It gets labels as int64 and all else as float32, with images' bytes in [0, 1]."""

    def __init__(self, module: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.module, self._leaves = clone(module), layout.leaves

    def forward(self, obs: Observation) -> Tensor:
        given = leaves_of(obs)
        ready = {
            name: given[name] if leaf.categorical else as_float(given[name], leaf)
            for name, leaf in self._leaves.items()
        }
        features = self.module(observation_of(ready))
        if not isinstance(features, Tensor):
            raise SpecError(f"the encoder must return one tensor [B, F], not a {type(features).__name__}")
        return features.reshape(next(iter(given.values())).shape[0], -1)  # It may have squeezed one row.


class NeuralNetwork(nn.Module):
    def __init__(self, encoder: nn.Module, hidden: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.hidden, self.head = encoder, hidden, head

    def forward(self, obs: Observation) -> Tensor:
        return self.head(self.hidden(self.encoder(obs)))

    def observe(self, obs: Observation, live: Tensor) -> None:
        if isinstance(self.encoder, Features):
            self.encoder.observe(obs, live)


class Mlp(NetworkSpec):
    """Fully connected layers on the flattened observation. Labels are one-hot."""

    kind: Literal["mlp"] = "mlp"
    hidden: tuple[PositiveInt, ...] = Field(default=(64, 64), max_length=64)
    """The width of each hidden layer."""
    activation: Literal["relu", "tanh", "elu", "gelu", "silu", "leaky-relu"] = "relu"
    """Applied after each hidden layer."""
    layer_norm: bool = False
    """Whether LayerNorm comes before each activation."""
    standardize_steps: NonNegativeInt | Literal["all"] = 0
    """Standardise observations by their statistics over this many first steps, or `all` so far."""
    head: Slot[HeadSpec] = Plain()
    """How the outputs become one row for each action."""
    head_hidden: tuple[PositiveInt, ...] = Field(default=(), max_length=64)
    """Hidden layers that each stream of the head has to itself."""
    layer: Slot[LayerSpec] = Dense()
    """The kind of every fully connected layer."""

    def encoder(self, context: Context) -> nn.Module:
        """The module from observations to features `[B, F]`. A subclass may return its own."""
        return Features(context, self.standardize_steps, convolve=None)

    def adopt(self, context: Context, module: nn.Module) -> nn.Module:
        """The encoder around a module that the agent was given."""
        return OwnEncoder(module, context.layout)

    def activate(self) -> nn.Module:
        return _ACTIVATIONS[self.activation]()

    def build(self, context: Context, value: ValueSpec) -> nn.Module:
        encoder = self.encoder(context) if context.encoder is None else self.adopt(context, context.encoder)
        inputs = _count_features(encoder, context.layout)
        hidden = self._stack(context.child("hidden"), inputs, self.hidden)
        features = self.hidden[-1] if self.hidden else inputs
        head = value.head(context.child("value"), features, partial(self._head, context.child("head")))
        return NeuralNetwork(encoder, hidden, head)

    def _layer(self, context: Context, inputs: int, outputs: int) -> nn.Module:
        context.reserve_weights(inputs * outputs, "Use narrower layers.")
        return self.layer.build(context, inputs, outputs)

    def _stack(self, context: Context, inputs: int, widths: Sequence[int]) -> nn.Sequential:
        stack = nn.Sequential()
        for depth, width in enumerate(widths):
            stack.append(self._layer(context.child(str(depth)), inputs, width))
            if self.layer_norm:
                stack.append(nn.LayerNorm(width))
            stack.append(self.activate())
            inputs = width
        return stack

    def _head(self, context: Context, features: int, outputs: int) -> nn.Module:
        sizes = self.head.streams(context.layout.n_actions)
        streams = []
        # With no layers of their own, the streams are one matrix product.
        for index, rows in enumerate(sizes if self.head_hidden else [sum(sizes)]):
            own = context.child(str(index))
            stream = self._stack(own, features, self.head_hidden)
            last = self._layer(own.child("out"), (features, *self.head_hidden)[-1], rows * outputs)
            streams.append(stream.append(last))
        return Head(self.head, streams, outputs)


class Auto(Mlp):
    """`cnn` where the observation holds images, and `mlp` where it does not."""

    kind: Literal["auto"] = "auto"  # type: ignore[assignment]
    architecture: Architecture = "auto"
    """The image encoder. `auto` is `nature` from 36 pixels a side, and `small` below."""

    def encoder(self, context: Context) -> nn.Module:
        def convolve(leaf: Leaf) -> nn.Module:
            return image_encoder(leaf, self.architecture)

        return Features(context, self.standardize_steps, convolve)


class Cnn(Auto):
    """Convolutions on each image, joined with the other leaves, then fully connected layers."""

    kind: Literal["cnn"] = "cnn"  # type: ignore[assignment]
    hidden: tuple[PositiveInt, ...] = Field(default=(512,), max_length=64)
    """The width of each hidden layer."""

    def encoder(self, context: Context) -> nn.Module:
        if all(leaf.image_axes is None for leaf in context.layout.leaves.values()):
            raise SpecError("network 'cnn' found no image in the observation. Use 'mlp' or 'auto'")
        return super().encoder(context)


def _count_features(encoder: nn.Module, layout: Layout) -> int:
    try:
        with torch.no_grad():
            return int(encoder.eval()(blank_observation(layout, 2)).shape[1])
    except RuntimeError as error:
        shapes = ", ".join(f"{name} {leaf.shape}".strip() for name, leaf in layout.leaves.items())
        raise SpecError(f"the encoder cannot take a batch of observations {shapes}: {error}") from error
