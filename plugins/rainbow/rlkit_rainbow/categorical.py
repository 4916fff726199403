"""C51: probabilities on a fixed support (Bellemare, Dabney and Munos, 2017)."""

import math
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlkit.parts import Atoms, Context, Loss, ValueSpec

_REACH = 1e6
"""The largest return, of either sign, on the default support."""
_LIMIT = 1.001 * _REACH
_FEWEST_ATOMS = 11
"""With fewer, the default support's gaps are too wide to tell actions apart."""


class C51(ValueSpec):
    """A softmax over a support of returns, trained towards the target's projection on that support.

    The default support runs from -1e6 to 1e6, with gaps that widen away from zero, so it needs no setting.
    Give `v_min` and `v_max` for the paper's even one, which clips every return to that range.
    """

    kind: Literal["rainbow.c51"] = "rainbow.c51"
    n_atoms: int = Field(default=51, ge=2, le=1024)
    """The points of the support."""
    v_min: float | None = Field(default=None, ge=-1e18)
    """The lowest point of an even support."""
    v_max: float | None = Field(default=None, le=1e18)
    """The highest point of an even support."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if (self.v_min is None) != (self.v_max is None):
            raise ValueError(f"v_min is {self.v_min} and v_max is {self.v_max}: give both, or neither")
        if self.v_min is None and self.n_atoms < _FEWEST_ATOMS:
            raise ValueError(
                f"n_atoms {self.n_atoms} is too few for the default support: use at least {_FEWEST_ATOMS}, "
                "or give v_min and v_max"
            )
        if not (self.support().diff() > 0).all():
            raise ValueError(
                f"v_min {self.v_min} and v_max {self.v_max} leave no room for {self.n_atoms} atoms: "
                "raise v_max or lower v_min"
            )
        return self

    @property
    def outputs(self) -> int:
        return self.n_atoms

    @property
    def support_is_relative(self) -> bool:
        return self.v_min is None

    def support(self) -> Tensor:
        """`[N]`, rising."""
        if self.v_min is None or self.v_max is None:
            edge = math.asinh(_REACH)
            return torch.linspace(-edge, edge, self.n_atoms, dtype=torch.float64).sinh().float()
        return torch.linspace(self.v_min, self.v_max, self.n_atoms, dtype=torch.float64).float()

    def build(self, context: Context) -> "Categorical":
        return Categorical(self.support().to(context.device), is_wide=self.v_min is None)


class Categorical:
    """The value model. All its methods but the last are traced."""

    def __init__(self, support: Tensor, is_wide: bool) -> None:
        self._support, self._is_wide = support, is_wide
        gaps = support.diff()
        self._rise, self._fall = 1 / torch.cat([gaps[:1], gaps]), 1 / torch.cat([gaps, gaps[-1:]])
        # Far atoms start out unlikely, or the noise in their probabilities would swamp the mean.
        self._prior = -torch.log1p(support.square()) if is_wide else torch.zeros_like(support)
        self._farthest = torch.zeros_like(support[0])

    def atoms(self, raw: Tensor) -> Atoms:
        return Atoms(self._support.expand(raw.shape), (raw + self._prior).softmax(-1))

    def project(self, target: Atoms) -> Tensor:
        """`[B, N]`: each atom's mass, split between its two neighbours so as to keep its mean."""
        distance = target.values.clamp(self._support[0], self._support[-1])[..., None] - self._support
        share = 1 - torch.maximum(distance * self._fall, -distance * self._rise)
        return (target.probs[..., None] * share.clamp(min=0)).sum(1)

    def loss(self, raw: Tensor, target: Atoms) -> Loss:
        """The Kullback-Leibler divergence from the projection, which is also Rainbow's priority."""
        wanted = self.project(target)
        divergence = (wanted * (wanted.clamp(min=1e-30).log() - (raw + self._prior).log_softmax(-1))).sum(-1)
        if self._is_wide:
            # Nobody asked for clipping, so a return beyond the support stops the run.
            size = target.mean().detach().abs()
            self._farthest.copy_(self._farthest.maximum(size.nan_to_num(0.0).amax()))
            divergence = divergence * torch.where(size > _LIMIT, torch.nan, 1.0)
        return Loss(divergence, divergence.detach().clamp(min=0))

    def explain_divergence(self) -> str | None:
        farthest = float(self._farthest)
        self._farthest.zero_()
        if farthest <= _LIMIT:
            return None
        return (
            f"a return of size {farthest:.3g} lies beyond C51's support, from {-_REACH:g} to {_REACH:g}, "
            "so that update was not applied. Give value.v_min and value.v_max, or scale the rewards down"
        )
