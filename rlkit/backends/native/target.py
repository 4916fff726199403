"""The CPU that code is generated for."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm
import torch

from rlkit.backends.native.jit import Cpu


@dataclass(frozen=True)
class Target:
    cpu: Cpu
    vector_bytes: int
    registers: int

    @property
    def triple(self) -> str:
        return self.cpu[0]

    def lanes(self, dtype: torch.dtype) -> int:
        return self.vector_bytes // max(4, dtype.itemsize)


@cache
def host() -> Target:
    triple = llvm.get_process_triple()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some Arm systems, where the CPU's name implies them.
        features = ""
    name, present = llvm.get_host_cpu_name(), features.split(",")
    if os.environ.get("ATEN_CPU_CAPABILITY") == "avx2" and "+avx2" in present:  # As torch limits itself.
        name, features, present = "x86-64-v3", "", ["+avx"]
    vector_bytes = 64 if "+avx512f" in present else 32 if "+avx" in present else 16
    registers = 16 if triple.startswith("x86") and vector_bytes < 64 else 32
    return Target((triple, name, features), vector_bytes, registers)
