"""Choosing a device and a backend, and moving arrays between the host and a device."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.backends import BackendName
from rlkit.core.data import Batch, Transition, map_tensors
from rlkit.core.errors import SpecError
from rlkit.core.layout import Layout
from rlkit.core.protocols import ReplayBuffer
from rlkit.parts.networks.tables import QTable
from rlkit.specs.spec import suggest

CPU = torch.device("cpu")
_FASTEST: dict[str, BackendName] = {"cpu": "numba", "cuda": "cuda-graph"}
# Below these, the round trip to a GPU on every step takes longer than the whole step on a CPU.
_GPU_WEIGHTS = 250_000
_GPU_IMAGE_BYTES = 4096


def parse_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in _FASTEST:
        raise SpecError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    if device.type == "cpu":
        return CPU
    if (device.index or 0) >= torch.cuda.device_count():
        raise SpecError(f"device {name!r} was asked for, but torch sees no such GPU. Use 'cpu' or 'auto'")
    return torch.device("cuda", device.index or 0)


def gains_from_gpu(network: nn.Module, layout: Layout) -> bool:
    if isinstance(network, QTable):
        return False
    pixels = sum(leaf.nbytes for leaf in layout.leaves.values() if leaf.image_axes is not None)
    return pixels >= _GPU_IMAGE_BYTES or sum(part.numel() for part in network.parameters()) >= _GPU_WEIGHTS


def choose_backend(name: str, device: torch.device) -> BackendName:
    if name not in (known := ["auto", *get_args(BackendName)]):
        raise SpecError(f"unknown backend {name!r}. {suggest(name, known)}")
    fastest = _FASTEST.get(device.type, "cuda-graph")
    if name not in ("auto", "eager", fastest):
        raise SpecError(f"backend {name!r} does not run on {device}; {fastest!r} and 'eager' do")
    return "eager" if name == "eager" else fastest


class Mirror:
    """Tensors on a device that stand for NumPy arrays. On the CPU they are the arrays themselves."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pairs: list[tuple[Tensor, Tensor]] = []

    def __call__(self, array: np.ndarray) -> Tensor:
        host = torch.from_numpy(array)
        tensor = host.to(self._device)
        if tensor is not host:
            self._pairs.append((host, tensor))
        return tensor

    def upload(self) -> None:
        for host, tensor in self._pairs:
            tensor.copy_(host, non_blocking=True)

    def download(self) -> None:
        for host, tensor in self._pairs:
            host.copy_(tensor)


class HostReplay:
    """A buffer that is too large for the GPU, kept in the host's memory."""

    def __init__(self, buffer: ReplayBuffer, device: torch.device) -> None:
        self._buffer = buffer
        self._to_device: Callable[[Tensor], Any] = lambda tensor: tensor.to(device)

    def add(self, transition: Transition) -> None:
        self._buffer.add(map_tensors(Tensor.cpu, transition))

    def sample(self, size: int) -> Batch:
        self._sampled = self._buffer.sample(size)
        batch: Batch = map_tensors(self._to_device, self._sampled)
        return batch

    def take_errors(self, batch: Batch, errors: Tensor) -> None:
        self._buffer.take_errors(self._sampled, errors.cpu())
