"""Quantiles of the return: at fixed fractions (QR-DQN), or at any fraction (IQN)."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from rlkit.parts import Atoms, Context, Loss, ValueSpec, huber


def _midpoints(count: int, device: torch.device) -> Tensor:
    return (torch.arange(count, device=device) + 0.5) / count


def _equally_likely(quantiles: Tensor) -> Atoms:
    return Atoms(quantiles, torch.full_like(quantiles, 1 / quantiles.shape[-1]))


def quantile_loss(quantiles: Tensor, fractions: Tensor, target: Atoms, kappa: float) -> Loss:
    """`sum_i E |tau_i - [u < 0]| huber(u) / kappa`, where `u = target - quantile_i`.

    `quantiles` is `[B, N]`, and `fractions` broadcasts to it. The error is the distance between the means.
    """
    fixed, fractions = quantiles.detach(), fractions.unsqueeze(-2)

    def expected(penalty: Callable[[Tensor], Tensor]) -> Tensor:
        gap = target.values[..., None] - fixed[:, None]
        side = torch.where(gap < 0, 1 - fractions, fractions)
        return (target.probs[..., None] * side * penalty(gap)).sum(1) / kappa

    # Each sum over pairs compiles to one loop. Autograd would store every pair, so it is given the slope.
    loss, slope = expected(lambda gap: huber(gap, kappa)), -expected(lambda gap: gap.clamp(-kappa, kappa))
    return Loss((loss + slope * (quantiles - fixed)).sum(-1), (target.mean() - fixed.mean(-1)).abs())


class Quantile(ValueSpec):
    """QR-DQN: the quantiles at the fractions `(i + 1/2) / N` (Dabney, Rowland et al., 2018)."""

    kind: Literal["rainbow.quantile"] = "rainbow.quantile"
    n_quantiles: int = Field(default=32, ge=1, le=1024)
    """N, the quantiles for each action."""
    kappa: PositiveFloat = 1.0
    """Where the Huber loss turns linear."""

    @property
    def outputs(self) -> int:
        return self.n_quantiles

    def atoms(self, raw: Tensor) -> Atoms:
        return _equally_likely(raw)

    def loss(self, raw: Tensor, target: Atoms) -> Loss:
        return quantile_loss(raw, _midpoints(self.n_quantiles, raw.device), target, self.kappa)


class Iqn(ValueSpec):
    """IQN: the network takes a fraction, and gives that quantile (Dabney, Ostrovski et al., 2018).

    An action's raw outputs are N quantiles, followed by their N fractions.
    """

    kind: Literal["rainbow.iqn"] = "rainbow.iqn"
    reads_features = True
    n_quantiles: int = Field(default=16, ge=1, le=1024)
    """N, the fractions drawn at each forward pass."""
    n_cosines: int = Field(default=64, ge=2, le=1024)
    """The size of a fraction's embedding."""
    kappa: PositiveFloat = 1.0
    """Where the Huber loss turns linear."""

    @property
    def outputs(self) -> int:
        return 2 * self.n_quantiles

    def head(self, context: Context, features: int, build: Callable[[int, int], nn.Module]) -> nn.Module:
        return ImplicitHead(context, self, features, build(features, 1))

    def atoms(self, raw: Tensor) -> Atoms:
        return _equally_likely(raw[..., : self.n_quantiles])

    def loss(self, raw: Tensor, target: Atoms) -> Loss:
        quantiles, fractions = raw.chunk(2, -1)
        return quantile_loss(quantiles, fractions.detach(), target, self.kappa)


class ImplicitHead(nn.Module):
    """`head(features * relu(linear(cos(pi i tau))))`, from `[B, F]` to `[B, A, 2 N]`.

    One fraction is drawn from each N-th of (0, 1). That keeps the variance low enough for a batch to share
    them, so they are embedded once and not B times. A deterministic prediction takes the midpoints.
    """

    def __init__(self, context: Context, spec: Iqn, features: int, head: nn.Module) -> None:
        super().__init__()
        context.reserve_weights(spec.n_cosines * features, "Lower value.n_cosines.")
        self.embedding, self.head = nn.Linear(spec.n_cosines, features), head
        self._count, self._stream = spec.n_quantiles, context.stream()

    def forward(self, features: Tensor) -> Tensor:
        count, device = self._count, features.device
        fractions = _midpoints(count, device)
        if not self._stream.deterministic:
            fractions = fractions + (self._stream.uniform(count) - 0.5) / count
        frequencies = math.pi * torch.arange(self.embedding.in_features, device=device)
        embedded = self.embedding(torch.cos(fractions[:, None] * frequencies)).relu()
        rows = self.head((features[:, None] * embedded).flatten(0, 1))
        quantiles = rows.unflatten(0, (-1, count)).squeeze(-1).transpose(1, 2)
        return torch.cat([quantiles, fractions.expand(quantiles.shape)], dim=-1)
