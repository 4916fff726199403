"""Elementary functions. In float32 they are polynomials, which vectorise; float64 calls the C library."""

import math
from collections.abc import Callable, Sequence
from functools import wraps

import torch

from rlkit.backends.native.expr import Expr, lift, where

_LN2_HIGH = 355 / 512  # So short that its product with an exponent is exact.


def libm(name: str, *args: Expr) -> Expr:
    return Expr("call", torch.float64, tuple(x.to(torch.float64) for x in args), name).to(args[0].dtype)


def _for_float32(approximation: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    @wraps(approximation)
    def function(x: Expr) -> Expr:
        return approximation(x) if x.dtype == torch.float32 else libm(approximation.__name__, x)

    return function


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = lift(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total.apply("fmuladd", x, coefficient)
    return total


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """(s, q) with exp(x) = 2 s (1 + q). The factor 2 keeps s finite wherever exp(x) is."""
    x = where(x > 89.0, 89.0, where(x < -88.0, -88.0, x))
    n = (x * (1 / math.log(2))).apply("rint")
    rest = n.apply("fmuladd", _LN2_HIGH - math.log(2), n.apply("fmuladd", -_LN2_HIGH, x))
    exponent = n.to(torch.int32) + 126
    scale = (where(exponent < 0, 0, exponent) << 23).view(torch.float32)
    return scale, rest * _polynomial(rest, [1 / math.factorial(k) for k in range(1, 8)])


@_for_float32
def exp(x: Expr) -> Expr:
    scale, q = _exp_parts(x)
    return scale.apply("fmuladd", q, scale) * 2


@_for_float32
def expm1(x: Expr) -> Expr:
    scale, q = _exp_parts(x)
    return scale.apply("fmuladd", q, scale - 0.5) * 2


@_for_float32
def tanh(x: Expr) -> Expr:
    e = expm1(abs(x) * -2)
    return (e / (e + 2)).apply("copysign", x)


@_for_float32
def log(x: Expr) -> Expr:
    # x = 2^n m with m within a factor sqrt(2) of 1, and log(m) = 2 artanh((m - 1) / (m + 1)).
    bits = x.view(torch.int32)
    n = (bits - 0x3F3504F3) >> 23
    m = (bits - (n << 23)).view(torch.float32)
    s = (m - 1) / (m + 1)
    log_m = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    result = n.to(x.dtype).apply("fmuladd", math.log(2), log_m)
    special = where(x.eq(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


@_for_float32
def log1p(x: Expr) -> Expr:
    u = x + 1
    return where(u.eq(1) | u.eq(math.inf), x, log(u) * (x / (u - 1)))


def _sin_of_half_turns(turns: Expr) -> Expr:
    """sin(pi turns) in float32, for `turns` in float64."""
    nearest = turns.apply("rint")
    r = ((turns - nearest) * math.pi).to(torch.float32)
    value = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    return (value.view(torch.int32) ^ (nearest.to(torch.int32) << 31)).view(torch.float32)


@_for_float32
def sin(x: Expr) -> Expr:
    return _sin_of_half_turns(x.to(torch.float64) * (1 / math.pi))


@_for_float32
def cos(x: Expr) -> Expr:
    return _sin_of_half_turns(x.to(torch.float64) * (1 / math.pi) + 0.5)


@_for_float32
def erf(x: Expr) -> Expr:
    # The Taylor series near zero; elsewhere formula 7.1.26 of Abramowitz and Stegun.
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(6)]
    t = 1 / (1 + 0.3275911 * abs(x))
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    return where(abs(x) < 0.5, x * _polynomial(x * x, series), (1 - tail * exp(-x * x)).apply("copysign", x))
