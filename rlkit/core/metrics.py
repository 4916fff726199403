"""Numbers that parts report as they train. They are read only when somebody asks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rlkit.core.errors import SpecError
from rlkit.core.state import zeros

_SPAN = 500
TD_ERROR, GRADIENT_NORM = "td_error", "gradient_norm"


class Metric:
    """A moving mean over about the latest 500 calls of `add`."""

    def __init__(self, owner: "Metrics", device: torch.device) -> None:
        self._owner, self.totals = owner, zeros((2,), torch.float64, device)

    def add(self, value: Tensor | float) -> None:
        """Traced, or in plain Python. A tensor counts by its mean, and not at all unless that is finite."""
        if self._owner.is_muted:
            return
        total, weight = self.totals
        mean = value.detach().float().mean() if isinstance(value, Tensor) else torch.full_like(total, value)
        counts = mean.abs() < torch.inf
        total.add_(torch.where(counts, mean - total / _SPAN, 0.0))
        weight.add_(torch.where(counts, 1 - weight / _SPAN, 0.0))


class Metrics:
    """All of one agent's, by name."""

    def __init__(self, is_muted: bool = False) -> None:
        self._metrics: dict[str, Metric] = {}
        self.is_muted = is_muted

    def named(self, name: str, device: torch.device) -> Metric:
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w./-]*", name)):  # What every logger takes.
            raise SpecError(f"a metric's name has letters, digits and any of _ . / -, unlike {name!r}")
        if name not in self._metrics:
            self._metrics[name] = Metric(self, device)
        return self._metrics[name]

    @contextmanager
    def muted(self) -> Iterator[None]:
        was_muted, self.is_muted = self.is_muted, True
        try:
            yield
        finally:
            self.is_muted = was_muted

    def means(self) -> dict[str, float]:
        """Of those that have had a value."""
        return {name: total / weight for name, (total, weight) in self.state_dict().items() if weight}

    def state_dict(self) -> dict[str, Any]:
        return {name: metric.totals.tolist() for name, metric in self._metrics.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A plugin may have gained or lost a metric since."""
        for name in self._metrics.keys() & state.keys():
            totals = self._metrics[name].totals
            totals.copy_(torch.tensor(state[name], dtype=totals.dtype))
