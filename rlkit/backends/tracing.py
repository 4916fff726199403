"""What every backend that replays a step asks of it: the same operations whatever the values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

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


def host_read_error(name: str) -> CompileError:
    return CompileError(
        f"The step reads a tensor's value in Python ({name}), as .item() or a branch on a tensor does. "
        "Keep the value in a tensor and choose with torch.where."
    )


def _one_hot(tensor: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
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
def tracing() -> Iterator[None]:
    """Turns whatever stops a step from running without values into a `CompileError`."""
    try:
        with _RefuseHostReads():
            yield
    except RlkitError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CompileError(f"The step cannot be traced: {type(error).__name__}: {reason}") from error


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
        if is_random(func):
            return self._run_seeded(func, args, kwargs)
        return func(*args, **kwargs)

    def _run_seeded(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        names = [argument.name for argument in func._schema.arguments]
        if "generator" in names[len(args) :]:
            seed = int(self._stream.integers(2**52))
            kwargs = {**kwargs, "generator": torch.Generator(self._stream.state.device).manual_seed(seed)}
        return func(*args, **kwargs)


class _OnFakes(OperationMode):
    # Left to itself, a fake mode really runs arithmetic between a real tensor and a number.
    def __init__(self, fakes: Any) -> None:
        super().__init__()
        self._fakes = fakes

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.ops.aten.lift_fresh.default:
            args, kwargs = tree_map_only(torch.Tensor, self._fake, (args, kwargs))
        return func(*args, **(kwargs or {}))

    def _fake(self, x: torch.Tensor) -> torch.Tensor:
        return x if self._fakes.is_our_fake(x) else self._fakes.from_tensor(x, static_shapes=True)


def check_traceable(fn: Callable[[], None], stream: Stream) -> None:
    """Runs `fn` on shapes alone, changing no tensor. Raises `CompileError` if it needs a value."""
    from torch._subclasses import fake_tensor

    fakes = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
    with tracing():
        try:
            with fakes, _OnFakes(fakes), StreamDraws(stream):
                fn()
        except fake_tensor.DataDependentOutputException as error:
            raise host_read_error(str(error.func)) from error
        except fake_tensor.DynamicOutputShapeException as error:
            raise CompileError(f"The shape of the result of {error.func} depends on values.") from error
