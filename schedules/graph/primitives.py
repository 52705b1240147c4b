"""The few ways to make a Tensor. Nothing here promotes: operands already have the right types."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from schedules.dtypes import DType
from schedules.expr import COMPARISONS, identity
from schedules.graph.tensor import Parameter, Shape, Tensor

PYTHON_TYPES: dict[type, DType] = {bool: DType.BOOL, int: DType.INT64, float: DType.FLOAT64}
_DTYPE_NAMES = {
    **{dtype.value: dtype.value for dtype in DType},
    **{"half": "float16", "single": "float32", "double": "float64"},
    **{"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"},
}


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word."""
    from difflib import get_close_matches

    return "".join(f"; did you mean {match!r}?" for match in get_close_matches(word.lower(), list(known), 1))


def as_dtype(given: Any) -> DType:
    """Read a dtype as NumPy or PyTorch spells it, or as people do: "FP16", "half"."""
    name = str(given).strip().lower().removeprefix("torch.")
    try:
        name = _DTYPE_NAMES.get(name) or np.dtype(given).name
        return DType(name)
    except (TypeError, ValueError, SyntaxError):
        hint = suggestion(name, map(str, DType))
        raise TypeError(f"dtype must be a bool, integer or float type, got {name!r}{hint}") from None


def as_tensor(given: Any) -> Tensor:
    """Numbers become literals, and arrays become constants of the plan."""
    if isinstance(given, Tensor):
        return given
    if type(given) in PYTHON_TYPES:
        return Tensor("constant", PYTHON_TYPES[type(given)], (), value=given, weak=True)
    if getattr(given, "requires_grad", False):
        raise TypeError("a tensor that requires a gradient must be an argument, but it was closed over")
    if isinstance(given, tuple | list) and any(isinstance(member, Tensor) for member in given):
        raise TypeError(f"expected one array, got a {type(given).__name__} of arrays: stack them first")
    try:
        array = np.asarray(given)
    except ValueError:
        raise ValueError("expected an array, got a sequence whose members differ in shape") from None
    if array.dtype.name not in tuple(DType):
        came = f"an array of {array.dtype}" if array.ndim else f"{given!r:.60}"
        raise TypeError(f"expected a real number or an array of them, got {came}")
    dtype = DType(array.dtype.name)
    if isinstance(given, np.generic):
        return constant(given.item(), dtype)
    array = array.astype(dtype.numpy, copy=False)  # in the machine's byte order
    return Tensor("array", dtype, array.shape, value=array)


def integer_range(dtype: DType) -> range:
    if dtype is DType.BOOL:
        return range(2)
    return range(-(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1)) if dtype.is_signed else range(2**dtype.bits)


def constant(number: float, dtype: DType) -> Tensor:
    """A number that is compiled in."""
    if dtype.is_float:
        number = float(number) if dtype is DType.FLOAT64 else ctypes.c_float(float(number)).value
    else:
        number = bool(number) if dtype is DType.BOOL else int(number)
    return Tensor("constant", dtype, (), value=number)


def scalar(name: str, number: float) -> Tensor:
    """A Python number that is known now, but reaches the kernel at run time."""
    return Tensor("scalar", PYTHON_TYPES[type(number)], (), value=Parameter(name, number=number), weak=True)


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is dtype and not x.weak:
        return x
    number = x.number
    if x.weak and isinstance(number, int) and dtype is not DType.BOOL:
        if not dtype.is_float and int(number) not in integer_range(dtype):
            raise OverflowError(f"Python integer {number} out of bounds for {dtype}")
        if x.op == "scalar":  # converted now, so that 2 and 2.0 share a kernel
            wide = DType.FLOAT64 if dtype.is_float else dtype if dtype is DType.UINT64 else DType.INT64
            converted = float(number) if dtype.is_float else int(number)
            x = Tensor("scalar", wide, (), value=Parameter(x.value.name, number=converted))
    if x.op == "constant" and (x.weak or dtype.is_float or dtype is DType.BOOL):
        return constant(x.value, dtype)
    if dtype is DType.BOOL and x.dtype is not dtype:
        return apply("not_equal", cast(x, x.dtype), constant(0, x.dtype))
    return Tensor("cast", dtype, x.shape, (x,))


def _named(x: Tensor) -> str:
    while x.op == "cast":
        x = x.args[0]
    return f"{x.value.name} of shape {x.shape}" if x.op == "argument" else f"shape {x.shape}"


def common_shape(operands: Sequence[Tensor]) -> Shape:
    shape = operands[0].shape
    for operand in operands[1:]:
        if operand.shape and operand.shape != shape:
            short, long = sorted((shape, operand.shape), key=len)
            pairs = list(zip((1,) * (len(long) - len(short)) + short, long, strict=True))
            if any(m != n and 1 not in (m, n) for m, n in pairs):
                raise ValueError(f"cannot broadcast {' with '.join(map(_named, operands))}")
            shape = tuple([n if m == 1 else m for m, n in pairs])
    return shape


def apply(op: str, *args: Tensor, weak: bool = False) -> Tensor:
    """An element-wise operation."""
    dtype = DType.BOOL if op in COMPARISONS else args[-1].dtype
    return Tensor(op, dtype, common_shape(args), args, weak=weak)


def define(op: str, definition: Tensor, *args: Tensor, value: Any = None) -> Tensor:
    """Give an expression a name, under which it has a gradient rule of its own."""
    return Tensor(
        op, definition.dtype, definition.shape, args, value, weak=definition.weak, definition=definition
    )


def reshape(x: Tensor, shape: Shape) -> Tensor:
    """Add or drop axes of size 1."""
    return x if shape == x.shape else Tensor("reshape", x.dtype, shape, (x,), definition=x)


def broadcasts(source: Shape, shape: Shape) -> bool:
    pairs = zip(source[::-1], shape[::-1], strict=False)
    return len(source) <= len(shape) and all(m in (1, n) for m, n in pairs)


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    """Repeat along new axes, which is a cast with a larger shape than its operand."""
    return x if shape == x.shape else Tensor("cast", x.dtype, shape, (cast(x, x.dtype),))


def reduce(op: str, axes: tuple[int, ...], *args: Tensor) -> Tensor:
    """A reduction of the first argument, with the axes kept at size 1."""
    term = args[0]
    shape = tuple([1 if axis in axes else n for axis, n in enumerate(term.shape)])
    if term.size == 0:
        return broadcast_to(constant(identity(op, term.dtype), term.dtype), shape)
    return Tensor(op, term.dtype, shape, args, axes)
