"""Refusing what cannot fit, before it is allocated."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

import psutil
import torch

from rlkit.core.errors import TooLargeError

_ALWAYS_FITS = 64 * 2**20


def _gigabytes(size: int) -> str:
    # A table's size can be past the range of a float.
    return f"{Decimal(size) / 10**9:.3g} GB"


def _usable_on_gpu(device: torch.device) -> int:
    """What other processes have left: a GPU, unlike the host, cannot page them out."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)


class MemoryBudget:
    """Adds up what an agent's parts ask for on each device."""

    def __init__(self) -> None:
        self._reserved: Counter[torch.device] = Counter()

    def reserve(self, size: int, device: torch.device, what: str, advice: str) -> None:
        total = self._reserved[device] + size
        if total > _ALWAYS_FITS:
            on_gpu = device.type == "cuda"
            available = _usable_on_gpu(device) if on_gpu else psutil.virtual_memory().total
            if total > 0.9 * available:
                raise TooLargeError(
                    f"{what} needs {_gigabytes(total)}, but the {'GPU' if on_gpu else 'machine'} has "
                    f"{_gigabytes(available)} of memory. {advice}"
                )
        self._reserved[device] = total

    @contextmanager
    def unclaimed(self) -> Iterator[None]:
        """For building what an earlier claim has already counted."""
        reserved, self._reserved = self._reserved, Counter()
        try:
            yield
        finally:
            self._reserved = reserved
