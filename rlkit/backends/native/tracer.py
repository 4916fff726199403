"""Records a step as loops, without running it.

Each rule works out its own result's shape, which keeps torch's meta kernels, and so sympy, unimported.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.draws import can_draw, draw, is_random
from rlkit.backends.native.graph import Graph
from rlkit.backends.native.lowering import RULES
from rlkit.backends.native.strides import with_torchs_strides
from rlkit.backends.tracing import (
    History,
    Memory,
    OperationMode,
    host_read_error,
    is_composite,
    is_literal,
    tensors_in,
    tracing,
)
from rlkit.core.errors import CompileError, UnsupportedOperationError
from rlkit.core.random import Stream

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_FILLS = {
    form.format(kind): kind
    for kind in ("empty", "zeros", "ones", "full")
    for form in ("{}", "{}_like", "new_{}")
} | {"empty_strided": "empty", "new_empty_strided": "empty", "scalar_tensor": "full"}
_VIEWS = ("_unsafe_view", "unsafe_split", "t_", "transpose_", "squeeze_", "unsqueeze_", "detach_")
# Torch's kernels for these only call other operations.
_BUILT_FROM_OTHERS = (
    *("stack", "repeat", "constant_pad_nd", "embedding", "slice_scatter", "select_scatter"),
    *("select_backward", "slice_backward", "diagonal_backward"),
)
_OPERATORS = {
    "__lshift__": "bitwise_left_shift",
    "__ilshift__": "bitwise_left_shift_",
    "__rshift__": "bitwise_right_shift",
    "__irshift__": "bitwise_right_shift_",
}


class _Tracer(OperationMode):
    def __init__(self, graph: Graph, stream: Stream) -> None:
        super().__init__()
        self.graph = graph
        self.history = History(self._locate)
        self._stream = stream
        self._depth = 0
        self._in_rule = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_literal(func, args):
            self.graph.find(args[0], captured=False, constant=True)
        if not self._depth:
            self.history.note(func, args, kwargs)
        self._depth += 1
        try:
            return self._dispatch(func, args, kwargs)
        finally:
            self._depth -= 1

    def _locate(self, x: Tensor) -> Memory | int:
        contents = self.graph.find(x)
        return Memory(x) if contents.captured else contents.number

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if is_composite(op):
            return self.expand(op, args, kwargs)
        if op.is_view or name in _VIEWS or op.namespace == "profiler":
            return op(*args, **kwargs)
        if torch.Tag.data_dependent_output in op.tags:
            raise host_read_error(str(op))
        if name in _FILLS:
            return self._fill(op, _FILLS[name], args, kwargs)
        inputs = [self.graph.find(x) for x in tensors_in((*args, *kwargs.values()))]
        if op.namespace == "aten" and not is_random(op) and all(x.constant for x in inputs):
            result = op(*args, **kwargs)
            for x in tensors_in([result]):
                self.graph.find(x, captured=False, constant=True)
            for contents in inputs if op._schema.is_mutable else ():
                contents.buffer = contents.fill = None
            return result
        if can_draw(op):
            with self:
                return draw(self._stream, op, args, kwargs)
        if self._in_rule:
            return self._apply_rule(op, args, kwargs)
        return with_torchs_strides(self.graph, op, args, kwargs, partial(self._apply_rule, op))

    def _apply_rule(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        outer, self._in_rule = self._in_rule, True
        try:
            with self:
                return self._lower(op, op.overloadpacket.__name__, args, kwargs)
        finally:
            self._in_rule = outer

    def _fill(self, op: Any, kind: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        if "out" in kwargs:
            raise UnsupportedOperationError(f"The numba backend cannot lower {op}.")
        x = op(*args, **kwargs)
        if kind == "empty":
            x.untyped_storage().fill_(0)
        value = args[-1] if kind == "full" else kind == "ones"
        self.graph.find(x, captured=False, constant=True).fill = x.dtype, value
        return x

    def _lower(self, op: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.namespace == "aten":
            name = _OPERATORS.get(name, name)
            outputs = [argument.name for argument in op._schema.arguments if argument.is_out]
            if name in RULES and not outputs:
                return RULES[name](self.graph, *args, **kwargs)
            if name in RULES and len(outputs) == 1 and kwargs[outputs[0]].numel():
                return self._assign(kwargs.pop(outputs[0]), RULES[name](self.graph, *args, **kwargs))
            if name.endswith("_") and name[:-1] in RULES:
                return self._assign(args[0], RULES[name[:-1]](self.graph, *args, **kwargs))
            if name in _BUILT_FROM_OTHERS or name.startswith("_foreach_"):
                return op.redispatch(_CPU, *args, **kwargs)
        if torch.Tag.dynamic_output_shape in op.tags:
            raise CompileError(f"The shape of the result of {op} depends on values.")
        return self._decompose(op, args, kwargs)

    def _assign(self, x: Tensor, result: Tensor) -> Tensor:
        if not torch.can_cast(result.dtype, x.dtype):
            raise TypeError(f"a {result.dtype} result cannot be written in place to a {x.dtype} tensor")
        return self.graph.write(x, result)

    def _decompose(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        decomposition = torch._decomp.decomposition_table.get(op)
        try:
            result = decomposition(*args, **kwargs) if decomposition and not is_random(op) else NotImplemented
        except (CompileError, RecursionError) as error:
            raise UnsupportedOperationError(f"The numba backend cannot lower {op}.") from error
        if result is NotImplemented:
            raise UnsupportedOperationError(f"The numba backend cannot lower {op}.")
        return result


def trace(fn: Callable[[], None], stream: Stream, graph: Graph) -> History:
    """Adds the loops of one call of `fn` to `graph`."""
    tracer = _Tracer(graph, stream)
    with tracing(), tracer:
        fn()
    return tracer.history
