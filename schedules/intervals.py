"""Interval arithmetic on arrays, with NaN and the infinities.

The ends of an interval have the type that the kernel computes in. Rounding is monotonic, so an operation
that IEEE defines needs no allowance: on exact operands it gives NumPy's own result, and nothing else.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


class Interval(NamedTuple):
    """The values that each element may have. Where it must be NaN, so are both ends."""

    low: Values
    high: Values
    nan: Values  # where it may be NaN

    @classmethod
    def exactly(cls, values: Values) -> Interval:
        return cls(values, values, values != values)

    @property
    def is_exact(self) -> bool:
        """Whether every element is known, down to the sign of a zero."""
        return self.low is self.high

    @property
    def ends(self) -> tuple[Values, ...]:
        return (self.low,) if self.is_exact else (self.low, self.high)

    @property
    def unsure(self) -> Values:
        return self.low < self.high

    @property
    def has_numbers(self) -> Values:
        return self.low <= self.high

    def holds(self, number: float) -> Values:
        return (self.low <= number) & (number <= self.high)

    def astype(self, dtype: Any) -> Interval:
        low = self.low.astype(dtype, copy=False)
        return Interval(low, low if self.is_exact else self.high.astype(dtype, copy=False), self.nan)

    def within(self, places: Values, low: Any, high: Any) -> Interval:
        """This interval, but from `low` to `high` in `places`."""
        if not places.any():
            return self
        return Interval(np.where(places, low, self.low), np.where(places, high, self.high), self.nan)

    def or_nan(self, places: Values) -> Interval:
        return Interval(self.low, self.high, self.nan | places)


def wide(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """A float type in which to work out what `dtype` should give."""
    return np.longdouble if dtype.itemsize == 8 else np.float64


def hull(a: Interval, b: Interval) -> Interval:
    return Interval(np.fmin(a.low, b.low), np.fmax(a.high, b.high), a.nan | b.nan)


def corners(function: Callable[..., Values], *args: Interval) -> Interval:
    """The image of a function that is monotonic in each argument."""
    points = itertools.product(*(arg.ends for arg in args))
    image = reduce(hull, (Interval.exactly(function(*point)) for point in points))
    return image if image.is_exact else image.or_nan(reduce(np.logical_or, (arg.nan for arg in args)))


def _infinite(x: Interval) -> Values:
    return np.isinf(x.low) | np.isinf(x.high)


def _product(function: np.ufunc, a: Interval, b: Interval) -> Interval:
    """Every corner of 0 * [-inf, inf] is NaN, though the inside gives 0."""
    result = corners(function, a, b)
    return result.within(~result.has_numbers & a.has_numbers & b.has_numbers & (a.unsure | b.unsure), 0, 0)


def multiply(a: Interval, b: Interval) -> Interval:
    if a.is_exact and b.is_exact:
        return corners(np.multiply, a, b)
    return _product(np.multiply, a, b).or_nan(a.holds(0) & _infinite(b) | b.holds(0) & _infinite(a))


def divide(a: Interval, b: Interval) -> Interval:
    if a.is_exact and b.is_exact:
        return corners(np.divide, a, b)
    result = _product(np.divide, a, b).or_nan(a.holds(0) & b.holds(0))
    return result if b.is_exact else result.within(a.has_numbers & b.holds(0), -np.inf, np.inf)


def extreme(function: np.ufunc, a: Interval, b: Interval) -> Interval:
    """`maximum` or `minimum`. Never exact, because the sign of a zero is open."""
    return Interval(function(a.low, b.low), function(a.high, b.high), a.nan | b.nan)


def absolute(x: Interval) -> Interval:
    result = corners(np.abs, x)
    return result if x.is_exact else result.within(x.holds(0), 0, result.high)


def from_edge(x: Interval, edge: float) -> Interval:
    """The part of `x` in a domain that starts at `edge`. The rest gives NaN."""
    return x.within((x.low < edge) & (edge <= x.high), edge, x.high).or_nan(x.low < edge)


def _truth(certain: Values, possible: Values, a: Interval, b: Interval) -> Interval:
    if a.is_exact and b.is_exact:
        return Interval.exactly(certain)
    return Interval(certain & ~a.nan & ~b.nan, possible, np.zeros((), bool))


def ordered(function: np.ufunc, a: Interval, b: Interval) -> Interval:
    """`less` or `less_equal`."""
    return _truth(function(a.high, b.low), function(a.low, b.high), a, b)


def equal(a: Interval, b: Interval) -> Interval:
    return _truth((a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high), a, b)


def logical_not(x: Interval) -> Interval:
    return corners(np.logical_not, x)


def where(condition: Interval, a: Interval, b: Interval) -> Interval:
    def choose(holds: Values) -> Interval:
        low = np.where(holds, a.low, b.low)
        high = low if a.is_exact and b.is_exact else np.where(holds, a.high, b.high)
        return Interval(low, high, np.where(holds, a.nan, b.nan))

    return reduce(hull, map(choose, condition.ends))


def wrapping(function: Callable[..., Values], dtype: np.dtype[Any], *args: Interval) -> Interval:
    """An integer operation that is monotonic in each argument until it wraps."""
    result = corners(function, *args)
    if result.is_exact:
        return result
    limits, true = np.iinfo(dtype), corners(function, *(arg.astype(np.longdouble) for arg in args))
    wraps = (true.low < limits.min) | (true.high > limits.max)
    return result.within(wraps & true.unsure, dtype.type(limits.min), dtype.type(limits.max))
