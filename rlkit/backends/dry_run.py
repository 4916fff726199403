"""Running a step on tensors that have shapes and devices but no values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.history import History, map_leaves
from rlkit.backends.tracing import OperationMode, StreamDraws, host_read_error, refusing, tracing
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream

Inspector = Callable[[Any, tuple[Any, ...], dict[str, Any]], None]


class _OnFakes(OperationMode):
    # Left to itself, a fake mode really runs arithmetic between a real tensor and a number.
    def __init__(self, fakes: Any, inspect: Inspector | None) -> None:
        super().__init__()
        self._fakes, self._inspect = fakes, inspect
        self.history = History(lambda x: -1 if fakes.is_our_fake(x) else None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.data_dependent_output in func.tags:
            raise host_read_error(str(func))
        self.history.operations.append(self.history.describe(func, args, kwargs))
        if self._inspect and func.namespace == "aten":
            self._inspect(func, args, kwargs)
        if func is not torch.ops.aten.lift_fresh.default:
            args, kwargs = map_leaves(self._fake, (args, kwargs))
        return func(*args, **kwargs)

    def _fake(self, x: Tensor) -> Tensor:
        return x if self._fakes.is_our_fake(x) else self._fakes.from_tensor(x, static_shapes=True)


def _dry_run(fn: Callable[[], None], stream: Stream, inspect: Inspector | None) -> History:
    with refusing(f"Torch {torch.__version__} cannot check a step"):
        from torch._subclasses.fake_tensor import DynamicOutputShapeException, FakeTensorMode

        fakes = FakeTensorMode(allow_non_fake_inputs=True)
    mode = _OnFakes(fakes, inspect)
    with tracing():
        try:
            with fakes, mode, StreamDraws(stream):
                fn()
        except DynamicOutputShapeException as error:
            raise CompileError(f"The shape of the result of {error.func} depends on values.") from error
    return mode.history


def check_traceable(fn: Callable[[], None], stream: Stream, inspect: Inspector | None = None) -> None:
    """Raises `CompileError` unless `fn` does the same operations on every call. Changes no tensor.

    `inspect` is shown each operation and its arguments.
    """
    _dry_run(fn, stream, inspect).require_same(_dry_run(fn, stream, None))
