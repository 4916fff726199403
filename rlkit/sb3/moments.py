"""An optimiser's state: the agent keeps each moment as one vector, and torch keeps one for each weight."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_ADAM = {"mean": "exp_avg", "square": "exp_avg_sq"}
_OTHERS = {"mean": "grad_avg", "square": "square_avg", "velocity": "momentum_buffer"}


def _trained(network: nn.Module) -> dict[int, Tensor]:
    return {index: weight for index, weight in enumerate(network.parameters()) if weight.requires_grad}


def from_torch(state: Mapping[int, Mapping[str, Any]], network: nn.Module) -> dict[str, Tensor]:
    """Before Stable-Baselines3 2.4, idle entries for the target network follow those of `network`."""
    first, weights = next(iter(state.values()), {}), _trained(network).items()
    moments = {"count": torch.tensor(float(first["step"]), dtype=torch.float64)} if "step" in first else {}
    for ours, theirs in (*_ADAM.items(), *_OTHERS.items()):
        if first.get(theirs) is not None:
            parts = (state[i][theirs] if i in state else torch.zeros_like(weight) for i, weight in weights)
            moments[ours] = torch.cat([part.detach().cpu().reshape(-1) for part in parts])
    return moments


def to_torch(
    moments: Mapping[str, Tensor], network: nn.Module, optimizer: torch.optim.Optimizer, updates: int
) -> dict[str, Any]:
    """The `state_dict` that a new `optimizer` of `network` would have with these moments."""
    weights, state = _trained(network), dict[int, dict[str, Tensor]]()
    names = _ADAM if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW) else _OTHERS
    for name in names.keys() & moments.keys():
        parts = moments[name].split([weight.numel() for weight in weights.values()])
        for (index, weight), part in zip(weights.items(), parts, strict=True):
            entry = state.setdefault(index, {"step": torch.tensor(float(moments.get("count", updates)))})
            entry[names[name]] = part.view_as(weight)
    return {**optimizer.state_dict(), "state": state}
