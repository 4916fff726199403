"""Turns the operations of a step into loops, and into calls of torch where there is no rule.

Each rule works out its own result's shape, which keeps torch's meta kernels, and so sympy, unimported.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from rlkit.backends.draws import is_random
from rlkit.backends.history import History, Operation, View, is_literal, leaves, map_leaves, storage_holding
from rlkit.backends.native.expr import Buffer
from rlkit.backends.native.graph import Graph, Statement, require_supported
from rlkit.backends.native.lowering import RULES
from rlkit.backends.native.recording import is_view, may_write_unannounced, written_by
from rlkit.backends.native.strides import settle, with_torchs_strides
from rlkit.backends.native.torch_calls import TorchCall, result_pairs
from rlkit.backends.tracing import OperationMode, is_composite, tracing
from rlkit.core.errors import CompileError, UnsupportedOperationError

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_FILLS = {
    form.format(kind): kind
    for kind in ("empty", "zeros", "ones", "full")
    for form in ("{}", "{}_like", "new_{}")
} | {"empty_strided": "empty", "new_empty_strided": "empty", "scalar_tensor": "full"}
# Torch's kernels for these only call other operations.
_BUILT_FROM_OTHERS = (
    *("stack", "repeat", "constant_pad_nd", "embedding", "slice_scatter", "select_scatter"),
    *("select_backward", "slice_backward", "diagonal_backward"),
)
_FASTER_IN_TORCH = ("upsample_bicubic2d", "_adaptive_avg_pool2d")
_OPERATORS = {
    "__lshift__": "bitwise_left_shift",
    "__ilshift__": "bitwise_left_shift_",
    "__rshift__": "bitwise_right_shift",
    "__irshift__": "bitwise_right_shift_",
}


class _Lowering(OperationMode):
    """Applies the rule of each operation inside it. Any error means that there is none to apply."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_literal(op, args):
            self.graph.find(args[0], captured=False, constant=True)
        if is_composite(op):
            return self.expand(op, args, kwargs)
        if is_view(op):
            return op(*args, **kwargs)
        if torch.Tag.data_dependent_output in op.tags:
            raise UnsupportedOperationError(f"A rule would read a value with {op}.")
        if self.is_constant(op, args, kwargs):
            return self.evaluate(op, args, kwargs)
        return self.apply_rule(op, args, kwargs)

    def is_constant(self, op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        if op.namespace != "aten" or is_random(op):
            return False
        is_fill = op.overloadpacket.__name__ in _FILLS and "out" not in kwargs
        return is_fill or all(self.graph.find(x).constant for x in leaves((*args, *kwargs.values())))

    def evaluate(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if (kind := _FILLS.get(op.overloadpacket.__name__)) and "out" not in kwargs:
            return self._fill(op, kind, args, kwargs)
        result = op(*args, **kwargs)
        for x in leaves([result]):
            self.graph.find(x, captured=False, constant=True)
        for x in leaves(written_by(op, args, kwargs)):
            self.graph.find(x).buffer = self.graph.find(x).fill = None
        return result

    def apply_rule(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for x in leaves((*args, *kwargs.values())):
            require_supported(x.dtype)
        with self:
            return self._lower(op, op.overloadpacket.__name__, args, kwargs)

    def _fill(self, op: Any, kind: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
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
        decomposition = (
            None if is_random(op) or name in _FASTER_IN_TORCH else torch._decomp.decomposition_table.get(op)
        )
        if not decomposition or (result := decomposition(*args, **kwargs)) is NotImplemented:
            raise UnsupportedOperationError(f"There is no rule for {op}.")
        return result

    def _assign(self, x: Tensor, result: Tensor) -> Tensor:
        if not torch.can_cast(result.dtype, x.dtype):
            raise TypeError(f"a {result.dtype} result cannot be written in place to a {x.dtype} tensor")
        return self.graph.write(x, result)


class _Translation:
    def __init__(self, history: History) -> None:
        self.graph = Graph()
        self._lowering = _Lowering(self.graph)
        self._storages = dict(enumerate(history.captured))
        self.captured = [self.graph.buffer(_bytes_on(storage)) for storage in history.captured]

    def add(self, number: int, operation: Operation) -> None:
        op, recorded = operation.op, operation.result
        args, kwargs = map_leaves(self._tensor, operation[1:3], View)
        results: dict[int, Tensor] | None
        if op is torch.ops.aten.lift_fresh.default:
            results = {recorded.block: _bytes_on(storage_holding(args[0]))}
            self.graph.find(results[recorded.block], captured=False, constant=True)
        else:
            results = self._lowered(op, args, kwargs, recorded)
        if results is None:
            self._call(number, operation)
        else:
            self._storages |= {block: x.untyped_storage() for block, x in results.items()}

    def _tensor(self, view: View) -> Tensor:
        return view.on(self._storages[view.block])

    def _lowered(self, op: Any, args: Any, kwargs: dict[str, Any], recorded: Any) -> dict[int, Tensor] | None:
        """The operation's new results by their blocks, or None if it must run in torch."""
        graph, lowering = self.graph, self._lowering
        new = {view.block for view in leaves([recorded], View) if view.block not in self._storages}
        if lowering.is_constant(op, args, kwargs):
            pairs = result_pairs(lowering.evaluate(op, args, kwargs), recorded)
            return {view.block: x for x, view in pairs if view.block in new}
        try:
            with graph.undoing_on_error(list(leaves((*args, *kwargs.values())))):
                return with_torchs_strides(
                    graph, partial(lowering.apply_rule, op), args, kwargs, recorded, new
                )
        except Exception as error:
            if torch.Tag.dynamic_output_shape in op.tags:
                raise CompileError(f"The shape of the result of {op} depends on values.") from error
            return None

    def _call(self, number: int, operation: Operation) -> None:
        graph, (op, args, kwargs, recorded) = self.graph, operation
        inputs = list(leaves((*args, *kwargs.values()), View))
        written = inputs if may_write_unannounced(op) else list(leaves(written_by(op, args, kwargs), View))
        for view in inputs:
            settle(graph, graph.find(self._tensor(view)))
        for view in written:
            graph.open(_bytes_on(self._storages[view.block]))
        for view in leaves([recorded], View):
            if view.block not in self._storages:
                self._storages[view.block] = graph.empty([view.span], view.dtype).untyped_storage()
                written = [*written, view]
        homes = {view.block: graph.buffer(self._tensor(view)) for view in (*inputs, *written)}
        graph.statements.append(TorchCall(number, homes, [homes[view.block] for view in written]))


def _bytes_on(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def translate(history: History) -> tuple[list[Statement], list[Buffer]]:
    """What the step does, and the buffer of each storage that it has captured."""
    with tracing(), torch.no_grad():
        translation = _Translation(history)
        for number, operation in enumerate(history.operations):
            translation.add(number, operation)
    return translation.graph.statements, translation.captured
