"""Refusing what cannot fit, before it is allocated."""

import gc
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from decimal import Decimal
from pathlib import Path, PurePosixPath

import psutil
import torch

from rlkit.core.errors import TooLargeError

USABLE = 0.9
"""The share of a device's memory that may be claimed."""
_ALWAYS_FITS = 64 * 2**20
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_crowding: ContextVar[Mapping[str, range] | None] = ContextVar("crowding", default=None)


class Crowded(BaseException):
    """An agent would fit with fewer workers beside it. Its arguments are a type of device and a size.

    It is no `Exception`, so that no fallback takes it for an agent that is too large.
    """


@contextmanager
def sharing_memory(crowding: Mapping[str, range]) -> Iterator[None]:
    """Raise `Crowded` for these sizes, by type of device: above this worker's share, and within the whole."""
    before = _crowding.set(crowding)
    try:
        yield
    finally:
        _crowding.reset(before)


def gigabytes(size: int) -> str:
    # A table's size can be past the range of a float.
    return f"{Decimal(size) / 10**9:.3g} GB"


def memory_of(device: torch.device) -> int:
    """All of the host's, up to a container's limit. A GPU cannot page, so only what is free of that."""
    if device.type != "cuda":
        return min([psutil.virtual_memory().total, *_container_limits()])
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _container_limits() -> Iterator[int]:
    """Those of this process's cgroup and of each above it, in version 1 or 2."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text(errors="replace").splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            group = PurePosixPath(name.lstrip("/"))
            for folder in (group, *group.parents):
                file = f"memory/{folder}/memory.limit_in_bytes" if controllers else f"{folder}/memory.max"
                with suppress(OSError, ValueError):  # No limit is written as "max".
                    yield int((_CGROUPS / file).read_text())


class MemoryBudget:
    """Adds up what an agent's parts ask for on each device."""

    def __init__(self) -> None:
        self._reserved: Counter[torch.device] = Counter()
        self._available: dict[torch.device, int] = {}

    def reserve(self, size: int, device: torch.device, what: str, advice: str) -> None:
        total = self._reserved[device] + size
        if total > _ALWAYS_FITS:
            if int(total) in (_crowding.get() or {}).get(device.type, ()):
                raise Crowded(device.type, int(total))
            if device not in self._available:  # Once, or what the parts then allocate would count twice.
                gc.collect()  # An earlier agent's replay may be waiting for this.
                self._available[device] = memory_of(device)
            if total > USABLE * (available := self._available[device]):
                has = "the GPU has {} free" if device.type == "cuda" else "the machine or container has {}"
                room = has.format(gigabytes(available))
                raise TooLargeError(f"{what} needs {gigabytes(total)} of memory, but {room}. {advice}")
        self._reserved[device] = total

    @contextmanager
    def unclaimed(self) -> Iterator[None]:
        """For building what an earlier claim has already counted."""
        reserved, self._reserved = self._reserved, Counter()
        try:
            yield
        finally:
            self._reserved = reserved
