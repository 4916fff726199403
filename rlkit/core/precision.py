"""Sums and statistics are float64, except on a device that has none."""

import torch
from torch import Tensor

LACK_FLOAT64 = {"mps"}


def available(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """`dtype`, or float32 in place of a float64 that `device` lacks."""
    return torch.float32 if dtype == torch.float64 and device.type in LACK_FLOAT64 else dtype


def widened(values: Tensor) -> Tensor:
    """In the widest float of their device."""
    return values.to(available(torch.float64, values.device))
