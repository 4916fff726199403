"""Choosing a device and a backend."""

from typing import get_args

import torch
from torch import nn

from rlkit.backends import BackendName
from rlkit.core.errors import SpecError
from rlkit.core.layout import Layout
from rlkit.parts.networks.tables import QTable
from rlkit.specs.spec import suggest

CPU = torch.device("cpu")
_FASTEST: dict[str, BackendName] = {"cpu": "numba", "cuda": "cuda-graph", "mps": "eager"}
# Below these, the round trip to a GPU on every step takes longer than the whole step on a CPU.
_GPU_WEIGHTS = 250_000
_GPU_IMAGE_BYTES = 4096


def parse_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in _FASTEST:
        raise SpecError(f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps', not {name!r}")
    if device.type == "cpu":
        return CPU
    if (device.index or 0) >= torch.get_device_module(device).device_count():
        raise SpecError(f"device {name!r} was asked for, but torch sees no such GPU. Use 'cpu' or 'auto'")
    if device.type == "mps":
        return torch.device("mps", 0)
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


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
        raise SpecError(f"backend {name!r} does not run on {device}. Use 'auto', which is {fastest!r} there")
    return "eager" if name == "eager" else fastest
