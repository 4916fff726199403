"""A network: from observations to raw outputs `[B, A, N]`.

To change only the encoder, subclass `Mlp` and override its method `encoder`.
"""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from rlkit.parts import Context, NetworkSpec, Observation, SpecError, ValueSpec, leaves_of


class ResidualNetwork(nn.Module):
    def __init__(self, context: Context, width: int, value: ValueSpec) -> None:
        super().__init__()
        layout = context.layout

        def plain_head(features: int, outputs: int) -> nn.Module:
            shape = layout.n_actions, outputs
            return nn.Sequential(nn.Linear(features, layout.n_actions * outputs), nn.Unflatten(1, shape))

        self.embed = nn.Linear(sum(leaf.size for leaf in layout.leaves.values()), width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU())
        # The value model chooses N, and may put layers of its own around the head.
        self.head = value.head(context.child("value"), width, plain_head)

    def forward(self, obs: Observation) -> Tensor:
        leaves = [leaf.reshape(len(leaf), -1).float() for leaf in leaves_of(obs).values()]
        features = self.embed(torch.cat(leaves, dim=1))
        return self.head(features + self.block(features))


class Residual(NetworkSpec):
    """One residual block on the flattened observation."""

    kind: Literal["example.residual"] = "example.residual"
    width: int = Field(64, ge=1, le=4096)

    def build(self, context: Context, value: ValueSpec) -> nn.Module:
        if any(leaf.categorical or leaf.image_axes for leaf in context.layout.leaves.values()):
            raise SpecError(f"network {self.kind!r} takes vectors, not labels or images. Use 'auto'")
        return ResidualNetwork(context, self.width, value)
