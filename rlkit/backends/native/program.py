"""A whole step: the source of one function, the table that it is called with, and its scratch memory."""

import ctypes
import struct
from collections import defaultdict

import torch

from rlkit.backends.native.expr import Buffer, Expr
from rlkit.backends.native.kernel import Address, Kernel
from rlkit.backends.native.loop import Loop
from rlkit.backends.native.target import host
from rlkit.core.errors import RlkitError

ENTRY = "step"
_CACHE_LINE = 64


class StepError(RlkitError, IndexError):
    """A compiled step met a value that eager torch would have refused."""


_MESSAGE = ctypes.create_string_buffer(
    b"A compiled step used an index that is out of range, or divided an integer by zero. "
    b'Run it with backend="eager" to see where.'
)
# The table starts with these, so that the step raises its own error and Python has nothing to check.
_RAISE = (
    ctypes.cast(ctypes.pythonapi.PyErr_SetString, ctypes.c_void_p).value,
    id(StepError),
    ctypes.addressof(_MESSAGE),
)
_FAIL = """fail:
%error = getelementptr ptr, ptr %table, i64 1
%message = getelementptr ptr, ptr %table, i64 2
%0 = load ptr, ptr %table
%1 = load ptr, ptr %error
%2 = load ptr, ptr %message
call void %0(ptr %1, ptr %2)
br label %done"""


def _denormal_flushing() -> tuple[str, str, str]:
    """Declarations, and the instructions that turn flushing on and put it back."""
    if host().triple.startswith("x86"):
        return (
            "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
            "%saved = alloca i32\n%wanted = alloca i32\ncall void @llvm.x86.sse.stmxcsr(ptr %saved)\n"
            f"%flags = load i32, ptr %saved\n%flushing = or i32 %flags, {0x8040}\n"
            "store i32 %flushing, ptr %wanted\ncall void @llvm.x86.sse.ldmxcsr(ptr %wanted)",
            "call void @llvm.x86.sse.ldmxcsr(ptr %saved)",
        )
    if host().triple.startswith(("aarch64", "arm64")):
        return (
            "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
            f"%flags = call i64 @llvm.aarch64.get.fpcr()\n%flushing = or i64 %flags, {1 << 24}\n"
            "call void @llvm.aarch64.set.fpcr(i64 %flushing)",
            "call void @llvm.aarch64.set.fpcr(i64 %flags)",
        )
    return "", "", ""


def _source(kernels: list[Kernel]) -> str:
    functions: dict[str, int] = {}
    calls, position = [], len(_RAISE)
    for i, kernel in enumerate(kernels):
        number = functions.setdefault(kernel.code.text(), len(functions))
        calls.append(f"%t{i} = getelementptr i64, ptr %table, i64 {position}")
        calls.append(f"%r{i} = call i1 @k{number}(ptr %t{i})")
        if kernel.code.can_fail:
            calls.append(f"br i1 %r{i}, label %fail, label %b{i}\nb{i}:")
        position += len(kernel.slots)
    declarations, flush, restore = _denormal_flushing()
    return "\n".join(
        [
            declarations,
            *sorted({line for kernel in kernels for line in kernel.code.declarations}),
            *(
                f"define internal i1 @k{n}(ptr %table) nounwind {{\n{body}\n}}"
                for body, n in functions.items()
            ),
            f"define void @{ENTRY}(ptr %table) nounwind {{\nentry:",
            *(flush, *calls, "br label %done", _FAIL, "done:", restore, "ret void\n}"),
        ]
    )


def _scratch_offsets(loops: list[Loop]) -> tuple[dict[Buffer, int], int]:
    """Where each temporary goes, and the total size. Reusing the last block freed keeps the step in cache."""
    used = [
        [a.place.buffer for a in loop.reads + loop.writes if a.place.buffer.storage is None] for loop in loops
    ]
    last_use = {buffer: i for i, buffers in enumerate(used) for buffer in buffers}
    free: dict[int, list[int]] = defaultdict(list)
    offsets: dict[Buffer, int] = {}
    total = 0
    for i, buffers in enumerate(used):
        sizes = {buffer: -(-buffer.nbytes // _CACHE_LINE) * _CACHE_LINE for buffer in buffers}
        for buffer, size in sizes.items():
            if buffer not in offsets:
                offsets[buffer], total = (free[size].pop(), total) if free[size] else (total, total + size)
        for buffer, size in sizes.items():
            if last_use[buffer] == i:
                free[size].append(offsets[buffer])
    return offsets, total


class Program:
    def __init__(self, loops: list[Loop]) -> None:
        kernels = [Kernel(loop) for loop in loops]
        entries = [entry for kernel in kernels for entry in kernel.slots]
        self.source = _source(kernels)
        self._offsets, size = _scratch_offsets(loops)
        self._scratch = torch.empty(size, dtype=torch.uint8, device="cpu")
        # The table holds only their addresses.
        self._storages = [entry.buffer.storage for entry in entries if isinstance(entry, Address)]
        packed = struct.pack(f"{len(_RAISE)}Q", *_RAISE) + b"".join(map(self._pack, entries))
        self.table = (ctypes.c_uint64 * (len(packed) // 8)).from_buffer_copy(packed)

    def _pack(self, entry: Address | Expr) -> bytes:
        if isinstance(entry, Expr):
            number = ctypes.c_float if entry.dtype == torch.float32 else ctypes.c_double
            return bytes(number(entry.data)).ljust(8, b"\0")
        buffer, offset = entry
        start = self._scratch.data_ptr() + self._offsets[buffer] if buffer.storage is None else buffer.start
        return struct.pack("Q", start + offset)
