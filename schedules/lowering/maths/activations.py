"""erf, and the activations. gelu and silu use their looser bound, 8·eps·|max(x, -8)|, for speed."""

from __future__ import annotations

import math
from functools import partial

from schedules.dtypes import DType
from schedules.lowering.maths.coefficients import ERF, ERFC, NORMAL_TAIL, NORMAL_TAIL_PIECES, PIECES_PER_UNIT
from schedules.lowering.maths.exponential import LOG2_E, exp2, precise_exp
from schedules.lowering.maths.primitives import (
    FORMATS,
    approximate,
    at_least,
    at_most,
    fma,
    is_gpu_float32,
    polynomial,
    vpermi2,
)
from schedules.lowering.values import Value, where

#: Where ERFC's range ends. From here on erf rounds to 1.
_ERF_LIMIT = {DType.FLOAT32: 4.0, DType.FLOAT64: 6.0}

#: Where NORMAL_TAIL's range ends. From here on the tail is far under eps.
_GELU_LIMIT = {DType.FLOAT32: 6.0, DType.FLOAT64: 8.5}

_normal_exp2 = partial(exp2, may_underflow=False, may_overflow=False)


def erf(x: Value) -> Value:
    """An odd polynomial under 1, and 1 - erfc from there. NaN takes the first."""
    size = abs(x)
    near = fma(polynomial(x * x, ERF[x.dtype]), size, size)
    far = 1 - _normal_exp2(polynomial(at_most(size, _ERF_LIMIT[x.dtype]) - 1, ERFC[x.dtype]))
    return where(size >= 1, far, near).intrinsic("copysign", x)


def gelu(x: Value) -> Value:
    """x·Φ(x) = max(x, 0) - |x|·Φ(-|x|). Far from 0 the second term is 0. NaN passes through the first."""
    size = abs(x)
    if x.code.isa.family == "avx512" and x.dtype is DType.FLOAT32:
        # Cubic pieces take half the time of the other way, since the look-ups leave the FMA units free.
        size = at_most(size, (len(NORMAL_TAIL_PIECES) - 1) / PIECES_PER_UNIT)
        piece = fma(size, PIECES_PER_UNIT, FORMATS[x.dtype].rounder).view(DType.INT32)
        tail = polynomial(size, [vpermi2(table, piece) for table in zip(*NORMAL_TAIL_PIECES, strict=True)])
    else:
        size = where(size < _GELU_LIMIT[x.dtype], size, 0)
        tail = _normal_exp2(polynomial(size, NORMAL_TAIL[x.dtype]))
    return fma(-size, tail, at_least(x, -0.0))


def sigmoid(x: Value) -> Value:
    """exp overflows only where the result would be subnormal."""
    return 1 / (precise_exp(-x) + 1)


def silu(x: Value) -> Value:
    return _gated(x, x * -LOG2_E)


def gelu_tanh(x: Value) -> Value:
    """½x·(1 + tanh u) = x / (1 + e^-2u), where u = √(2/π)·(x + 0.044715x³)."""
    slope = -2 * math.sqrt(2 / math.pi) * LOG2_E
    return _gated(x, x * fma(x * x, 0.044715 * slope, slope))


def _gated(x: Value, exponent: Value) -> Value:
    """x / (1 + 2^exponent)."""
    finite = at_least(x, -1e30)  # so that -inf gives the limit, -0
    divisor = exp2(exponent) + 1
    return finite * approximate("rcp", divisor) if is_gpu_float32(x) else finite / divisor
