"""The loops of a step as it is translated, and where each tensor's elements are."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlkit.backends.native.assembler import TYPES
from rlkit.backends.native.expr import Buffer, Expr, Index, Place, axes, lift, load
from rlkit.backends.native.loop import Loop, Reduction, Store
from rlkit.backends.native.torch_calls import TorchCall
from rlkit.core.errors import CompileError, UnsupportedOperationError

Statement = Loop | TorchCall


class Order(NamedTuple):
    """Where a buffer has the elements that the step sees one after another, as an array of `sizes`."""

    dtype: torch.dtype
    sizes: list[int]
    strides: list[int]


class Origin(NamedTuple):
    kind: str
    operands: tuple[Tensor, ...]
    buffers: list[Buffer]
    """Of the result and of each operand."""
    time: int
    """The number of statements so far."""


@dataclass(eq=False)
class Contents:
    """What a storage holds at this point of the step."""

    storage: torch.UntypedStorage
    number: int
    buffer: Buffer | None = None
    captured: bool = False
    """Whether it was there before the step."""
    constant: bool = False
    """Whether it was made in the step from numbers alone. Only then are its bytes its value."""
    fill: tuple[torch.dtype, Any] | None = None
    """The one value of a constant that was made by filling."""
    order: Order | None = None
    """Set while the buffer has the elements in another order than the step sees."""
    origin: Origin | None = None


def require_supported(dtype: torch.dtype) -> None:
    if dtype not in TYPES:
        raise UnsupportedOperationError(f"The numba backend has no {dtype}.")


class Graph:
    """Results of traced operations are placeholders: real tensors of which only the layout means anything."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.contents: dict[int, Contents] = {}
        self._packed: dict[Any, Tensor] = {}
        self._scratch_start = 0

    def find(self, x: Tensor, *, captured: bool = True, constant: bool = False) -> Contents:
        """The contents of the storage of `x`. The flags describe it if it is new."""
        storage = x.untyped_storage()
        if storage._cdata not in self.contents:
            buffer = Buffer(storage.data_ptr(), storage.nbytes(), storage) if captured else None
            self.contents[storage._cdata] = Contents(storage, len(self.contents), buffer, captured, constant)
        return self.contents[storage._cdata]

    @contextmanager
    def undoing_on_error(self, inputs: Sequence[Tensor]) -> Iterator[None]:
        """For the rule of an operation on `inputs`, which may give up when it is part done."""
        length, before = len(self.statements), [copy.copy(self.find(x)) for x in inputs]
        try:
            yield
        except Exception:
            del self.statements[length:]
            self.contents |= {contents.storage._cdata: contents for contents in before}
            self._packed.clear()
            raise

    def _scratch(self, nbytes: int) -> Buffer:
        self._scratch_start -= nbytes
        return Buffer(self._scratch_start, nbytes)

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        with torch._C._DisableTorchDispatch():
            x = torch.empty(tuple(shape), dtype=dtype, device="cpu")
        self.find(x, captured=False).buffer = self._scratch(x.nbytes)
        return x

    def buffer(self, x: Tensor) -> Buffer:
        contents = self.find(x)
        if contents.buffer is None:
            with torch._C._DisableTorchDispatch():
                frozen = contents.storage.clone()
            contents.buffer = Buffer(frozen.data_ptr(), frozen.nbytes(), frozen)
        return contents.buffer

    def place(self, x: Tensor, coordinates: Sequence[Index]) -> Place:
        require_supported(x.dtype)
        at = Index.combine(int(x.storage_offset()), zip(coordinates, x.stride(), strict=True))
        return Place(self.buffer(x), x.dtype, at)

    def read(self, x: Tensor, coordinates: Sequence[Index]) -> Expr:
        """An element of `x`, which is broadcast to as many axes as there are `coordinates`."""
        fill = self.find(x).fill
        if fill and fill[0] == x.dtype:
            return lift(fill[1], x.dtype)
        own = zip(coordinates[len(coordinates) - x.ndim :], x.shape, strict=True)
        return load(self.place(x, [Index() if size == 1 else at for at, size in own]))

    def add(self, loop: Loop) -> None:
        if math.prod(loop.sizes):
            self.statements.append(loop)

    def compute(self, shape: Sequence[int], value: Expr, *, pinned: bool = False) -> Tensor:
        """A new tensor that holds `value` at each point of `shape`."""
        out = self.empty(shape, value.dtype)
        self.add(Loop(tuple(shape), (Store(self.place(out, axes(shape)), value),), pinned=pinned))
        return out

    def copy(self, x: Tensor) -> Tensor:
        return self.compute(x.shape, self.read(x, axes(x.shape)))

    def packed(self, x: Tensor) -> Tensor:
        """A contiguous copy for a product to read. A recurrent layer's weights are copied only once."""
        key = self.find(x), x.dtype, x.storage_offset(), x.shape, x.stride()
        if key not in self._packed or not self.origin(self._packed[key], "copy"):
            self._packed[key] = self.compute(x.shape, self.read(x, axes(x.shape)), pinned=True)
        self.note_origin(self._packed[key], "copy", x)
        return self._packed[key]

    def reduce(
        self, sizes: Sequence[int], reduction: Reduction, *, dtype: Any = None, pinned: bool = False
    ) -> Tensor:
        shape = sizes if reduction.running else sizes[: len(sizes) - reduction.rank]
        out = self.empty(shape, dtype or reduction.body.dtype)
        store = Store(self.place(out, axes(shape)), Expr("reduced", reduction.body.dtype).to(out.dtype))
        self.add(Loop(tuple(sizes), (store,), reduction, pinned))
        return out

    def apart(self, x: Tensor, destination: Tensor) -> Tensor:
        """`x`, copied if writing to `destination` could change it."""
        a, b = self.find(x).buffer, self.find(destination).buffer
        return self.copy(x) if a and b and a.overlaps(b) else x

    def note_origin(self, x: Tensor, kind: str, *operands: Tensor) -> None:
        """Says what the whole storage of `x` was made from, so that a later rule can use that instead."""
        buffers = [self.buffer(one) for one in (x, *operands)]
        self.find(x).origin = Origin(kind, operands, buffers, len(self.statements))

    def origin(self, x: Tensor, kind: str) -> tuple[Tensor, ...]:
        """The operands that were noted for `x`, unless it or they have changed since."""
        origin = self.find(x).origin
        if not origin or origin.kind != kind:
            return ()
        has_moved = [self.find(one).buffer for one in (x, *origin.operands)] != origin.buffers
        written = (buffer for statement in self.statements[origin.time :] for buffer in statement.written)
        return (
            ()
            if has_moved or any(a.overlaps(b) for a in written for b in origin.buffers)
            else origin.operands
        )

    def open(self, x: Tensor) -> None:
        """Comes before a write to part of `x`: a constant moves to scratch, to be fresh on each run."""
        if any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.stride(), strict=True)):
            raise CompileError("The step writes to an expanded tensor. Clone it first.")
        contents = self.find(x)
        if contents.constant:
            whole = x.as_strided([contents.storage.nbytes() // x.itemsize], [1], 0)
            contents.buffer = self.find(self.copy(whole)).buffer
            contents.constant, contents.fill = False, None

    def write(self, x: Tensor, source: Tensor) -> Tensor:
        source.expand(x.shape)  # Raises if the shapes do not fit.
        contents, at = self.find(x), axes(x.shape)
        if not contents.captured and x.is_contiguous() and x.nbytes == contents.storage.nbytes():
            # A buffer that is written only once can be fused away, so each version gets its own.
            contents.buffer = self.find(self.compute(x.shape, self.read(source, at).to(x.dtype))).buffer
            contents.constant, contents.fill = False, None
            return x
        self.open(x)
        value = self.read(self.apart(source, x), at).to(x.dtype)
        self.add(Loop(tuple(x.shape), (Store(self.place(x, at), value),)))
        return x
