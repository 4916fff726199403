"""A whole step: the source of one function, the table that it is called with, and its scratch memory."""

import ctypes
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch

from rlkit.backends.native import jit
from rlkit.backends.native.cache import cached
from rlkit.backends.native.expr import Buffer, Expr
from rlkit.backends.native.kernel import Address, Kernel
from rlkit.backends.native.loop import Loop
from rlkit.backends.native.table import ENTER, HEADER, REFUSE, Table, float_slot
from rlkit.backends.native.target import host

_CACHE_LINE = 64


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
    calls, position = [], HEADER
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
            f"define void @{jit.ENTRY}(ptr %table) nounwind {{\nentry:",
            *(ENTER, flush, *calls, restore, "ret void"),
            *("fail:", restore, REFUSE, "ret void\n}"),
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


def _reaches(loops: list[Loop]) -> dict[Buffer, int]:
    """How many bytes of each buffer the step can touch."""
    reaches: dict[Buffer, int] = defaultdict(int)
    for place, _, high in (access for loop in loops for access in loop.reads + loop.writes):
        reaches[place.buffer] = max(reaches[place.buffer], high - place.buffer.start)
    return reaches


class Program:
    def __init__(self, loops: list[Loop]) -> None:
        kernels = [Kernel(loop) for loop in loops]
        self.source = _source(kernels)
        offsets, size = _scratch_offsets(loops)
        blocks = [(torch.UntypedStorage(size, device="cpu"), size)]
        starts = {buffer: (0, offset) for buffer, offset in offsets.items()}
        for buffer, reach in _reaches(loops).items():
            if buffer.storage is not None:
                starts[buffer] = len(blocks), 0
                blocks.append((buffer.storage, reach))

        def slot(entry: Address | Expr) -> jit.Slot:
            if isinstance(entry, Expr):
                return float_slot(entry.data, entry.dtype)
            block, start = starts[entry.buffer]
            return block, start + entry.offset

        self.table = Table([slot(entry) for kernel in kernels for entry in kernel.slots], blocks)

    def load(self) -> Callable[[], None]:
        source, cpu = self.source, host().cpu
        code = cached(f"{cpu} {jit.VERSION}\n{source}", lambda: jit.machine_code(source, cpu))
        run = partial(jit.link(code, source, cpu), ctypes.byref(self.table.words))
        run.owns = self.table  # type: ignore[attr-defined]
        return run
