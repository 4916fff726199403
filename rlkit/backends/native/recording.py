"""Runs a step once in torch, without its writes, to list its operations and the layout of each result."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from rlkit.backends.draws import can_draw, draw, needs_seed, new_seed, seeded
from rlkit.backends.history import History, View, is_literal, leaves, map_leaves
from rlkit.backends.tracing import NESTING, OperationMode, host_read_error, is_composite, tracing
from rlkit.core.errors import CompileError, UnsupportedOperationError
from rlkit.core.random import Stream

_VIEWS = ("_unsafe_view", "unsafe_split", "t_", "transpose_", "squeeze_", "unsqueeze_", "detach_")
_LARGE_BYTES = 2**20


@cache
def is_view(op: Any) -> bool:
    return op.is_view or op.overloadpacket.__name__ in _VIEWS or op.namespace == "profiler"


@cache
def _written_arguments(op: Any) -> list[tuple[int, str]]:
    arguments = enumerate(op._schema.arguments)
    return [(place, one.name) for place, one in arguments if one.alias_info and one.alias_info.is_write]


def written_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return [args[place] if place < len(args) else kwargs.get(name) for place, name in _written_arguments(op)]


@cache
def may_write_unannounced(op: Any) -> bool:
    return "batch_norm" in op.name() or op.namespace != "aten"


@cache
def _require_replayable(op: Any) -> None:
    if "_nested_tensor_from_mask" in op.name():
        raise UnsupportedOperationError(NESTING)
    gives_numbers = any("Tensor" not in str(one.type) for one in op._schema.returns)
    if torch.Tag.data_dependent_output in op.tags or (gives_numbers and op.name() != "aten::is_same_size"):
        raise host_read_error(str(op))
    if torch.Tag.inplace_view in op.tags:
        raise UnsupportedOperationError(f"The numba backend cannot follow {op}.")


def _require_fixed_shapes(op: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Torch has marked those of its own operations whose shapes depend on values, and a user has not."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    if op._schema.returns:
        fakes = FakeTensorMode(allow_fallback_kernels=False)
        try:
            args, kwargs = map_leaves(fakes.from_tensor, (args, kwargs))
            with fakes:
                op(*args, **kwargs)
        except Exception as error:
            raise UnsupportedOperationError(
                f"The shape of the result of {op} may depend on values. If not, say so with register_fake."
            ) from error


def _like(x: Tensor, value: float | None = None) -> Tensor:
    """Other memory with the strides of `x`, and with its elements or else `value`."""
    span = View(0, x.dtype, 0, x.shape, x.stride()).span
    flat = (
        x.as_strided([span], [1]).clone() if value is None and x.numel() else x.new_full([span], value or 0)
    )
    return flat.as_strided(x.shape, x.stride())


class _Recorder(OperationMode):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self._stream = stream
        # A weak reference lets a result's memory go, and keeps any other storage from taking its identity.
        self._own: dict[int, tuple[int, StorageWeakRef]] = {}
        self.history = History(self._own_block)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_composite(op):
            return self.expand(op, args, kwargs)
        if is_view(op) and not is_literal(op, args):
            return op(*args, **kwargs)
        _require_replayable(op)
        if op.namespace != "aten":
            _require_fixed_shapes(op, args, kwargs)
        if can_draw(op):
            with self:
                return draw(self._stream, op, args, kwargs)
        if needs_seed(op, args):
            with self:
                kwargs = {**kwargs, "generator": new_seed(self._stream)}
        operation = self.history.describe(op, args, kwargs)
        written = written_by(op, args, kwargs)
        result = self._rehearse(op, args, seeded(kwargs), written)
        if op._schema.is_mutable and self.history.describe(op, args, kwargs) != operation:
            raise UnsupportedOperationError(f"The numba backend cannot follow {op} as it resizes its output.")
        for x in leaves([result]):
            if not any(x is one for one in leaves(written)):
                self._adopt(op, x)
        self.history.operations.append(operation._replace(result=map_leaves(self.history.view, result)))
        return result

    def _own_block(self, x: Tensor) -> int | None:
        if not x.is_cpu or x.layout != torch.strided:
            raise UnsupportedOperationError(
                f"The numba backend cannot use a {x.layout} tensor on {x.device}."
            )
        if x.is_neg() or x._is_zerotensor():
            raise UnsupportedOperationError(
                "The numba backend cannot use a tensor that torch negates or zeroes lazily."
            )
        found = self._own.get(x.untyped_storage()._cdata)
        return found and found[0]

    def _adopt(self, op: Any, x: Tensor) -> None:
        if self._own_block(x) is not None or self.history.has_captured(x):
            raise UnsupportedOperationError(f"The numba backend cannot follow the memory that {op} shares.")
        storage = x.untyped_storage()
        self._own[storage._cdata] = ~len(self._own), StorageWeakRef(storage)

    def _rehearse(self, op: Any, args: Any, kwargs: dict[str, Any], written: list[Any]) -> Any:
        """Torch's result. It leaves alone the tensors that were there before the step."""
        spared = [x for x in leaves(written) if self._own_block(x) is None]
        returns = op._schema.returns
        if spared and all(one.alias_info for one in returns):
            return None if not returns else written[0] if len(returns) == 1 else tuple(written)
        if may_write_unannounced(op):
            spared = [x for x in leaves((*args, *kwargs.values())) if self._own_block(x) is None]
        try:
            return _run(op, args, kwargs, {id(x): _like(x) for x in spared})
        except Exception:
            # The values may be at fault, such as an index into a replay that is still empty.
            harmless = int(any(word in op.name() for word in ("div", "mod", "remainder")))
            inputs = leaves((*args, *kwargs.values()))
            others = [
                x for x in inputs if spared or x is not args[0] or x.untyped_storage().nbytes() < _LARGE_BYTES
            ]
            return _run(op, args, kwargs, {id(x): _like(x, harmless) for x in others})

    def keeps_a_result(self) -> bool:
        return not all(reference.expired() for _, reference in self._own.values())


def _run(op: Any, args: Any, kwargs: dict[str, Any], stand_ins: dict[int, Tensor]) -> Any:
    if not stand_ins:
        return op(*args, **kwargs)
    originals = {id(stand_ins.get(id(x))): x for x in leaves((*args, *kwargs.values()))}
    args, kwargs = map_leaves(lambda x: stand_ins.get(id(x), x), (args, kwargs))
    return map_leaves(lambda x: originals.get(id(x), x), op(*args, **kwargs))


def record(fn: Callable[[], None], stream: Stream) -> History:
    """Changes no tensor. Refuses a step that keeps one of its results, as a replay would never renew it."""
    recorder = _Recorder(stream)
    with tracing(), recorder:
        fn()
    if recorder.keeps_a_result():
        gc.collect()
    if recorder.keeps_a_result():
        raise CompileError(
            "The step keeps a tensor that it computed, as `self.x = ...` or `.backward()` does. "
            "Make the tensor beforehand and write to it in place, with `self.x.copy_(...)`."
        )
    return recorder.history
