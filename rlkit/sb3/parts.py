"""The kinds that the face puts in its specs. They come through the plugin hook, so any command finds them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from pydantic.json_schema import SkipJsonSchema
from torch import nn

from rlkit.core.cloning import clone
from rlkit.core.context import Context
from rlkit.core.errors import SpecError
from rlkit.core.layout import PLAIN
from rlkit.parts.networks.neural import Mlp
from rlkit.parts.replay.uniform import RingSpec, Uniform
from rlkit.sb3.extractors import Combined, Encoder, Flatten, NatureCnn
from rlkit.sb3.normalizing import NormalizingBuffer
from rlkit.specs.hook import Contribution, hookimpl
from rlkit.specs.slot_field import Slot
from rlkit.specs.slots import BufferSpec, ScheduleSpec

Activation = Literal[
    "ReLU", "Tanh", "ELU", "GELU", "SiLU", "LeakyReLU", "CELU", "Hardswish", "Hardtanh", "Identity", "Mish",
    "PReLU", "ReLU6", "SELU", "Sigmoid", "Softplus", "Softsign",
]  # fmt: skip


def interpolate(levels: Sequence[float], share: float) -> float:
    """The level at `share`, from 0 to 1, along straight lines through evenly spaced `levels`."""
    place = share * (len(levels) - 1)
    index = int(place)
    if index >= len(levels) - 1:
        return levels[-1]
    return levels[index] + (levels[index + 1] - levels[index]) * (place - index)


class Progress(ScheduleSpec):
    """A level that follows the progress of a run. `DQN.learn` aims it anew, so it is not frozen."""

    model_config = ConfigDict(frozen=False)

    kind: Literal["sb3.progress"] = "sb3.progress"
    levels: tuple[NonNegativeFloat, ...] = Field(default=(1.0, 0.05), min_length=1, max_length=10_000)
    """Evenly spaced over `duration`, and joined by straight lines. The last one stays."""
    origin: int = 0
    """The time of the first level."""
    duration: NonNegativeFloat = 10_000
    """The time from the first level to the last."""
    random_until: NonNegativeInt = 0
    """The level is 1 before this time."""
    function: SkipJsonSchema[Callable[[float], float] | None] = Field(default=None, exclude=True)
    """Of the share of `duration` that remains. It is used in place of `levels`, but is never saved."""

    def level(self, time: int) -> float:
        fields = self.__dict__  # Called at every step, and a model's attributes are slow to read.
        if time < fields["random_until"]:
            return 1.0
        elapsed, duration, function = time - fields["origin"], fields["duration"], fields["function"]
        share = 1.0 if elapsed >= duration else elapsed / duration if elapsed > 0 else 0.0
        if function is not None:
            return float(function(1 - share))
        return fields["levels"][-1] if share == 1 else interpolate(fields["levels"], share)

    def highest(self) -> float:
        return max(self.levels)


class Network(Mlp):
    """Stable-Baselines3's Q-network, weight for weight: its preprocessing, an extractor, then layers."""

    kind: Literal["sb3.network"] = "sb3.network"  # type: ignore[assignment]
    activation: Activation = "ReLU"  # type: ignore[assignment]
    """The class in `torch.nn` that is applied after each hidden layer."""
    order: tuple[str, ...] = ()
    """A Dict's keys in the order in which their features are joined; by default the space's."""
    channels_last: tuple[str, ...] = ()
    """The leaves whose last axis is moved to the front."""
    scaled: tuple[str, ...] = ()
    """The leaves that are divided by 255."""
    convolved: tuple[str, ...] = ()
    """The leaves that pass through NatureCNN. The others are flattened."""
    features_dim: PositiveInt = 512
    """The outputs of each NatureCNN."""

    def check(self, agent: object) -> None:
        if self.standardize_steps:
            raise ValueError("the network 'sb3.network' does not standardise. Use 'mlp' or 'auto'")

    def activate(self) -> nn.Module:
        module: nn.Module = getattr(nn, self.activation)()
        return module

    def encoder(self, context: Context) -> nn.Module:
        convolutions = {}
        for name in self.convolved:
            shape = context.layout.leaves[name].shape
            if len(shape) != 3:
                raise SpecError(f"NatureCNN needs an image with three axes, not the shape {shape}")
            shape = (shape[2], *shape[:2]) if name in self.channels_last else shape
            convolutions[name] = NatureCnn(context, shape, self.features_dim)
        leaves = context.layout.leaves
        extractor: Any = convolutions.get(PLAIN, Flatten()) if PLAIN in leaves else Combined(convolutions)
        extractor.features_dim = sum(
            self.features_dim
            if name in convolutions
            else int((x.high + 1).sum())
            if x.categorical
            else x.size
            for name, x in leaves.items()
        )
        return self._around(context, extractor)

    def adopt(self, context: Context, module: nn.Module) -> nn.Module:
        return self._around(context, clone(module))

    def _around(self, context: Context, extractor: nn.Module) -> Encoder:
        names = self.order or tuple(context.layout.leaves)
        return Encoder(context, names, self.channels_last, self.scaled, extractor)


class Normalized(RingSpec):
    """The replay of a `DQN` under `VecNormalize`: it keeps raw values, and normalises each batch."""

    kind: Literal["sb3.normalized"] = "sb3.normalized"
    inner: Slot[BufferSpec] = Uniform()
    """The buffer that keeps and draws the records. A `capacity` given here replaces its own."""
    leaves: tuple[str, ...] = ()
    """The leaves that are normalised."""

    def check(self, agent: Any) -> None:
        super().check(agent)
        if self.capacity is not None and "capacity" not in type(self.inner).model_fields:
            raise ValueError(f"the buffer {self.inner.kind!r} has no capacity: leave buffer.capacity out")

    def build(self, context: Context) -> NormalizingBuffer:
        known = context.layout.leaves
        if wrong := [name for name in self.leaves if name not in known or known[name].dtype != "float32"]:
            raise SpecError(f"buffer.leaves names {wrong[0]!r}, which is not a leaf of floats in this env")
        inner = self.inner if self.capacity is None else self.inner.replace(capacity=self.capacity)
        return NormalizingBuffer(context, inner, tuple(dict.fromkeys(self.leaves)))


@hookimpl
def rlkit_contribute() -> Contribution:
    return Contribution(parts=[Progress, Network, Normalized])
