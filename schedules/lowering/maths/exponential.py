"""exp2, exp and tanh. NaN gives NaN, by way of the polynomial."""

from __future__ import annotations

import math

from schedules.dtypes import DType
from schedules.lowering.maths.coefficients import EXP, EXP2
from schedules.lowering.maths.primitives import (
    FORMATS,
    approximate,
    at_least,
    at_most,
    floor,
    fma,
    is_gpu_float32,
    polynomial,
    scale,
    two_to_the,
    vreduce,
    vscalef,
)
from schedules.lowering.values import Value, where

LOG2_E = math.log2(math.e)

#: ln 2 as a sum. The first part is so short that its product with any exponent is exact.
LN2 = {
    DType.FLOAT32: (0.693145751953125, 1.4286068203094173e-06),
    DType.FLOAT64: (0.6931471805598903, 5.497923018708371e-14),
}


def exp2(x: Value, *, may_underflow: bool = True, may_overflow: bool = True) -> Value:
    """2^floor(x) times a polynomial in the rest: in about 3 ulp, and exact at the integers.

    Each end of the range that is ruled out saves an instruction on some CPUs.
    """
    if is_gpu_float32(x):
        return approximate("ex2", x)
    if x.code.isa.family == "avx512":
        return vscalef(_exp2_of_fraction(vreduce(x)), x)
    bias = FORMATS[x.dtype].bias
    x = at_least(x, -bias) if may_underflow else x
    x = at_most(x, bias + 1) if may_overflow else x
    whole = floor(x)
    return _exp2_of_fraction(x - whole) * two_to_the(whole)


def _exp2_of_fraction(fraction: Value) -> Value:
    return fma(polynomial(fraction, EXP2[fraction.dtype]), fraction, 1)


def exp(x: Value) -> Value:
    if not is_gpu_float32(x):
        return precise_exp(x)
    # e^x = 2^t·(1 + rest), where the rest is what rounding took from t: half an ulp worse than ex2.
    t = x * LOG2_E
    rough = exp2(t)
    mended = fma(rough, _less_ln2_times(x, t), rough)
    return where(mended.equals(mended), mended, rough)  # 0 and infinity cannot be mended


def precise_exp(x: Value, low: Value | None = None) -> Value:
    """e^(x + low) in about 1 ulp, subnormal results included. `low` is no more than a few ulp of x."""
    format = FORMATS[x.dtype]
    limit = (format.bias + format.fraction_bits + 2) * math.log(2)
    whole, rest = _reduce(at_most(at_least(x, -limit), limit))
    if low is not None:
        rest += where(abs(x) < limit, low, 0)
    return scale(_small_expm1(rest) + 1, whole)


def tanh(x: Value) -> Value:
    """m / (m + 2), where m = e^2|x| - 1 is found with no cancellation. Past 20 it is 1 in either type."""
    whole, rest = _reduce(at_most(abs(x), 20) * 2)
    power = two_to_the(whole)
    expm1 = fma(_small_expm1(rest), power, power - 1)
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def _reduce(x: Value) -> tuple[Value, Value]:
    """x = whole·ln 2 + rest, where |rest| ≤ ½·ln 2."""
    rounder = FORMATS[x.dtype].rounder
    whole = fma(x, LOG2_E, rounder) - rounder
    return whole, _less_ln2_times(x, whole)


def _less_ln2_times(x: Value, times: Value) -> Value:
    high, low = LN2[x.dtype]
    return fma(times, -low, fma(times, -high, x))


def _small_expm1(x: Value) -> Value:
    return fma(polynomial(x, EXP[x.dtype]), x * x, x)
