"""Logarithms. With x = 2^exponent·(1 + f) and s = f / (2 + f), log x = exponent·ln 2 + 2·atanh(s)."""

from __future__ import annotations

import math

from schedules.lowering.maths.coefficients import ATANH
from schedules.lowering.maths.exponential import LN2
from schedules.lowering.maths.primitives import FORMATS, fma, polynomial, product_error
from schedules.lowering.values import Value, where


def log(x: Value) -> Value:
    return with_log_limits(x, _log(*_split_any(x)))


def log1p(x: Value) -> Value:
    """The log of the rounded sum, plus the first-order effect of that rounding."""
    total = x + 1
    result = _log(*_split_normal(total)) + (x - (total - 1)) / total
    return where(x.equals(0), x, with_log_limits(total, result))  # -0 keeps its sign


def long_log(x: Value) -> tuple[Value, Value]:
    """log x as high + low, some 10 bits better than the type, for positive finite x."""
    exponent, f = _split_any(x)
    divisor, divisor_low = _long_sum(f.constant(2), f)
    inverse = 1 / divisor
    s = f * inverse
    near_f = s * divisor
    s_low = (f - near_f - product_error(s, divisor, near_f) - s * divisor_low) * inverse

    # The term ⅔s³ is up to 1% of the whole, so it too needs a low part.
    square = s * s
    cube = square * s
    cube_low = fma(product_error(s, s, square), s, product_error(square, s, cube))
    two_thirds = s.constant(2 / 3)
    rounded = float(x.dtype.numpy.type(2 / 3))
    two_thirds_low = (2 - 2 * rounded - rounded) / 3  # both differences are exact
    term = cube * two_thirds
    low = fma(cube, two_thirds_low, fma(cube_low, two_thirds, product_error(cube, two_thirds, term)))
    low = fma(s_low * 2, fma(square, square, square) + 1, low)  # the slope of atanh is 1 + s² + s⁴ + …
    low = fma(cube * square, polynomial(square, ATANH[s.dtype]), low)

    ln2_high, ln2_low = LN2[x.dtype]
    high, first_error = _long_sum(exponent * ln2_high, s * 2)
    high, second_error = _long_sum(high, term)
    return _long_sum(high, fma(exponent, ln2_low, low + first_error + second_error))


def with_log_limits(x: Value, result: Value) -> Value:
    """`result` where x is positive and finite, and C's log(x) elsewhere."""
    result = where(x < math.inf, result, x)
    return where(x <= 0, where(x.equals(0), x.constant(-math.inf), math.nan), result)


def _log(exponent: Value, f: Value) -> Value:
    s = f / (f + 2)
    square = s * s
    series = fma(polynomial(square, ATANH[s.dtype]), square, 2 / 3)
    # 2s = f - s·f. As f is exact, the division's rounding then touches only a small term.
    return fma(exponent, math.log(2), fma(s, fma(series, square, -f), f))


def _split_any(x: Value) -> tuple[Value, Value]:
    format = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - format.bias)
    exponent, f = _split_normal(where(subnormal, x * 2.0**format.fraction_bits, x))
    return where(subnormal, exponent - format.fraction_bits, exponent), f


def _split_normal(x: Value) -> tuple[Value, Value]:
    """The exponent and f, with √½ ≤ 1 + f < √2."""
    format = FORMATS[x.dtype]
    one, root_half, rounder = (
        x.constant(number).view(format.unsigned) for number in (1, math.sqrt(0.5), format.rounder)
    )
    moved = x.view(format.unsigned) + (one - root_half)  # carries into the exponent from √2 up
    # Few CPUs convert 64-bit integers in vectors, so the exponent is put in the low bits of a float.
    exponent = (moved >> format.fraction_bits | rounder).view(x.dtype) - (format.rounder + format.bias)
    significand = (moved & (1 << format.fraction_bits) - 1) + root_half
    return exponent, significand.view(x.dtype) - 1


def _long_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The rounded sum and exactly its error. `large` is 0, or no smaller than `small`."""
    total = large + small
    return total, small - (total - large)
