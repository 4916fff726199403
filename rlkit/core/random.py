"""Random streams written in plain torch, so every backend and device draws the same numbers."""

import hashlib
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rlkit.core.precision import LACK_FLOAT64, available

# SplitMix64 (Steele, Lea and Flood, 2014). Its constants are written as signed 64-bit integers.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_MIXERS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
_MANY = 2**14
_GLOBAL_GENERATOR = threading.RLock()


def derive_seed(seed: int, path: str) -> int:
    """A 63-bit seed that depends on nothing but the agent's seed and a part's path."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{path}".encode()).digest()[:8]) >> 1


@contextmanager
def seeding_torch(seed: int) -> Iterator[None]:
    """Seed the global generator, which torch's initialisers draw from, and put it back after."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _shift_right(bits: Tensor, count: int) -> Tensor:
    # torch has no unsigned shift, so the copies of the sign bit are masked off.
    return (bits >> count) & (2 ** (64 - count) - 1)


class Stream:
    """A random stream whose whole state is one int64 tensor. It can be used inside a compiled step."""

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.state = torch.tensor(seed, dtype=torch.int64, device=device)
        self.deterministic = False
        """True during a deterministic prediction, when a part that adds noise must leave it out."""

    def _bits(self, shape: tuple[int, ...], count: int) -> Tensor:
        size = math.prod(shape)
        # Many counters come as rows and columns, or a compiled step would read each from a table.
        width = math.gcd(size, 1024) if size > _MANY else max(1, size)
        starts = self.state + torch.arange(0, size, width, device=self.state.device)[:, None] * _GOLDEN
        bits = starts + torch.arange(1, width + 1, device=self.state.device) * _GOLDEN
        self.state.add_((size * _GOLDEN + 2**63) % 2**64 - 2**63)
        for shift, factor in _MIXERS:
            bits = (bits ^ _shift_right(bits, shift)) * factor
        return _shift_right(bits ^ _shift_right(bits, 31), 64 - count).reshape(shape)

    def uniform(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Uniform on the open interval (0, 1), in float32 or float64."""
        dtype = available(dtype, self.state.device)
        count = 52 if dtype == torch.float64 else 23
        return (self._bits(shape, count).to(dtype) + 0.5) * 2.0**-count

    def normal(self, *shape: int) -> Tensor:
        """Standard normal, by the Box-Muller transform."""
        radius, angle = self.uniform(2, *shape)
        return torch.sqrt(-2 * torch.log(radius)) * torch.cos(2 * math.pi * angle)

    def integers(self, high: int | Tensor, *shape: int) -> Tensor:
        """Uniform on 0 .. high - 1."""
        if self.state.device.type in LACK_FLOAT64:  # A float32 would pass over most of a large range.
            return self._bits(shape, 62) % (high + (high == 0))
        return (self.uniform(*shape, dtype=torch.float64) * high).long()

    def choice(self, weights: Tensor) -> Tensor:
        """One index `[B]` for each row of `weights` `[B, A]`. An index of weight zero is never drawn."""
        cumulative = weights.cumsum(-1)
        threshold = self.uniform(weights.shape[0], 1) * cumulative[:, -1:]
        return (cumulative < threshold).sum(-1)

    def state_dict(self) -> dict[str, Tensor]:
        return {"state": self.state}
