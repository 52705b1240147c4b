"""What Python's operators and NumPy's functions mean on a Tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from schedules.dtypes import DType
from schedules.expr import COMPARISONS
from schedules.graph import arithmetic, limits
from schedules.graph.functions import OPERATORS
from schedules.graph.primitives import apply, as_tensor, cast, reshape, scalar, suggestion
from schedules.graph.reductions import as_axes, integers
from schedules.graph.tensor import Tensor


def _logical(combine: Callable[..., Tensor], *given: Any) -> Tensor:
    return combine(*(cast(as_tensor(x), DType.BOOL) for x in given))


def _bitwise(combine: Callable[..., Tensor], *given: Any) -> Tensor:
    operands = [as_tensor(x) for x in given]
    for x in operands:
        if x.dtype is not DType.BOOL:
            raise TypeError(f"&, | and ~ need bool operands, got {x.dtype}")
    return _logical(combine, *operands)


def _getitem(given: Any, index: Any) -> Tensor:
    """Add axes, as x[:, None] does."""
    x = as_tensor(given)
    parts = index if isinstance(index, tuple) else (index,)
    for part in parts:
        if not (part is None or part is ... or (isinstance(part, slice) and part == slice(None))):
            raise TypeError(f"a traced array takes only None, : and ... as an index, got {part!r}")
    try:
        return reshape(x, np.broadcast_to(False, x.shape)[parts].shape)
    except IndexError as error:
        raise ValueError(f"cannot index {x!r}: {error}") from None


def _expand_dims(a: Tensor, axis: Any) -> Tensor:
    rank = a.ndim + len(integers(axis, "axis"))
    new, extents = as_axes(axis, rank), iter(a.shape)
    return reshape(a, tuple(1 if each in new else next(extents) for each in range(rank)))


_CONNECTIVES: dict[str, Callable[..., Tensor]] = {
    "and": arithmetic.both,
    "or": arithmetic.either,
    "not": partial(apply, "logical_not"),
}

#: By NumPy's names, and those of SciPy's ufuncs.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **OPERATORS,
    **{op: partial(arithmetic.compare, op) for op in COMPARISONS},
    **{f"logical_{name}": partial(_logical, combine) for name, combine in _CONNECTIVES.items()},
    "greater": lambda a, b: arithmetic.compare("less", b, a),
    "greater_equal": lambda a, b: arithmetic.compare("less_equal", b, a),
    "bitwise_and": partial(_bitwise, _CONNECTIVES["and"]),
    "bitwise_or": partial(_bitwise, _CONNECTIVES["or"]),
    "invert": partial(_bitwise, _CONNECTIVES["not"]),
    "negative": partial(arithmetic.elementwise, "negative"),
    "positive": as_tensor,
    "square": lambda x: arithmetic.elementwise("multiply", x, x),
    "absolute": OPERATORS["abs"],
    "amax": OPERATORS["max"],
    "amin": OPERATORS["min"],
    "expit": OPERATORS["sigmoid"],
    "expand_dims": _expand_dims,
    "getitem": _getitem,
}
_KEYWORDS = {"a": "x", "a_min": "min", "a_max": "max"}  # NumPy's, where ours differ


def call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor:
    if name not in _FUNCTIONS:
        raise TypeError(f"{name} cannot be fused{suggestion(name, OPERATORS)}")
    if kwargs.get("out") is not None:
        raise TypeError(f"{name} takes no out= inside a fused function; return its result")
    options = {_KEYWORDS.get(key, key): value for key, value in kwargs.items() if key != "out"}
    return _FUNCTIONS[name](*args, **options)


def _python_power(base: float, exponent: float) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        limits.INTEGER_BITS.check((base.bit_length() - 1) * exponent if base else 0)
        return base**exponent
    return _as_floats(np.power, base, exponent)


def _as_floats(ufunc: np.ufunc, *numbers: float) -> float:
    """IEEE's answer, where Python would raise or turn complex."""
    with np.errstate(all="ignore"):
        return float(ufunc(*map(float, numbers)))


_PYTHON: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": partial(_as_floats, np.divide),
    "power": _python_power,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def operate(name: str, *given: Any) -> Tensor:
    """A Python operator. Between literals, and between integers, it is Python's own arithmetic."""
    operands = [as_tensor(x) for x in given]
    literal = all(x.weak and x.op == "constant" for x in operands)
    integral = all(x.weak and isinstance(x.number, int) for x in operands)
    if name not in _PYTHON or not (literal or integral):
        return _FUNCTIONS[name](*operands)
    number = _PYTHON[name](*(x.number for x in operands))
    if isinstance(number, int):
        limits.INTEGER_BITS.check(number.bit_length())
    return as_tensor(number) if literal else scalar("", number)
