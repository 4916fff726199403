"""What a step's function is called with: its addresses and floats, which follow a storage that moves.

Torch swaps a storage's memory in `share_memory_()`, and so whenever a tensor is sent to another process. It
holds the GIL for the swap, as a step does from start to end, so one look on entry is enough.
"""

import ctypes
import struct
from functools import cache
from typing import Any

import torch

from rlkit.backends.native.jit import Slot, resolve
from rlkit.core.errors import CompileError, RlkitError

HEADER = 6
"""The words before the slots: Python's call function, two objects for it, the ends of the watched pairs, and
torch's function for threads, if they are wanted."""
_SEARCHED_WORDS = 10

# Each watched pair is the address of a word inside torch, and what that word held when the table was filled.
ENTER = """%refuse = getelementptr ptr, ptr %table, i64 1
%refill = getelementptr ptr, ptr %table, i64 2
%first.at = getelementptr ptr, ptr %table, i64 3
%end.at = getelementptr ptr, ptr %table, i64 4
%for.at = getelementptr ptr, ptr %table, i64 5
%for = load ptr, ptr %for.at
%python = load ptr, ptr %table
%first = load ptr, ptr %first.at
%end = load ptr, ptr %end.at
br label %watch
watch:
%pair = phi ptr [%first, %entry], [%first, %moved], [%next, %compare]
%all = icmp eq ptr %pair, %end
br i1 %all, label %current, label %compare
compare:
%word = load ptr, ptr %pair
%now = load volatile i64, ptr %word
%before.at = getelementptr i64, ptr %pair, i64 1
%before = load i64, ptr %before.at
%next = getelementptr i64, ptr %pair, i64 2
%same = icmp eq i64 %now, %before
br i1 %same, label %watch, label %moved
moved:
%filler = load ptr, ptr %refill
%filled = call ptr %python(ptr %filler)
%raised = icmp eq ptr %filled, null
br i1 %raised, label %leave, label %watch
leave:
ret ptr null
current:"""
REFUSE = """%refuser = load ptr, ptr %refuse
call ptr %python(ptr %refuser)"""


class StepError(RlkitError, IndexError):
    """A compiled step met a value that eager torch would have refused."""


def _refuse() -> None:
    raise StepError(
        "A compiled step used an index that is out of range, or divided an integer by zero. "
        'Run it with backend="eager" to see where.'
    )


@cache
def _fields() -> tuple[int, int]:
    """Where torch's C++ storage object keeps its address and its size, in bytes from its start."""

    def holding(storage: torch.UntypedStorage) -> list[set[int]]:
        words = (ctypes.c_uint64 * _SEARCHED_WORDS).from_address(storage._cdata)
        values = storage.data_ptr(), storage.nbytes()
        return [{8 * i for i, word in enumerate(words) if word == value} for value in values]

    owned = torch.UntypedStorage(1001, device="cpu")
    borrowed = torch.frombuffer(bytearray(2002), dtype=torch.uint8).untyped_storage()
    seen = [holding(owned), holding(borrowed), holding(owned.resize_(3003))]
    address, size = (set.intersection(*places) for places in zip(*seen, strict=True))
    if len(address) != 1 or len(size) != 1:
        raise CompileError(f"The numba backend cannot find a storage's address in torch {torch.__version__}.")
    return address.pop(), size.pop()


class Table:
    """The step calls it when a watched word has changed, which is always so on the first run.

    `blocks` are the storages that the slots name, each with the number of its bytes that the step can reach.
    """

    def __init__(self, slots: list[Slot], blocks: dict[int, tuple[torch.UntypedStorage, int]]) -> None:
        positions = {block: position for position, block in enumerate(blocks)}
        self._slots = [slot if isinstance(slot, int) else (positions[slot[0]], slot[1]) for slot in slots]
        self.blocks = list(blocks.values())
        watched = [storage._cdata + field for storage, _ in self.blocks for field in _fields()]
        self._pairs: Any = (ctypes.c_uint64 * (2 * len(watched)))()
        self._pairs[::2], self._pairs[1::2] = watched, [-1] * len(watched)
        first = ctypes.addressof(self._pairs)
        call = ctypes.cast(ctypes.pythonapi.PyObject_CallNoArgs, ctypes.c_void_p).value
        header: Any = [call, id(_refuse), id(self), first, first + ctypes.sizeof(self._pairs), 0]
        self.words: Any = (ctypes.c_uint64 * (HEADER + len(slots)))()
        self.words[:HEADER] = header

    def __call__(self) -> None:
        # Read first: if a storage moves while the rest runs, the step sees it and calls again.
        seen = [ctypes.c_uint64.from_address(word).value for word in self._pairs[::2]]
        starts, sizes = seen[::2], seen[1::2]
        for size, (_, reach) in zip(sizes, self.blocks, strict=True):
            if size < reach:
                raise StepError(
                    f"A compiled step uses {reach:,} bytes of a storage that has been resized to {size:,}. "
                    "Give the storage its size back, or compile the step again."
                )
        self.words[HEADER:] = resolve(self._slots, starts)
        self._pairs[1::2] = seen

    def set_parallel_for(self, address: int) -> None:
        self.words[HEADER - 1] = address

    def copy(self) -> tuple[list[Slot], list[bytes]]:
        """The slots and the memory, for `jit.run_on_copy`. There, no check of the step may fail."""
        blocks = [ctypes.string_at(storage.data_ptr(), reach) for storage, reach in self.blocks]
        return [*[0] * HEADER, *self._slots], blocks


def float_slot(value: float, dtype: torch.dtype) -> int:
    number = ctypes.c_float if dtype == torch.float32 else ctypes.c_double
    return struct.unpack("Q", bytes(number(value)).ljust(8, b"\0"))[0]
