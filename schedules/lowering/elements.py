"""The instructions for each element-wise operation."""

from __future__ import annotations

import operator
from collections.abc import Callable

from schedules.dtypes import DType
from schedules.expr import Expr
from schedules.lowering.maths import FUNCTIONS
from schedules.lowering.values import Value, where


def _extreme(name: str, beats: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def pick(a: Value, b: Value) -> Value:
        if not a.dtype.is_float:
            return where(beats(a, b), a, b)
        isa = a.code.isa
        if isa.family == "neon" or (isa.family == "ptx" and isa.cpu != "sm_75" and a.dtype is DType.FLOAT32):
            return a.intrinsic(name, b)  # one instruction that passes NaN on
        return where(a.differs(a), a, where(beats(a, b), a, b))

    return pick


maximum = _extreme("maximum", operator.gt)
minimum = _extreme("minimum", operator.lt)

_OPERATIONS: dict[str, Callable[..., Value]] = {
    **FUNCTIONS,
    "negative": operator.neg,
    "abs": abs,
    "logical_not": operator.invert,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": maximum,
    "minimum": minimum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "where": where,
}


def apply(expr: Expr, arguments: list[Value]) -> Value:
    if expr.op == "cast":
        return arguments[0].cast(expr.dtype)
    if expr.is_under_peak:
        return FUNCTIONS["exp2"](*arguments, may_overflow=False)
    lanes = max(argument.lanes for argument in arguments)
    return _OPERATIONS[expr.op](*(argument.spread(lanes) for argument in arguments))
