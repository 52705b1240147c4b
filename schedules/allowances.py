"""The operations that the numerical contract lets be inexact, and by how much."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from schedules import intervals
from schedules.intervals import Interval, Values, corners, hull, wide

FUNCTION_ULP = 4
ACTIVATION_EPS = 8  # times abs(max(x, -8))
SUM_EPS = 32  # times the sum of the magnitudes
# Softmax has 64 + 2 abs(z) in all. An exponential enters twice, once by itself and once through the sum.
EXPONENTIAL_EPS = 15


def _from_math(function: Callable[[float], float]) -> Callable[[Values], Values]:
    return lambda x: np.array(list(map(function, x.astype(np.float64).ravel().tolist())), x.dtype).reshape(
        x.shape
    )


def _sigmoid(x: Values) -> Values:
    small = np.exp(-np.abs(x))
    result: Values = np.where(x < 0, small, 1) / (1 + small)
    return result


#: Monotonic functions, and where each one's domain starts.
FUNCTIONS: dict[str, tuple[Callable[[Values], Values], float]] = {
    "exp": (np.exp, -math.inf),
    "exp2": (np.exp2, -math.inf),
    "tanh": (np.tanh, -math.inf),
    "erf": (_from_math(math.erf), -math.inf),
    "sigmoid": (_sigmoid, -math.inf),
    "log": (np.log, 0),
    "log1p": (np.log1p, -1),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 0),
}

#: x times a gate, and the x at which that is least.
ACTIVATIONS: dict[str, tuple[Callable[[Values], Values], float]] = {
    "silu": (_sigmoid, -1.278464542761074),
    "gelu": (lambda x: _from_math(math.erfc)(-x * math.sqrt(0.5)) / 2, -0.7517915246935645),
    "gelu_tanh": (
        lambda x: _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
        -0.7524614220710163,
    ),
}


def _loosened(true: Interval, dtype: np.dtype[Any], eps: Any, floor: Any) -> Interval:
    """Allow a relative error of `eps`, an absolute one of `floor`, and 0 for a subnormal. Signs stay."""
    limits = np.finfo(dtype)
    # The reference has errors of its own, which count when there is no wider type to work in.
    relative = np.asarray(eps, true.low.dtype) * limits.eps + 2 * np.finfo(true.low.dtype).eps

    def moved(end: Values, outwards: Values) -> Values:
        size = np.abs(end)
        less = size * (1 - relative) - floor
        result: Values = np.copysign(
            np.where(outwards, size * (1 + relative) + floor, np.where(less < limits.tiny, 0, less)), end
        )
        return result

    low, high = moved(true.low, np.signbit(true.low)), moved(true.high, ~np.signbit(true.high))
    return Interval(low, high, true.nan).astype(dtype)


def _within_ulp(true: Interval, dtype: np.dtype[Any], exact: Values) -> Interval:
    floor = FUNCTION_ULP * np.finfo(dtype).smallest_subnormal
    return _loosened(true, dtype, FUNCTION_ULP, np.where(exact, 0, floor))


def _at_infinity(x: Interval) -> Values:
    return np.isinf(x.low) & ~x.unsure


def function(op: str, x: Interval) -> Interval:
    evaluate, edge = FUNCTIONS[op]
    true = corners(evaluate, intervals.from_edge(x, edge).astype(wide(x.low.dtype)))
    if op == "rsqrt" and not x.is_exact:
        true = true.within(x.holds(0), -np.inf, np.inf)
    return _within_ulp(true, x.low.dtype, _at_infinity(x))


def exponential(x: Interval) -> Interval:
    """2 ** x under a peak. An online schedule takes it as a product of several, as the peak moves."""
    dtype = x.low.dtype
    x = x.astype(wide(dtype))
    z = np.fmin(np.abs(x.low), -2 * np.finfo(dtype).minexp) * math.log(2)
    floor = np.where(_at_infinity(x), 0, np.finfo(dtype).tiny)
    return _loosened(corners(np.exp2, x), dtype, EXPONENTIAL_EPS + 2 * z, floor)


def activation(op: str, x: Interval) -> Interval:
    (gate, trough), dtype = ACTIVATIONS[op], x.low.dtype
    limits = np.finfo(dtype)

    def evaluate(values: Values) -> Values:
        values = np.maximum(values, limits.min)  # the limit at -inf is 0
        return np.asarray(values * gate(values))

    x = x.astype(wide(dtype))
    true = corners(evaluate, x)
    true = true.within(x.holds(trough), evaluate(np.array([trough], x.low.dtype)), true.high)
    size = np.maximum(*(np.abs(np.clip(end, -8, limits.max)) for end in (x.low, x.high)))
    error = ACTIVATION_EPS * limits.eps * size + limits.tiny
    return Interval(true.low - error, true.high + error, true.nan | np.isneginf(x.low)).astype(dtype)


def power(a: Interval, b: Interval) -> Interval:
    dtype = a.low.dtype
    # np.power takes an exponent of 0.5 for sqrt, which differs from pow at -inf.
    true = corners(np.float_power, a.astype(wide(dtype)), b.astype(wide(dtype)))
    known = (a.low > 0) & b.has_numbers | ~b.unsure & (~a.unsure | (a.high < 0))
    if not a.is_exact:
        known = known & ~(a.holds(0) & (b.low < 0))  # the sign of the zero would matter
    true = true.within(~known, -np.inf, np.inf).or_nan(~known)
    return _within_ulp(true, dtype, _at_infinity(a) | _at_infinity(b))


def fma(a: Interval, b: Interval, c: Interval) -> Interval:
    def rounded_to(dtype: Any) -> Interval:
        return corners(np.add, intervals.multiply(a.astype(dtype), b.astype(dtype)), c.astype(dtype))

    dtype = a.low.dtype
    once = _within_ulp(rounded_to(wide(dtype)), dtype, np.zeros((), bool))
    return hull(once, rounded_to(dtype))


def total(terms: Interval, *, counts: bool) -> Interval:
    """The sum along the last axis, in any order. `counts` promises that the terms are whole numbers."""
    dtype = terms.low.dtype
    limits = np.finfo(dtype)

    def add(values: Values) -> Values:
        result: Values = np.ascontiguousarray(values, wide(dtype)).sum(-1, keepdims=True)
        return result

    def anywhere(places: Values) -> Values:
        return np.asarray(places.any(-1, keepdims=True))

    low, high = terms.low, terms.high
    gains, losses = add(np.fmax(high, 0)), add(np.fmax(-low, 0))
    size = np.fmax(np.abs(low), np.abs(high))
    magnitude = add(np.where(np.isfinite(size), size, 0))
    error = SUM_EPS * limits.eps * magnitude + add(np.where(size < limits.tiny, size, 0))
    whole = counts | ~anywhere((low != high) | (low != np.rint(low)))
    error = np.where(whole & (magnitude * limits.eps <= 2), 0, error)

    may_rise, may_fall = gains + error > limits.max, losses + error > limits.max
    rises, falls = anywhere(np.isposinf(low)), anywhere(np.isneginf(high))
    least = add(np.where(np.isfinite(low), low, 0)) - error
    most = add(np.where(np.isfinite(high), high, 0)) + error
    least = np.where(may_fall, -np.inf, np.fmax(least, -losses - error * (losses > 0)))
    most = np.where(may_rise, np.inf, np.fmin(most, gains + error * (gains > 0)))
    result = Interval(least, most, anywhere(terms.nan) | may_rise & may_fall)
    result = result.within(rises, np.inf, np.inf).within(falls, -np.inf, -np.inf)
    return result.within(rises & falls | anywhere(~terms.has_numbers), np.nan, np.nan).astype(dtype)
