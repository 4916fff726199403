"""How many workers this machine's memory holds, and each one's share of it."""

import os

import torch

from rlkit.core.memory import USABLE, memory_of
from rlkit.engine import parse_device

# What a worker takes before it builds an agent: torch on the host, and CUDA's context on a GPU.
_EMPTY_WORKER = {"cpu": {"cpu": 250 * 10**6}, "cuda": {"cpu": 10**9, "cuda": 600 * 10**6}}


class Room:
    def __init__(self, device: str) -> None:
        self._empty = _EMPTY_WORKER[device]
        self.memory = {kind: memory_of(parse_device(kind)) for kind in self._empty}
        self.environment = {"CUDA_VISIBLE_DEVICES": _current_gpu()} if device == "cuda" else {}
        """With it, a worker's `cuda` is the GPU that was measured."""

    def workers_for(self, kind: str, size: int) -> int:
        """If each one's agent takes `size` bytes of that type of device."""
        return max(1, self._usable(kind) // (size + self._empty[kind]))

    def crowding(self, workers: int) -> dict[str, range]:
        """By type of device, the sizes of an agent that fit only with fewer workers."""
        return {
            kind: range(self._usable(kind) // workers - empty + 1, self._usable(kind) + 1)
            for kind, empty in self._empty.items()
            if workers > 1
        }

    def _usable(self, kind: str) -> int:
        return int(USABLE * self.memory[kind])


def _current_gpu() -> str:
    visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), torch.cuda.current_device()
    return visible.split(",")[index] if visible else str(index)
