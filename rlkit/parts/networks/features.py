"""From the leaves of an observation to one vector of features."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.core.context import Context
from rlkit.core.data import Observation, arrays_of, copied
from rlkit.core.layout import Layout, Leaf
from rlkit.core.precision import widened

_OUTLIER, _SETTLING = 30, 20
"""After so many steps, a value counts in the statistics as at most so many deviations from the mean."""


class OneHot(nn.Module):
    """Labels `[B, ...]` as one block of indicators for each element."""

    starts: Tensor

    def __init__(self, context: Context, leaf: Leaf) -> None:
        super().__init__()
        counts = [int(high) + 1 for high in np.broadcast_to(leaf.high, leaf.shape).flat]
        context.reserve(
            sum(counts) * 1024, "the one-hot observation", "Use a table, or an encoder of your own."
        )
        self.width = sum(counts)
        self.register_buffer("starts", torch.tensor([0, *counts[:-1]]).cumsum(0), persistent=False)

    def forward(self, labels: Tensor) -> Tensor:
        columns = labels.reshape(labels.shape[0], -1).long() + self.starts
        ones = torch.ones_like(columns, dtype=torch.float32)
        return ones.new_zeros(labels.shape[0], self.width).scatter_add(1, columns, ones)


class Flatten(nn.Module):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._leaf = leaf

    def forward(self, values: Tensor) -> Tensor:
        return as_float(values, self._leaf).reshape(values.shape[0], -1)


def as_float(values: Tensor, leaf: Leaf) -> Tensor:
    """A leaf's values in float32; the bytes of an image are scaled to [0, 1]."""
    is_picture = leaf.image_axes is not None and leaf.dtype == "uint8" and leaf.high.max() > 1
    return values.float() / float(leaf.high.max()) if is_picture else values.float()


class Standardize(nn.Module):
    """Centres and scales each element by its statistics over the first `steps` steps, or over all so far."""

    count: Tensor
    mean: Tensor
    squares: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, steps: int | Literal["all"]) -> None:
        super().__init__()
        self._steps = math.inf if steps == "all" else steps
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("squares", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, values: Tensor) -> Tensor:
        score = (values.reshape(values.shape[0], -1).float() - self.shift) * self.scale
        # Values far outside the early range are compressed, not clipped, so they stay distinct.
        return score * torch.rsqrt(1 + 0.1 * score.abs())

    def observe(self, values: Tensor, live: Tensor) -> None:
        """Welford's update, for a batch."""
        weight = widened(live & (self.count < self._steps))[:, None]
        values = widened(values.reshape(values.shape[0], -1))
        if self._steps == math.inf:  # One glitch of a sensor must not squash a feature for good.
            reach = torch.where(
                (self.squares > 0) & (self.count >= _SETTLING), _OUTLIER / self.scale, torch.inf
            )
            values = values.clamp(self.mean - reach, self.mean + reach)
        self.count.add_(weight.sum())
        count = self.count.clamp(min=1)
        before = weight * (values - self.mean)
        self.mean.add_(before.sum(0) / count)
        self.squares.add_((before * (values - self.mean)).sum(0))
        deviation = (self.squares / count).clamp(min=0).sqrt()
        # An element that has not varied is scaled by its size, and one that is always zero not at all.
        size = self.mean.abs()
        spread = torch.where(deviation > 1e-7 * size + 1e-30, deviation, torch.where(size > 1e-30, size, 1.0))
        self.shift.copy_(self.mean)
        self.scale.copy_(1 / spread)


class Features(nn.Module):
    """Joins the features of every leaf: labels one-hot, images by `convolve`, the rest flattened."""

    order: Tensor | None

    def __init__(
        self,
        context: Context,
        standardize_steps: int | Literal["all"],
        convolve: Callable[[Leaf], nn.Module] | None,
    ) -> None:
        super().__init__()

        def encoder(leaf: Leaf) -> nn.Module:
            if leaf.categorical:
                return OneHot(context, leaf)
            if leaf.image_axes is not None:
                return convolve(leaf) if convolve else Flatten(leaf)
            if standardize_steps and leaf.dtype != "bool":
                return Standardize(leaf.size, standardize_steps)
            return Flatten(leaf)

        self._layout = layout = context.layout
        self.leaves = nn.ModuleList(map(encoder, layout.arrays.values()))
        self.awaits: Tensor | None = None
        """The live rows of a step that is still to be observed."""
        self.register_buffer("order", _leaf_order(layout, self.leaves), persistent=False)

    def forward(self, obs: Observation) -> Tensor:
        if self.awaits is not None:
            self.observe(obs, self.awaits)
        features = [encode(array) for encode, array in self._pairs(obs)]
        joined = features[0] if len(features) == 1 else torch.cat(features, dim=1)
        return joined if self.order is None else joined[:, self.order]

    def observe(self, obs: Observation, live: Tensor) -> None:
        self.awaits = None
        for encode, array in self._pairs(obs):
            if isinstance(encode, Standardize):
                encode.observe(array, live)

    def _pairs(self, obs: Observation) -> Iterable[tuple[nn.Module, Tensor]]:
        return zip(self.leaves, arrays_of(self._layout, obs).values(), strict=True)


def step_observer(network: nn.Module) -> Callable[[Observation, Tensor], None]:
    """The traced function that shows a step to a network. Wrapped `Features` see whatever reaches them."""
    standardizers = [
        module
        for module in network.modules()
        if isinstance(module, Features) and any(isinstance(leaf, Standardize) for leaf in module.leaves)
    ]

    def show(obs: Observation, live: Tensor) -> None:
        try:
            for features in standardizers:
                features.awaits = live
            if (observe := getattr(network, "observe", None)) is not None:
                observe(copied(obs), live)
            if any(features.awaits is not None for features in standardizers):
                network(copied(obs))
        finally:
            for features in standardizers:
                features.awaits = None

    return show


def _leaf_order(layout: Layout, encoders: Iterable[nn.Module]) -> Tensor | None:
    """The features of `layout.arrays` in the order of the leaves; None if they come in that order."""
    if not layout.bundles or len(layout.arrays) == 1:
        return None
    places = {name: place for place, name in enumerate(layout.leaves)}
    owners = []
    for array, encode in zip(layout.arrays, encoders, strict=True):
        for name in layout.bundles.get(array, [array]):
            leaf = layout.leaves[name]
            width = int(np.broadcast_to(leaf.high + 1, leaf.shape).sum()) if leaf.categorical else leaf.size
            if leaf.image_axes is not None:
                width = encode(torch.zeros(1, *leaf.shape, dtype=getattr(torch, leaf.dtype))).shape[1]
            owners += [places[name]] * width
    return torch.tensor(owners).argsort(stable=True)
