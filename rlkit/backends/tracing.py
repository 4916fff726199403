"""What every backend that replays a step asks of it: the same operations whatever the values."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rlkit.backends.draws import can_draw, draw, is_random
from rlkit.core.errors import CompileError, RlkitError
from rlkit.core.random import Stream

_HOST_READS = frozenset(
    {"item", "tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__"}
    | {"__bool__", "__int__", "__float__", "__index__"}
)


class OperationMode(TorchDispatchMode):
    """Sees each ATen operation that runs inside it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first operation imports torch._dynamo, which takes a second.
        return False

    def expand(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs a composite operation so that this mode sees its parts."""
        with self:
            return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


@cache
def is_composite(op: Any) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")


def host_read_error(name: str) -> CompileError:
    return CompileError(
        f"The step reads a tensor's value in Python ({name}), as .item() or a branch on a tensor does. "
        "Keep the value in a tensor and choose with torch.where."
    )


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise CompileError("The shape of the result of one_hot depends on values. Pass num_classes.")
    return tensor.new_zeros(*tensor.shape, num_classes).scatter_(-1, tensor.unsqueeze(-1), 1)


class _RefuseHostReads(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _HOST_READS:
            raise host_read_error(func.__name__)
        if func is torch.nn.functional.one_hot:
            func = _one_hot  # Torch's own checks its range with .item().
        return func(*args, **(kwargs or {}))


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turns any error but rlkit's own into a `CompileError`, as when a private call of torch has moved."""
    try:
        yield
    except RlkitError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CompileError(f"{what}: {type(error).__name__}: {reason}") from error


@contextmanager
def tracing() -> Iterator[None]:
    """Turns whatever stops a step from running without values into a `CompileError`."""
    with refusing("The step cannot be traced"), _RefuseHostReads():
        yield


class StreamDraws(OperationMode):
    """Runs torch's random operations from a stream."""

    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self._stream = stream
        self.needed = False
        """Whether the step drew, or read a value and so may draw on another branch."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.needed |= is_random(func) or torch.Tag.data_dependent_output in func.tags
        if can_draw(func):
            return draw(self._stream, func, args, kwargs)
        if is_random(func) and is_composite(func):
            return self.expand(func, args, kwargs)
        if is_random(func):
            return self._run_seeded(func, args, kwargs)
        return func(*args, **kwargs)

    def _run_seeded(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        names = [argument.name for argument in func._schema.arguments]
        if "generator" in names[len(args) :]:
            seed = int(self._stream.integers(2**52))
            kwargs = {**kwargs, "generator": torch.Generator(self._stream.state.device).manual_seed(seed)}
        return func(*args, **kwargs)


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """An operation's arguments or results, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {name: map_tensors(change, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map_tensors(change, item) for item in value)
    return value


class Memory:
    """A tensor's storage, kept alive. It equals itself wherever it has moved, and any at the same address."""

    def __init__(self, x: Tensor) -> None:
        self._storage = x.untyped_storage()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Memory):
            return False
        return self._storage is other._storage or self._storage.data_ptr() == other._storage.data_ptr()


class History:
    """The operations of one call of a step, with everything that a replay would freeze."""

    def __init__(self, locate: Callable[[Tensor], Any]) -> None:
        self._locate = locate
        self._entries: list[tuple[Any, Any]] = []

    def note(self, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if is_literal(op, args):
            with torch._C._DisableTorchDispatch():
                self._entries.append((op, args[0].cpu().numpy().tobytes()))
        else:
            self._entries.append((op, self._describe([args, list(kwargs.items())])))

    def _describe(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._locate(value), value.dtype, value.storage_offset(), value.shape, value.stride()
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        return repr(value) if isinstance(value, int | float | str | torch.dtype) else None

    def require_same(self, other: "History") -> None:
        for mine, theirs in zip_longest(self._entries, other._entries):
            if mine != theirs:
                raise CompileError(
                    f"The step differs from one call to the next, at {(mine or theirs)[0]}: it depends on "
                    "Python state or a NumPy generator. Keep what changes in tensors, updated in place."
                )


def is_literal(op: Any, args: Any) -> bool:
    """Whether this is torch.tensor([...]). torch.from_numpy looks the same, but its memory is not torch's."""
    return op is torch.ops.aten.lift_fresh.default and args[0].untyped_storage().resizable()
