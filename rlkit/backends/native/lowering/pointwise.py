"""Operations on each element. A formula gets tensors as expressions and numbers as they are."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.backends.native.expr import Expr, axes, lift, maximum, minimum, walk, where
from rlkit.backends.native.graph import Graph
from rlkit.backends.native.lowering import elementary
from rlkit.backends.native.lowering.elementary import erf, exp, expm1, libm, log, log1p, tanh
from rlkit.core.errors import UnsupportedOperationError

Formula = Callable[..., Expr]
_MANY = 4096
"""Elements past which the C library, which takes them one by one, is slower than a call of torch."""


def _promoted(operands: list[Any]) -> torch.dtype:
    """Torch's rule: a tensor with axes outranks one without, which outranks a number, within a kind."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    dtypes = {x.dtype for x in tensors}
    if len(dtypes) == 1 and tensors[0].is_floating_point():
        return tensors[0].dtype
    leader = next((x for x in tensors if x.ndim), tensors[0])
    return reduce(torch.promote_types, [torch.result_type(leader, x) for x in operands])


def _rule(formula: Formula, *, operands: int = 2, floating: bool = False, mask: int | None = None) -> Any:
    """Tensors, and numbers among the first `operands` arguments, get one dtype, except argument `mask`."""

    def lower(graph: Graph, *args: Any, **kwargs: Any) -> Tensor:
        shape = np.broadcast_shapes(*(x.shape for x in args if isinstance(x, Tensor)))
        promotes = [
            i != mask and (isinstance(x, Tensor) or (i < operands and isinstance(x, int | float)))
            for i, x in enumerate(args)
        ]
        dtype = _promoted([x for x, promote in zip(args, promotes, strict=True) if promote])
        if floating and not kwargs.get("rounding_mode") and not dtype.is_floating_point:
            dtype = torch.get_default_dtype()
        values = [graph.read(x, axes(shape)) if isinstance(x, Tensor) else x for x in args]
        values = [lift(x, dtype) if promote else x for x, promote in zip(values, promotes, strict=True)]
        value = formula(*values, **kwargs)
        if math.prod(shape) > _MANY and any(node.op == "call" for node in walk([value])):
            raise UnsupportedOperationError("Torch has this function for whole vectors.")
        return graph.compute(shape, value)

    return lower


def _scaled(x: Expr, alpha: float) -> Expr:
    # Only the default, a whole 1, is dropped: a float that happens to be 1.0 is data like any other.
    return x if type(alpha) is int and alpha == 1 else x * alpha


