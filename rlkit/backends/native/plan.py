"""A lowered step as plain data, which the cache can keep: its code, and where its memory goes."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from rlkit.backends.history import bytes_of
from rlkit.backends.native import jit
from rlkit.backends.native.expr import Buffer, Expr
from rlkit.backends.native.graph import Statement
from rlkit.backends.native.kernel import Address, Kernel
from rlkit.backends.native.loop import Loop
from rlkit.backends.native.source import module_source
from rlkit.backends.native.splitting import choose_splits, in_parts
from rlkit.backends.native.table import float_slot
from rlkit.backends.native.torch_calls import TorchCall

_CACHE_LINE = 64


class Compiled(NamedTuple):
    source: str
    slots: list[jit.Slot]
    reaches: dict[int, int]
    """How many bytes of each block it can touch."""
    has_splits: bool


class Called(NamedTuple):
    operation: int
    """Its position in the history."""
    homes: dict[int, tuple[int, int]]
    """For each of the operation's blocks, one of the plan's and a byte in it."""


class Plan(NamedTuple):
    """Its blocks are the history's captured storages, then the scratch memory, then the constants."""

    parts: list[Compiled | Called]
    scratch_bytes: int
    constants: list[bytes]


def _scratch_offsets(statements: Sequence[Statement]) -> tuple[dict[Buffer, int], int]:
    """Where each temporary goes, and the total size. Reusing the last block freed keeps the step in cache."""
    used = [[buffer for buffer in one.buffers if buffer.storage is None] for one in statements]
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


def make_plan(statements: Sequence[Statement], captured: Sequence[Buffer]) -> Plan:
    statements = [part for one in statements for part in (in_parts(one) if isinstance(one, Loop) else [one])]
    offsets, scratch_bytes = _scratch_offsets(statements)
    homes = {buffer: (block, 0) for block, buffer in enumerate(captured)}
    homes |= {buffer: (len(captured), offset) for buffer, offset in offsets.items()}
    constants: dict[bytes, int] = {}
    for buffer in (buffer for one in statements for buffer in one.buffers):
        if buffer not in homes and buffer.storage is not None:
            homes[buffer] = (
                len(captured) + 1 + constants.setdefault(bytes_of(buffer.storage), len(constants)),
                0,
            )
    splits = choose_splits([one for one in statements if isinstance(one, Loop)])

    def slot(entry: Address | Expr | None) -> jit.Slot:
        if isinstance(entry, Address):
            block, start = homes[entry.buffer]
            return block, start + entry.offset
        return 0 if entry is None else float_slot(entry.data, entry.dtype)

    def compiled(loops: list[Loop]) -> Compiled:
        kernels = [Kernel(loop, splits.get(loop)) for loop in loops]
        reaches: dict[int, int] = {}
        for place, _, high in (access for loop in loops for access in loop.reads + loop.writes):
            block, start = homes[place.buffer]
            reaches[block] = max(reaches.get(block, 0), start + high - place.buffer.start)
        slots = [slot(entry) for kernel in kernels for entry in kernel.slots]
        return Compiled(module_source(kernels), slots, reaches, any(kernel.split for kernel in kernels))

    parts: list[Compiled | Called] = []
    for call, loops in groupby(statements, lambda one: one if isinstance(one, TorchCall) else None):
        if isinstance(call, TorchCall):
            parts.append(Called(call.number, {block: homes[home] for block, home in call.homes.items()}))
        else:
            parts.append(compiled([loop for loop in loops if isinstance(loop, Loop)]))
    return Plan(parts, scratch_bytes, list(constants))
