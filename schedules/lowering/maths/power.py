"""Powers of floats and of integers."""

from __future__ import annotations

import math

from schedules.dtypes import DType
from schedules.lowering.code import Variable
from schedules.lowering.maths.exponential import precise_exp
from schedules.lowering.maths.logarithm import long_log, with_log_limits
from schedules.lowering.maths.primitives import FORMATS, at_least, at_most, fma, product_error
from schedules.lowering.values import Value, where


def power(base: Value, exponent: Value) -> Value:
    base, exponent = base.with_others(exponent)
    return _float_power(base, exponent) if base.dtype.is_float else _integer_power(base, exponent)


def _float_power(x: Value, y: Value) -> Value:
    """e^(y·log |x|), with the product in two parts, then C's signs and special cases."""
    # Any larger y gives the same 0, 1 or infinity, and is even too.
    limit = 2.0**x.dtype.bits
    y = at_most(at_least(y, -limit), limit)
    size = abs(x)
    high, low = long_log(size)
    product = y * with_log_limits(size, high)
    result = precise_exp(product, fma(y, low, product_error(y, high, product)))

    whole = _is_whole(abs(y))
    odd = whole & ~_is_whole(abs(y) * 0.5)
    result = where(odd, result.intrinsic("copysign", x), result)
    result = where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    return where(x.equals(1) | y.equals(0), 1, result)  # even beside NaN


def _is_whole(size: Value) -> Value:
    all_whole = 2.0 ** FORMATS[size.dtype].fraction_bits
    return (size >= all_whole) | (size + all_whole - all_whole).equals(size)


def _integer_power(base: Value, exponent: Value) -> Value:
    """Square and multiply, wrapping. The exponent is read as unsigned, so the loop always ends."""
    result, square = Variable(base.constant(1)), Variable(base)
    remaining = Variable(exponent.view(DType(f"uint{exponent.dtype.bits}")))
    with base.code.forever() as loop:
        bits, factor = remaining.get(), square.get()
        result.set(result.get() * where((bits & 1).equals(1), factor, 1))
        loop.leave_if(_union_of_lanes(bits) <= 1)
        square.set(factor * factor)
        remaining.set(bits >> 1)
    return result.get()


def _union_of_lanes(bits: Value) -> Value:
    while bits.lanes > 1:
        half = bits.lanes // 2
        bits = bits.shuffle(range(half)) | bits.shuffle(range(half, bits.lanes))
    return bits
