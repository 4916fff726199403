"""The CPU that code is generated for."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm
import torch


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    def lanes(self, dtype: torch.dtype) -> int:
        return self.vector_bytes // max(4, dtype.itemsize)


@cache
def host() -> Target:
    triple = llvm.get_process_triple()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some Arm systems, where the CPU's name implies them.
        features = ""
    present = features.split(",")
    vector_bytes = 64 if "+avx512f" in present else 32 if "+avx" in present else 16
    registers = 16 if triple.startswith("x86") and vector_bytes < 64 else 32
    return Target(triple, llvm.get_host_cpu_name(), features, vector_bytes, registers)
