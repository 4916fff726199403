"""The running mean of the loss, added to by compiled steps and read by the loop."""

import math
from typing import Any

import torch
from torch import Tensor

from rlkit.core.state import zeros


class LossMeter:
    def __init__(self, device: torch.device) -> None:
        self.totals = zeros((2,), torch.float64, device)
        self._host = self.totals if device.type == "cpu" else torch.zeros(2, dtype=self.totals.dtype)
        self.seen: Any = self._host.numpy().data
        """The sum and count as the host last saw them. The sum is not finite after a divergence."""
        self._cleared = 0

    @property
    def count(self) -> int:
        """The losses seen since this meter was made."""
        return self._cleared + int(self.seen[1])

    @property
    def mean(self) -> float:
        """Since the meter was last cleared, as far as the host has seen; NaN if there was no update."""
        return self.seen[0] / self.seen[1] if self.seen[1] else math.nan

    def add(self, loss: Tensor) -> None:
        """Traced."""
        self.totals[0].add_(loss.detach())
        self.totals[1].add_(1)

    def download(self) -> None:
        if self._host is not self.totals:
            self._host.copy_(self.totals)

    def take_mean(self) -> float:
        """The mean since the last call."""
        self.download()
        mean = self.mean
        if math.isfinite(self.seen[0]):  # A divergence is left for the loop to find.
            self.clear()
        return mean

    def clear(self) -> None:
        self._cleared = self.count
        self.seen[0] = self.seen[1] = 0.0
        if self._host is not self.totals:
            self.totals.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        return {"totals": self.totals}
