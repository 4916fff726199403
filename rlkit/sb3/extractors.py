"""Stable-Baselines3's preprocessing and extractors. Attributes have its names, so that its weights load."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rlkit.core.context import Context
from rlkit.core.data import Observation, leaves_of, observation_of
from rlkit.core.errors import SpecError
from rlkit.parts.networks.convolutions import nature_layers
from rlkit.parts.networks.features import OneHot


class Flatten(nn.Module):
    """Unlike torch's, it also takes a batch of scalars."""

    def forward(self, leaf: Tensor) -> Tensor:
        return leaf.flatten(1) if leaf.ndim > 1 else leaf[:, None]


class NatureCnn(nn.Module):
    def __init__(self, context: Context, shape: Sequence[int], features: int) -> None:
        super().__init__()
        self.cnn = nn.Sequential(*nature_layers(shape[0]), nn.Flatten())
        try:
            with torch.no_grad():
                inputs = self.cnn(torch.zeros(1, *shape)).shape[1]
        except RuntimeError:
            raise SpecError(
                f"NatureCNN needs channels, then at least 36 pixels a side, not the shape {tuple(shape)}. "
                "Use 'MlpPolicy', or a features_extractor_class of your own"
            ) from None
        context.reserve_weights(inputs * features, "Lower the extractor's features_dim.")
        self.linear = nn.Sequential(nn.Linear(inputs, features), nn.ReLU())

    def forward(self, image: Tensor) -> Tensor:
        return self.linear(self.cnn(image))


class Combined(nn.Module):
    """Joins a Dict's leaves: through its own extractor where one has one, and flattened otherwise."""

    def __init__(self, extractors: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.extractors = nn.ModuleDict(extractors)

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        features = [
            self.extractors[name](leaf) if name in self.extractors else leaf.reshape(leaf.shape[0], -1)
            for name, leaf in obs.items()
        ]
        return torch.cat(features, dim=1)


class Encoder(nn.Module):
    """Hands `extractor` floats: labels one-hot, and images with their channels first."""

    def __init__(
        self,
        context: Context,
        names: Sequence[str],
        channels_last: Sequence[str],
        scaled: Sequence[str],
        extractor: nn.Module,
    ) -> None:
        super().__init__()
        self._names, self.channels_last, self._scaled = names, channels_last, scaled
        leaves = [context.layout.leaves[name] for name in names]
        self.labels = nn.ModuleList(
            OneHot(context, leaf) if leaf.categorical else nn.Identity() for leaf in leaves
        )
        self.extractor = extractor

    def forward(self, obs: Observation) -> Tensor:
        return self.extractor(self.preprocess(obs))

    def preprocess(self, obs: Observation) -> Observation:
        given, ready = leaves_of(obs), {}
        for name, encode in zip(self._names, self.labels, strict=True):
            leaf = encode(given[name])
            leaf = (leaf.permute(0, 3, 1, 2).contiguous() if name in self.channels_last else leaf).float()
            ready[name] = leaf / 255 if name in self._scaled else leaf
        return observation_of(ready)
