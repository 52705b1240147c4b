"""Sums, means and extremes, with NumPy's axes and result types."""

from __future__ import annotations

import math
import operator
from typing import Any

from numpy.exceptions import AxisError

from schedules.dtypes import DType
from schedules.expr import identity
from schedules.graph import promotion
from schedules.graph.arithmetic import elementwise, floating, real_type
from schedules.graph.primitives import (
    apply,
    as_dtype,
    as_tensor,
    broadcasts,
    cast,
    constant,
    reduce,
    reshape,
    scalar,
)
from schedules.graph.tensor import Shape, Tensor

Axes = tuple[int, ...]


def integers(given: Any, name: str) -> tuple[int, ...]:
    """Read an int, or a sequence of them."""
    try:
        return tuple(map(operator.index, given if isinstance(given, tuple | list) else (given,)))
    except TypeError:
        raise TypeError(f"{name} must be an int or a tuple of ints, got {given!r:.60}") from None


def as_axes(axis: Any, rank: int) -> Axes:
    if axis is None:
        return tuple(range(rank))
    given = integers(axis, "axis")
    if rank == 0 and given in ((0,), (-1,)):
        return ()
    for each in given:
        if not -rank <= each < rank:
            raise AxisError(each, rank)
    axes = tuple(sorted({each % rank for each in given}))
    if len(axes) < len(given):
        raise ValueError(f"axis must name each axis once, got {given}")
    return axes


def without(shape: Shape, axes: Axes) -> Shape:
    return tuple([n for axis, n in enumerate(shape) if axis not in axes])


def finish(x: Tensor, axes: Axes, keepdims: Any) -> Tensor:
    return x if keepdims else reshape(x, without(x.shape, axes))


def as_mask(given: Any, name: str, shape: Shape) -> Tensor:
    mask = as_tensor(given)
    if mask.dtype is not DType.BOOL:
        raise TypeError(f"{name} must be bool (True keeps), got {mask.dtype}")
    if not broadcasts(mask.shape, shape):
        raise ValueError(f"{name} must broadcast to the input's shape {shape}, got shape {mask.shape}")
    return cast(mask, DType.BOOL)


def kept(x: Tensor, keep: Tensor | None, filler: float) -> Tensor:
    """`x`, with `filler` in the dropped places."""
    return x if keep is None else apply("where", keep, x, constant(filler, x.dtype))


def widened(x: Tensor, dtype: DType) -> Tensor:
    """`x` as floats, ready for a result of type `dtype`: the input is never rounded first."""
    return cast(x, dtype) if dtype is DType.FLOAT64 else floating(x)


def _fold(op: str, x: Tensor, axes: Axes, where: Any = True, initial: Any = None) -> Tensor:
    if where is not True:
        x = kept(x, as_mask(where, "where", x.shape), identity(op, x.dtype))
    result = reduce(op, axes, x) if axes else x
    if initial is None:
        return result
    start = as_tensor(initial)
    if start.shape or (start.dtype.is_float and not x.dtype.is_float):
        raise TypeError(f"initial must be one number that suits {x.dtype}, got {start.dtype} {start.shape}")
    return elementwise({"sum": "add", "max": "maximum", "min": "minimum"}[op], result, cast(start, x.dtype))


def total(x: Tensor, axes: Axes, dtype: Any = None, where: Any = True, initial: Any = None) -> Tensor:
    wide = DType.INT64 if x.dtype.is_signed or x.dtype is DType.BOOL else promotion.current.get().unsigned_sum
    result = (x.dtype if x.dtype.is_float else wide) if dtype is None else as_dtype(dtype)
    if result is DType.BOOL or (x.dtype.is_float and not result.is_float):
        raise TypeError(f"dtype must be able to hold a sum of {x.dtype}, got {result}")
    terms = widened(x, result) if result.is_float else cast(x, wide)
    return cast(_fold("sum", terms, axes, where, initial), result)


def float_type(dtype: Any, x: Tensor) -> DType:
    """The result type that `dtype=` asks for."""
    result = real_type(x) if dtype is None else as_dtype(dtype)
    if not result.is_float:
        raise TypeError(f"dtype must be a float type, got {result}")
    return result


def average(x: Tensor, axes: Axes, dtype: Any, where: Any) -> Tensor:
    result = float_type(dtype, x)
    terms = widened(x, result)
    if where is True:
        count = cast(scalar("count", math.prod(x.shape[axis] for axis in axes)), terms.dtype)
    else:
        ones = Tensor("cast", terms.dtype, x.shape, (as_mask(where, "where", x.shape),))
        count = _fold("sum", ones, axes)
    return cast(apply("divide", _fold("sum", terms, axes, where), count), result)


def extreme(op: str, x: Tensor, axes: Axes, where: Any, initial: Any) -> Tensor:
    if initial is None and where is not True:
        raise ValueError(f"{op} with where= needs initial=, in case nothing is kept")
    if initial is None and any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"{op} over nothing has no value: the shape is {x.shape} and the axes are {axes}")
    terms = cast(x, DType.UINT8 if x.dtype is DType.BOOL else x.dtype)
    return cast(_fold(op, terms, axes, where, initial), x.dtype)


def unbroadcast(x: Tensor, shape: Shape) -> Tensor:
    """Sum over the axes along which an array of `shape` was repeated."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple([axis for axis, n in enumerate(x.shape) if n != padded[axis]])
    return reshape(total(x, axes), shape)
