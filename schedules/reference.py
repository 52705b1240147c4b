"""What the numerical contract allows a program to give, worked out with NumPy.

Each operation's allowance is carried through the graph as an interval. So exact arithmetic is checked
exactly, and a comparison that is too close to call may go either way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from schedules import allowances, intervals
from schedules.dtypes import DType
from schedules.expr import Expr
from schedules.intervals import Interval, Values, corners
from schedules.workload import Program


@dataclass(frozen=True)
class Bounds:
    """The right values of one output, in its dtype. Where it must be NaN, so are `low` and `high`."""

    low: Values
    high: Values
    nan_allowed: Values

    @property
    def nan_required(self) -> Any:
        return self.low != self.low

    def wrong(self, actual: Any) -> Any:
        """Where `actual` is out of bounds. It and the fields may as well be CuPy arrays."""
        with np.errstate(invalid="ignore"):
            return ~((self.low <= actual) & (actual <= self.high) | (actual != actual) & self.nan_allowed)


def bounds(
    program: Program, inputs: Sequence[Values], scalars: Sequence[float], extents: Sequence[int] | None = None
) -> list[Bounds]:
    """The bounds of each output.

    Inputs and bounds have the nest's rank, and size 1 along the axes where they do not move. `extents`
    is needed only if there is an axis along which no input moves.
    """
    shape = np.broadcast_shapes(tuple(extents or (1,) * program.rank), *(x.shape for x in inputs))
    with np.errstate(all="ignore"):
        results = _Evaluation(program, inputs, scalars, shape).results()
        found = []
        for output, result in zip(program.outputs, results, strict=True):
            own = tuple(n if output.moves(axis) else 1 for axis, n in enumerate(shape))
            parts = _stored(result.low, output.dtype), _stored(result.high, output.dtype), result.nan
            found.append(Bounds(*(np.broadcast_to(part, own) for part in parts)))
    return found


def _stored(values: Values, dtype: DType) -> Values:
    if dtype is DType.BFLOAT16 and values.dtype == np.float64:
        # ml_dtypes goes by way of float32. Rounding to odd there makes the two roundings act as one.
        near = values.astype(np.float32)
        bits = near.view(np.uint32) - (np.abs(near) > np.abs(values))
        values = (bits | (near != values)).view(np.float32)
    return values.astype(dtype.numpy, copy=False)


def _integer_power(a: Interval, b: Interval) -> Interval:
    """A negative exponent never reaches a kernel, so it may give anything."""
    result, limits = Interval.exactly(np.power(a.low, np.maximum(b.low, 0))), np.iinfo(a.low.dtype)
    return result.within(a.unsure | b.unsure | (b.low < 0), limits.min, limits.max)


def _integer_abs(x: Interval) -> Interval:
    limits = np.iinfo(x.low.dtype)
    return intervals.absolute(x).within(x.unsure & (x.low == limits.min), limits.min, limits.max)


def _wrapping(function: np.ufunc, *args: Interval) -> Interval:
    return intervals.wrapping(function, args[0].low.dtype, *args)


_Rules = dict[str, Callable[..., Interval]]
_ON_ANY_TYPE: _Rules = {
    "maximum": partial(intervals.extreme, np.maximum),
    "minimum": partial(intervals.extreme, np.minimum),
    "less": partial(intervals.ordered, np.less),
    "less_equal": partial(intervals.ordered, np.less_equal),
    "equal": intervals.equal,
    "not_equal": lambda a, b: intervals.logical_not(intervals.equal(a, b)),
    "logical_not": intervals.logical_not,
    "where": intervals.where,
}
_ON_INTEGERS: _Rules = {
    **_ON_ANY_TYPE,
    **{op: partial(_wrapping, getattr(np, op)) for op in ("add", "subtract", "multiply", "negative")},
    "abs": _integer_abs,
    "power": _integer_power,
}
_ON_FLOATS: _Rules = {
    **_ON_ANY_TYPE,
    **{op: partial(corners, getattr(np, op)) for op in ("add", "subtract", "negative")},
    **{op: partial(allowances.function, op) for op in allowances.FUNCTIONS},
    **{op: partial(allowances.activation, op) for op in allowances.ACTIVATIONS},
    "multiply": intervals.multiply,
    "divide": intervals.divide,
    "abs": intervals.absolute,
    "sqrt": lambda x: corners(np.sqrt, intervals.from_edge(x, 0)),
    "power": allowances.power,
    "fma": allowances.fma,
}


def _cast(x: Interval, dtype: DType) -> Interval:
    if dtype.is_float:
        return x.astype(dtype.numpy)
    if dtype is DType.BOOL:
        return _ON_ANY_TYPE["not_equal"](x, Interval.exactly(np.zeros(1, x.low.dtype)))
    limits = np.iinfo(dtype.numpy)
    true = x.astype(np.longdouble)
    wraps = x.unsure & ((true.low < limits.min) | (true.high > limits.max))
    return x.astype(dtype.numpy).within(wraps, limits.min, limits.max)


def _along_line(function: np.ufunc, values: Values, **options: Any) -> Values:
    result: Values = function.reduce(values, -1, keepdims=True, **options)
    return result


def _reduce(op: str, terms: Interval) -> Interval:
    """Along the last axis."""
    dtype, nan = terms.low.dtype, _along_line(np.logical_or, terms.nan)
    if op == "peak":  # a line that holds NaN comes out as NaN whatever its peak is
        lowest = np.finfo(dtype).min
        low, high = (_along_line(np.fmax, end, initial=lowest) for end in terms[:2])
        return Interval(np.where(nan, lowest, low), high, nan)
    if op in ("max", "min"):
        low, high = (_along_line(np.maximum if op == "max" else np.minimum, end) for end in terms[:2])
        return Interval(low, high, nan)
    if dtype.kind == "f":
        return allowances.total(terms, counts=op == "ties")
    return intervals.wrapping(lambda x: x.sum(-1, x.dtype, keepdims=True), dtype, terms._replace(nan=nan))


def _mapped(x: Interval, change: Callable[[Values], Values]) -> Interval:
    low = change(x.low)
    return Interval(low, low if x.is_exact else change(x.high), change(x.nan))


class _Evaluation:
    def __init__(
        self, program: Program, inputs: Sequence[Values], scalars: Sequence[float], shape: tuple[int, ...]
    ) -> None:
        self._program, self._inputs, self._scalars, self._shape = program, inputs, scalars, shape
        self._axis = program.reduced_axis or -1
        self._values: dict[Expr, Interval] = {}

    def results(self) -> list[Interval]:
        program = self._program
        uses = Counter([*program.results, *(arg for expr in program.nodes for arg in expr.args)])
        for expr in program.nodes:
            self._values[expr] = self._evaluate(expr, [self._values[arg] for arg in expr.args])
            for arg in expr.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del self._values[arg]
        return [self._values[result] for result in program.results]

    def _evaluate(self, expr: Expr, args: list[Interval]) -> Interval:
        match expr:
            case Expr("load"):
                return Interval.exactly(self._inputs[expr.index].astype(expr.dtype.numpy, copy=False))
            case Expr("scalar" | "constant"):
                number = self._scalars[expr.index] if expr.op == "scalar" else expr.value
                return Interval.exactly(np.full((1,) * len(self._shape), number, expr.dtype.numpy))
            case Expr("cast"):
                return _cast(args[0], expr.dtype)
            case Expr(is_reduction=True):
                lines = _mapped(args[0], lambda x: np.broadcast_to(x, self._shape).swapaxes(self._axis, -1))
                return _mapped(_reduce(expr.op, lines), lambda x: x.swapaxes(self._axis, -1))
            case Expr(is_under_peak=True):
                return allowances.exponential(args[0])
            case Expr("divide", _, (Expr("constant", value=1), Expr("mass"))):  # a mass of 0 is +0
                return corners(lambda mass: 1 / np.abs(mass), args[1])
            case Expr("equal", _, (x, Expr("peak" | "max", _, (term,)))) if x is term:
                return intervals.equal(*args).within(self._leaders(*args), True, True)
            case Expr("subtract", _, (x, Expr("peak" | "max", _, (term,)))) if x is term:
                low, high, nan = corners(np.subtract, *args)
                below = Interval(low, np.where(args[1].nan, high, np.minimum(high, 0)), nan)
                return below.within(self._leaders(*args) & ~nan, 0, 0)
        rules = _ON_FLOATS if args[-1].low.dtype.kind == "f" else _ON_INTEGERS
        return rules[expr.op](*args)

    def _leaders(self, x: Interval, top: Interval) -> Values:
        """Where an element is its line's maximum, whichever of their values they all have."""
        contends = x.high >= top.low
        alone: Values = contends.sum(self._axis, keepdims=True) == 1
        return contends & alone & (x.low >= top.low) & ~top.nan
