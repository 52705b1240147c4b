"""Element-wise operations with the caller's promotion, and with NumPy's errors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from schedules.dtypes import DType
from schedules.graph import promotion
from schedules.graph.guards import extremes, require
from schedules.graph.primitives import apply, as_tensor, cast, constant, integer_range
from schedules.graph.tensor import Tensor


def promoted(*operands: Tensor, op: str = "maximum") -> DType:
    """The type of `op`'s result. That of `maximum` is the operands' common type."""
    return promotion.current.get().result(op, operands)


def _stays_weak(dtype: DType, operands: Sequence[Tensor]) -> bool:
    """Whether a result counts as a Python number, so that x / sqrt(2) has the type of x."""
    return (dtype is DType.FLOAT64 or dtype is DType.BOOL) and all(x.weak for x in operands)


def either(a: Tensor, b: Tensor) -> Tensor:
    return apply("where", a, a, b)


def both(a: Tensor, b: Tensor) -> Tensor:
    return apply("where", a, b, a)


_LOGICAL = {"add": either, "maximum": either, "multiply": both, "minimum": both}


def elementwise(op: str, *given: Any) -> Tensor:
    operands = [as_tensor(x) for x in given]
    dtype = promoted(*operands, op=op)
    args = [cast(x, dtype) for x in operands]
    if dtype is DType.BOOL:
        return args[0] if op == "abs" else _LOGICAL[op](*args)
    return apply(op, *args, weak=_stays_weak(dtype, operands))


def real_type(x: Tensor) -> DType:
    """The type of a real function of `x`."""
    if x.weak:
        return DType.FLOAT64
    return x.dtype if x.dtype.is_float else promotion.current.get().default_float


def floating(x: Tensor) -> Tensor:
    return cast(x, real_type(x))


def function(op: str, given: Any) -> Tensor:
    """A function of one real number."""
    x = as_tensor(given)
    return apply(op, floating(x), weak=x.weak)


def _check_exponent(exponent: Any) -> None:
    if min(extremes(exponent), default=0) < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")


def power(base: Any, exponent: Any) -> Tensor:
    a, b = as_tensor(base), as_tensor(exponent)
    dtype = promoted(a, b, op="power")
    x, weak = cast(a, dtype), _stays_weak(dtype, (a, b))
    match b.value if b.op == "constant" else None:
        case 0.5:
            return apply("sqrt", x, weak=weak)
        case 1 if not weak:
            return x
        case 2:
            return apply("multiply", x, x, weak=weak)
        case 3:
            return apply("multiply", apply("multiply", x, x), x, weak=weak)
        case 4:
            square = apply("multiply", x, x)
            return apply("multiply", square, square, weak=weak)
    result = apply("power", x, cast(b, dtype), weak=weak)
    if b.dtype.is_signed and not dtype.is_float:
        require(b, "an integer exponent", _check_exponent)
    return result


def _verdict(op: str, a: float, b: float) -> bool:
    return {"less": a < b, "less_equal": a <= b, "equal": a == b, "not_equal": a != b}[op]


def is_beyond(x: Tensor, dtype: DType) -> bool:
    """Whether `x` is a Python integer that an integer type cannot hold."""
    number = x.number
    return x.weak and type(number) is int and not dtype.is_float and number not in integer_range(dtype)


def compare(op: str, left: Any, right: Any) -> Tensor:
    """Integers compare by value, whatever their types."""
    a, b = as_tensor(left), as_tensor(right)
    dtype = promoted(a, b)
    if DType.BOOL not in (a.dtype, b.dtype) and (is_beyond(a, dtype) or is_beyond(b, dtype)):
        inside = cast(b if is_beyond(a, dtype) else a, dtype)
        holds = _verdict(op, a.number or 0, b.number or 0)
        return apply("equal" if holds else "not_equal", inside, inside)
    if dtype.is_float and not (a.dtype.is_float or b.dtype.is_float):  # signed against uint64
        signed = a if a.dtype.is_signed else b
        return apply(
            "where",
            apply("less", signed, constant(0, signed.dtype)),
            constant(_verdict(op, -(signed is a), -(signed is b)), DType.BOOL),
            apply(op, cast(a, DType.UINT64), cast(b, DType.UINT64)),
        )
    return apply(op, cast(a, dtype), cast(b, dtype), weak=a.weak and b.weak)


def select(condition: Any, chosen: Any, other: Any) -> Tensor:
    operands = test, a, b = as_tensor(condition), as_tensor(chosen), as_tensor(other)
    dtype = promoted(a, b)
    if a.weak and b.weak and dtype.is_float and not test.weak:
        dtype = promotion.current.get().default_float
    args = cast(test, DType.BOOL), cast(a, dtype), cast(b, dtype)
    return apply("where", *args, weak=_stays_weak(dtype, operands))


def clamp(given: Any, low: Any, high: Any) -> Tensor:
    x = as_tensor(given)
    for op, bound, sign in (("maximum", low, -1), ("minimum", high, 1)):
        if bound is not None:
            limit = as_tensor(bound)
            never_binds = is_beyond(limit, promoted(x, limit)) and sign * int(limit) > 0
            x = x if never_binds else elementwise(op, x, limit)
    return x
