"""Encoders for images, whichever axes hold their channels."""

from typing import Literal

from torch import Tensor, nn

from rlkit.core.errors import SpecError
from rlkit.core.layout import Leaf
from rlkit.parts.networks.features import as_float

Architecture = Literal["auto", "nature", "impala", "small"]
_NATURE_MIN_SIDE = 36


class ChannelsFirst(nn.Module):
    """Any image `[B, ...]` as float `[B, C, H, W]`."""

    def __init__(self, leaf: Leaf, axes: tuple[int, int]) -> None:
        super().__init__()
        self._leaf, self._axes = leaf, tuple(axis + 1 for axis in axes)

    def forward(self, image: Tensor) -> Tensor:
        image = image.movedim(self._axes, (-2, -1))
        return as_float(image.reshape(image.shape[0], -1, *image.shape[-2:]), self._leaf)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        return image + self.second(self.first(image.relu()).relu())


def nature_layers(channels: int) -> list[nn.Module]:
    """Mnih et al., 2015."""
    layers = (nn.Conv2d(channels, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3))
    return [module for layer in layers for module in (layer, nn.ReLU())]


def _impala(channels: int) -> list[nn.Module]:
    """Espeholt et al., 2018."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [Residual(outputs), Residual(outputs)]
    return [*layers, nn.ReLU()]


def _small(channels: int, side: int) -> list[nn.Module]:
    """MinAtar's (Young and Tian, 2019)."""
    return [nn.Conv2d(channels, 16, min(3, side)), nn.ReLU()]


def image_encoder(leaf: Leaf, architecture: Architecture) -> nn.Module:
    """From an image leaf to flat features."""
    assert leaf.image_axes is not None
    height, width = (leaf.shape[axis] for axis in leaf.image_axes)
    channels, side = leaf.size // (height * width), min(height, width)
    if architecture == "nature" and side < _NATURE_MIN_SIDE:
        raise SpecError(
            f"the 'nature' encoder needs images of at least {_NATURE_MIN_SIDE} pixels a side, not "
            f"{height}x{width}. Use architecture 'small' or 'auto'"
        )
    if architecture == "impala":
        layers = _impala(channels)
    elif architecture == "small" or side < _NATURE_MIN_SIDE:
        layers = _small(channels, side)
    else:
        layers = nature_layers(channels)
    return nn.Sequential(ChannelsFirst(leaf, leaf.image_axes), *layers, nn.Flatten())