def _truncated(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded towards zero, and what remains."""
    if a.is_float:
        return (a / b).apply("trunc"), libm("fmod", a, b)
    if b.op == "literal" and b.data > 0:
        return a / b, a.rem(b)
    b = b.checked(b.ne(0))
    # The least integer divided by -1 would trap.
    negates = b.eq(-1) & (b < 0)
    safe = where(negates, 1, b)
    return where(negates, -a, a / safe), a.rem(safe)


def _floored(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    quotient, rest = _truncated(a, b)
    wrong_side = rest.ne(0) & (rest < 0).ne(b < 0)
    if a.is_float:
        quotient = where(b.eq(0), a / b, ((a - rest) / b).apply("rint"))
    return quotient - wrong_side, where(wrong_side, rest + b, rest)


def _div(a: Expr, b: Expr, rounding_mode: str | None = None) -> Expr:
    if rounding_mode is None:
        return a / b
    return (_floored if rounding_mode == "floor" else _truncated)(a, b)[0]


def _pow(base: Expr, exponent: Expr) -> Expr:
    if base.is_float:
        return libm("pow", base, exponent)
    result, rest = lift(1, base.dtype), exponent
    for _ in range(6):
        result, base, rest = where(rest & 1, result * base, result), base * base, rest >> 1
    # From the 64th power on, and below the 0th, only the bases 1 and -1 leave anything but overflow or zero.
    return where(rest.eq(0) | base.eq(1), result, 0)


def _power(graph: Graph, base: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor) or exponent not in (1, 2, 3, -1, -2):
        return _rule(_pow)(graph, base, exponent)

    def by_multiplying(x: Expr, _: Expr) -> Expr:
        product = reduce(operator.mul, [x] * abs(int(exponent)))
        return product if exponent > 0 else 1 / product

    return _rule(by_multiplying)(graph, base, exponent)


def _shift_left(x: Expr, count: Expr) -> Expr:
    return where((count < 0) | (count >= 8 * x.dtype.itemsize), 0, x << count)


def _shift_right(x: Expr, count: Expr) -> Expr:
    return where((count < 0) | (count >= 8 * x.dtype.itemsize), -(x < 0).to(x.dtype), x >> count)


def _clamp(x: Expr, min: Any = None, max: Any = None) -> Expr:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def _lerp(start: Expr, end: Expr, weight: Any) -> Expr:
    weight = lift(weight, start.dtype)
    near = abs(weight) < 0.5
    return where(near, weight, weight - 1).apply("fmuladd", end - start, where(near, start, end))


def _rounding(op: str) -> Formula:
    return lambda x: x.apply(op) if x.is_float else x


def _round(x: Expr, decimals: int = 0) -> Expr:
    return (x * 10.0**decimals).apply("rint") / 10.0**decimals if decimals else _rounding("rint")(x)


def _sign(x: Expr) -> Expr:
    return (x > 0).to(x.dtype) - (x < 0)


def _nan_to_num(x: Expr, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Expr:
    if not x.is_float:
        return x
    largest = torch.finfo(x.dtype).max
    finite = where(x.eq(math.inf), largest if posinf is None else posinf, x)
    finite = where(x.eq(-math.inf), -largest if neginf is None else neginf, finite)
    return where(x.ne(x), nan or 0, finite)


def _bitwise(op: Callable[..., Expr]) -> Formula:
    def formula(x: Expr, *others: Expr) -> Expr:
        if x.is_float:
            raise TypeError(f"a bitwise operation got a {x.dtype} tensor")
        return op(x, *others)

    return formula


def _logical(op: Callable[..., Expr]) -> Formula:
    return lambda *values: op(*(x.to(torch.bool) for x in values))


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def _gelu_gate(x: Expr, approximate: str) -> tuple[Expr, Expr]:
    """The factor that GELU multiplies x by, and its derivative."""
    if approximate == "tanh":
        root = math.sqrt(2 / math.pi)
        t = tanh(root * x * (1 + 0.044715 * x * x))
        return 0.5 * (1 + t), 0.5 * root * (1 - t * t) * (1 + 3 * 0.044715 * x * x)
    return 0.5 * (1 + erf(x * math.sqrt(0.5))), exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _gelu_backward(grad: Expr, x: Expr, approximate: str = "none") -> Expr:
    gate, slope = _gelu_gate(x, approximate)
    return grad * (gate + x * slope)


def _elu(x: Expr, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Expr:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


def _elu_backward(
    grad: Expr, alpha: float, scale: float, input_scale: float, is_result: bool, x: Expr
) -> Expr:
    slope = x + alpha * scale if is_result else exp(x * input_scale) * (alpha * scale)
    return where(x <= 0, grad * input_scale * slope, grad * scale)


_BINARY: dict[str, Formula] = {
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "floor_divide": lambda a, b: _floored(a, b)[0],
    "remainder": lambda a, b: _floored(a, b)[1],
    "fmod": lambda a, b: _truncated(a, b)[1],
    "maximum": maximum,
    "minimum": minimum,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "eq": Expr.eq,
    "ne": Expr.ne,
    "bitwise_left_shift": _bitwise(_shift_left),
    "bitwise_right_shift": _bitwise(_shift_right),
    **{name: getattr(operator, name) for name in ("mul", "lt", "le", "gt", "ge")},
    **{f"bitwise_{name}": _bitwise(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
    **{f"logical_{name}": _logical(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
}
_SAME_DTYPE: dict[str, Formula] = {
    "neg": operator.neg,
    "abs": abs,
    "sign": _sign,
    "sgn": _sign,
    "round": _round,
    "bitwise_not": _bitwise(operator.invert),
    "logical_not": _logical(operator.invert),
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: abs(x).eq(math.inf) if x.is_float else lift(False, torch.bool),
    "nan_to_num": _nan_to_num,
    "lerp": _lerp,
    "addcmul": lambda x, a, b, value=1: x + _scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value=1: x + _scaled(a, value) / b,
    "relu": lambda x: where(x < 0, 0, x),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope),
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "hardtanh_backward": lambda grad, x, low, high: where((x <= low) | (x >= high), 0, grad),
    "elu": _elu,
    "elu_backward": _elu_backward,
    "gelu": lambda x, approximate="none": x * _gelu_gate(x, approximate)[0],
    "gelu_backward": _gelu_backward,
    "silu": lambda x: x / (1 + exp(-x)),
    "softplus": lambda x, beta=1, limit=20: where(x * beta > limit, x, log1p(exp(x * beta)) / beta),
    "softplus_backward": lambda g, x, beta, limit: where(x * beta > limit, g, g * _sigmoid(x * beta)),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
}
_FLOATING: dict[str, Formula] = {
    "div": _div,
    "reciprocal": lambda x: 1 / x,
    "sqrt": lambda x: x.apply("sqrt"),
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "sigmoid": _sigmoid,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "copysign": lambda a, b: a.apply("copysign", b),
    "xlogy": lambda a, b: where(a.eq(0) & b.eq(b), 0, a * log(b)),
    **{
        name: getattr(elementary, name)
        for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf")
    },
    **{name: partial(libm, name) for name in ("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh")},
    **{name: partial(libm, name) for name in ("asinh", "acosh", "atanh", "exp2", "erfc", "lgamma", "hypot")},
}


def _convert(graph: Graph, x: Tensor, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    if torch.device(options.get("device") or "cpu").type != "cpu":
        raise UnsupportedOperationError(f"The numba backend cannot copy a tensor to {options['device']}.")
    return graph.compute(x.shape, graph.read(x, axes(x.shape)).to(dtype or x.dtype))


def _fill(graph: Graph, x: Tensor, value: Any) -> Tensor:
    value = graph.read(value, []) if isinstance(value, Tensor) else value
    return graph.compute(x.shape, lift(value, x.dtype))


def _masked_fill(graph: Graph, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return torch.where(mask, _fill(graph, x, value), x)


RULES: dict[str, Callable[..., Any]] = {
    **{name: _rule(formula) for name, formula in _BINARY.items()},
    **{name: _rule(formula, operands=1) for name, formula in _SAME_DTYPE.items()},
    **{name: _rule(formula, floating=True) for name, formula in _FLOATING.items()},
    "pow": _power,
    "clamp": _rule(_clamp, operands=3),
    "where": _rule(where, operands=3, mask=0),
    "masked_fill": _masked_fill,
    "fill": _fill,
    "zero": lambda graph, x: _fill(graph, x, 0),
    "clone": _convert,
    "_to_copy": _convert,
    "copy_": lambda graph, x, source, non_blocking=False: graph.write(x, torch.as_tensor(source)),
}
