"""The operations of one call of a step, with everything that a replay would freeze and with no values."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlkit.core.errors import CompileError


class View(NamedTuple):
    """Where a tensor's elements are."""

    block: int
    """A position in `History.captured`, or a negative number for memory that the step has made."""
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_conjugate: bool = False

    @property
    def span(self) -> int:
        """The elements of its block up to its last."""
        reaches = (max(0, size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + 1 + sum(reaches)

    def __repr__(self) -> str:
        return tuple.__repr__(self)

    def on(self, storage: torch.UntypedStorage, start: int = 0) -> Tensor:
        """The tensor, if its block begins at byte `start` of `storage`."""
        x = torch.empty(0, dtype=self.dtype, device="cpu")
        x.set_(storage, start // self.dtype.itemsize + self.offset, self.shape, self.strides)
        return x.conj() if self.is_conjugate else x


class Operation(NamedTuple):
    """It has a `View` for each tensor. The one argument of `torch.tensor([...])` is its bytes."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None


def leaves(values: Iterable[Any], kind: type = Tensor) -> Iterator[Any]:
    for value in values:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, list | tuple):
            yield from leaves(value, kind)


def map_leaves(change: Callable[[Any], Any], value: Any, kind: type = Tensor) -> Any:
    """An operation's arguments or results, with each tensor or view changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)([map_leaves(change, x, kind) for x in value])
    if isinstance(value, dict):
        return {name: map_leaves(change, item, kind) for name, item in value.items()}
    return value


def is_literal(op: Any, args: Any) -> bool:
    """Whether this is torch.tensor([...]). torch.from_numpy looks the same, but its memory is not torch's."""
    return op is torch.ops.aten.lift_fresh.default and args[0].untyped_storage().resizable()


def bytes_of(storage: torch.UntypedStorage) -> bytes:
    return ctypes.string_at(storage.data_ptr(), storage.nbytes())


def storage_holding(content: bytes) -> torch.UntypedStorage:
    storage = torch.UntypedStorage(len(content), device="cpu")
    ctypes.memmove(storage.data_ptr(), content, len(content))
    return storage


class History:
    """`own_block` numbers the memory that the step has made, and gives None for any other."""

    def __init__(self, own_block: Callable[[Tensor], int | None]) -> None:
        self._own_block = own_block
        self.operations: list[Operation] = []
        self.captured: list[torch.UntypedStorage] = []
        """The storages that were there before the step."""
        self._positions: dict[int, int] = {}

    def view(self, x: Tensor) -> View:
        if (block := self._own_block(x)) is None:
            storage = x.untyped_storage()
            block = self._positions.setdefault(storage._cdata, len(self.captured))
            if block == len(self.captured):
                self.captured.append(storage)
        return View(block, x.dtype, int(x.storage_offset()), tuple(x.shape), x.stride(), x.is_conj())

    def has_captured(self, x: Tensor) -> bool:
        return x.untyped_storage()._cdata in self._positions

    def describe(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Operation:
        if is_literal(op, args):
            with torch._C._DisableTorchDispatch():
                return Operation(op, (bytes_of(args[0].cpu().untyped_storage()),), {})
        return Operation(op, map_leaves(self.view, args), kwargs and map_leaves(self.view, kwargs))

    def lines(self) -> list[str]:
        return [f"{op} {rest}" for op, *rest in self.operations]

    def require_same(self, other: "History") -> None:
        # The text is slower to make, but in it a NaN equals itself.
        lines = () if self.operations == other.operations else zip_longest(self.lines(), other.lines())
        place = next(((mine or theirs).split()[0] for mine, theirs in lines if mine != theirs), None)
        # A storage equals itself wherever it has moved, and any at the same address.
        pairs = zip(self.captured, other.captured, strict=True)
        if place or any(a is not b and a.data_ptr() != b.data_ptr() for a, b in pairs):
            raise CompileError(
                f"The step differs from one call to the next, at {place or 'a tensor that it reads'}: it "
                "depends on Python state or a NumPy generator. Keep what changes in a tensor, in place."
            )
