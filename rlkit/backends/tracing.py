"""What every backend that replays a step asks of it: the same operations whatever the values."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rlkit.backends.draws import can_draw, draw, is_random, needs_seed, new_seed, seeded
from rlkit.core.errors import CompileError, RlkitError
from rlkit.core.random import Stream

_HOST_READS = frozenset(
    {"item", "tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__"}
    | {"__bool__", "__int__", "__float__", "__index__"}
)
NESTING = (
    "A TransformerEncoder drops padded positions by their values. Make it with enable_nested_tensor=False."
)
_LONGEST_UNROLLED, _WIDE = 256, 128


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


def nests_unchecked(network: object) -> bool:
    """Such an encoder sees that it is traced and takes another path, with no operation to tell of it."""
    modules = network.modules() if isinstance(network, torch.nn.Module) else ()
    encoders = (one for one in modules if isinstance(one, torch.nn.TransformerEncoder))
    return any(one.use_nested_tensor and not one.mask_check for one in encoders)


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise CompileError("The shape of the result of one_hot depends on values. Pass num_classes.")
    return tensor.new_zeros(*tensor.shape, num_classes).scatter_(-1, tensor.unsqueeze(-1), 1)


def _lstm(*args: Any) -> Any:
    """As its cells, which compile, and not as oneDNN's single operation."""
    rows, width = args[1][0].shape[1:] if not isinstance(args[1], Tensor) else (1, 1)
    steps = args[0].numel() // max(1, rows * args[0].shape[-1])
    # Each unrolled step adds a whole gradient of the weights, which few rows of a wide layer do not repay.
    if steps > _LONGEST_UNROLLED or (width > _WIDE and width > 16 * rows):
        return torch.lstm(*args)
    with torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None):
        return torch.lstm(*args)


class _TraceableFunctions(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _HOST_READS:
            if sys._getframe(1).f_code.co_name == "_detect_is_causal_mask":
                return False  # Only a hint for torch's transformers, which then apply the mask as it is.
            raise host_read_error(func.__name__)
        if func is torch.nn.functional.one_hot:
            func = _one_hot  # Torch's own checks its range with .item().
        elif func is torch.lstm and not kwargs:
            func = _lstm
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
def without_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def tracing() -> Iterator[None]:
    """Turns whatever stops a step from running without values into a `CompileError`."""
    with refusing("The step cannot be traced"), _TraceableFunctions():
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
        if needs_seed(func, args):
            kwargs = seeded({**kwargs, "generator": new_seed(self._stream)})
        return func(*args, **kwargs)
