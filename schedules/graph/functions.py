"""Every operator, and every function that `fuse` allows, as a plain function on Tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from schedules.graph import arithmetic, reductions
from schedules.graph import softmax as family
from schedules.graph.primitives import apply, as_tensor, broadcasts, cast, define
from schedules.graph.reductions import as_axes, finish
from schedules.graph.tensor import Tensor

Operand: TypeAlias = Any  # a Tensor, a number, or an array that the function closed over
Axis: TypeAlias = int | tuple[int, ...] | None
Function = TypeVar("Function", bound=Callable[..., Tensor])

OPERATORS: dict[str, Callable[..., Tensor]] = {}


def _public(function: Function) -> Function:
    OPERATORS[function.__name__] = function
    return function


def _normalise(
    form: Callable[..., Tensor],
    x: Operand,
    axis: Axis,
    temperature: Operand,
    mask: Operand,
    length: Operand,
    dtype: Any,
    *,
    negated: bool = False,
) -> Tensor:
    x = as_tensor(x)
    axes, result = as_axes(axis, x.ndim), reductions.float_type(dtype, x)
    scores, keep = reductions.widened(x, result), family.as_keep(mask, length, x.shape, axes)
    scores = apply("negative", scores) if negated else scores
    return cast(form(scores, axes, family.as_temperature(temperature), keep), result)


def _pull_back(
    form: Callable[..., Tensor],
    dy: Operand,
    y: Operand,
    axis: Axis,
    temperature: Operand,
    mask: Operand,
    length: Operand,
    **options: int,
) -> Tensor:
    dy, y = as_tensor(dy), as_tensor(y)
    if dy.shape != y.shape:
        raise ValueError(f"dy must have the shape of y, {y.shape}, got {dy.shape}")
    axes, dtype = as_axes(axis, y.ndim), arithmetic.promoted(dy, y, op="divide")
    keep = family.as_keep(mask, length, y.shape, axes)
    return form(cast(dy, dtype), cast(y, dtype), axes, family.as_temperature(temperature), keep, **options)


def _accumulated(x: Tensor, accumulate: bool) -> Tensor:
    return apply("add", x, Tensor("out", x.dtype, x.shape)) if accumulate else x


@_public
def softmax(
    x: Operand,
    axis: Axis = -1,
    *,
    temperature: Operand = 1.0,
    mask: Operand = None,
    length: Operand = None,
    dtype: Any = None,
) -> Tensor:
    """exp(x / temperature), scaled so that it sums to 1 along `axis`.

    `axis` is an int, a tuple or None; the default is the last axis, where SciPy's is None.
    `temperature` is from 1e-30 to 1e30. `mask` is a bool array that broadcasts to x, and True keeps a
    place. `length` keeps the first so many places of each row, and broadcasts to x's shape less the axis.
    Dropped places give 0, whatever they hold. `dtype` is the result's float type.
    """
    return _normalise(family.softmax, x, axis, temperature, mask, length, dtype)


@_public
def log_softmax(
    x: Operand,
    axis: Axis = -1,
    *,
    temperature: Operand = 1.0,
    mask: Operand = None,
    length: Operand = None,
    dtype: Any = None,
) -> Tensor:
    """The logarithm of `softmax`, with its options, accurate even next to 0. Dropped places give -inf."""
    return _normalise(family.log_softmax, x, axis, temperature, mask, length, dtype)


@_public
def softmin(
    x: Operand,
    axis: Axis = -1,
    *,
    temperature: Operand = 1.0,
    mask: Operand = None,
    length: Operand = None,
    dtype: Any = None,
) -> Tensor:
    """`softmax` of -x, with the same options."""
    return _normalise(family.softmax, x, axis, temperature, mask, length, dtype, negated=True)


@_public
def softmax_backward(
    dy: Operand,
    y: Operand,
    axis: Axis = -1,
    *,
    temperature: Operand = 1.0,
    mask: Operand = None,
    length: Operand = None,
    accumulate: bool = False,
) -> Tensor:
    """The gradient of `softmax`'s input, from its result y: y * (dy - sum(dy * y)) / temperature.

    Give it the options of the forward call. Dropped places give 0. `accumulate=True` adds into `out`.
    """
    dx = _pull_back(family.softmax_backward, dy, y, axis, temperature, mask, length)
    return _accumulated(dx, accumulate)


@_public
def log_softmax_backward(
    dy: Operand,
    y: Operand,
    axis: Axis = -1,
    *,
    temperature: Operand = 1.0,
    mask: Operand = None,
    length: Operand = None,
    accumulate: bool = False,
) -> Tensor:
    """The gradient of `log_softmax`'s input, from its result y: (dy - exp(y) * sum(dy)) / temperature.

    Give it the options of the forward call. Dropped places give 0. `accumulate=True` adds into `out`.
    """
    dx = _pull_back(family.log_softmax_backward, dy, y, axis, temperature, mask, length)
    return _accumulated(dx, accumulate)


@_public
def softmin_backward(
    dy: Operand,
    y: Operand,
    axis: Axis = -1,
    *,
    temperature: Operand = 1.0,
    mask: Operand = None,
    length: Operand = None,
    accumulate: bool = False,
) -> Tensor:
    """The gradient of `softmin`'s input, from its result y: the negative of `softmax_backward`."""
    dx = _pull_back(family.softmax_backward, dy, y, axis, temperature, mask, length, sign=-1)
    return _accumulated(dx, accumulate)


@_public
def logsumexp(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))) along `axis`, without overflow. Over nothing, or only -inf, it is -inf."""
    x = arithmetic.floating(as_tensor(x))
    axes = as_axes(axis, x.ndim)
    return finish(family.logsumexp(x, axes), axes, keepdims)


@_public
def sum_to(dy: Operand, shape: int | tuple[int, ...], *, accumulate: bool = False) -> Tensor:
    """The backward of broadcasting: sum dy down to `shape`. `accumulate=True` adds into `out`."""
    dy, shape = as_tensor(dy), reductions.integers(shape, "shape")
    if not broadcasts(shape, dy.shape):
        raise ValueError(f"shape must broadcast to the shape of dy, {dy.shape}, got {shape}")
    return _accumulated(reductions.unbroadcast(dy, shape), accumulate)


@_public
def sum(
    x: Operand,
    axis: Axis = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Tensor:
    """The sum along `axis`, accurate at any length. Integers give int64 or uint64."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    return finish(reductions.total(x, axes, dtype, where, initial), axes, keepdims)


@_public
def mean(
    x: Operand, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Operand = True
) -> Tensor:
    """The mean along `axis`. Integers give float64."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    return finish(reductions.average(x, axes, dtype, where), axes, keepdims)


@_public
def max(
    x: Operand, axis: Axis = None, *, keepdims: bool = False, initial: Operand = None, where: Operand = True
) -> Tensor:
    """The greatest element along `axis`, or NaN if there is one."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    return finish(reductions.extreme("max", x, axes, where, initial), axes, keepdims)


@_public
def min(
    x: Operand, axis: Axis = None, *, keepdims: bool = False, initial: Operand = None, where: Operand = True
) -> Tensor:
    """The least element along `axis`, or NaN if there is one."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    return finish(reductions.extreme("min", x, axes, where, initial), axes, keepdims)


def _binary(name: str, doc: str) -> Callable[[Operand, Operand], Tensor]:
    def function(a: Operand, b: Operand) -> Tensor:
        return arithmetic.elementwise(name, a, b)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{doc}, with NumPy's broadcasting, result type and values."
    return _public(function)


def _unary(name: str, doc: str) -> Callable[[Operand], Tensor]:
    def function(x: Operand) -> Tensor:
        return arithmetic.function(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{doc}, element by element. Integers give float64."
    return _public(function)


add = _binary("add", "a + b")
subtract = _binary("subtract", "a - b")
multiply = _binary("multiply", "a * b")
divide = _binary("divide", "a / b")
maximum = _binary("maximum", "The greater of a and b, or NaN if either is")
minimum = _binary("minimum", "The lesser of a and b, or NaN if either is")

sqrt = _unary("sqrt", "The square root")
rsqrt = _unary("rsqrt", "1 / sqrt(x)")
exp = _unary("exp", "e ** x")
exp2 = _unary("exp2", "2 ** x")
log = _unary("log", "The natural logarithm")
log1p = _unary("log1p", "log(1 + x), accurate for small x")
tanh = _unary("tanh", "The hyperbolic tangent")
erf = _unary("erf", "The error function")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x))")
silu = _unary("silu", "x * sigmoid(x)")


@_public
def power(a: Operand, b: Operand) -> Tensor:
    """a ** b, with NumPy's broadcasting and result type. A negative integer power is a ValueError."""
    return arithmetic.power(a, b)


@_public
def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """a where the condition holds and b elsewhere, with NumPy's broadcasting and result type."""
    return arithmetic.select(condition, a, b)


@_public
def clip(x: Operand, min: Operand = None, max: Operand = None) -> Tensor:
    """minimum(maximum(x, min), max). Either bound may be None."""
    return arithmetic.clamp(x, min, max)


@_public
def abs(x: Operand) -> Tensor:
    """The absolute value, element by element. Its gradient at 0 is 0."""
    return arithmetic.elementwise("abs", x)


@_public
def relu(x: Operand) -> Tensor:
    """maximum(x, 0). Its gradient at 0 is 0."""
    x = as_tensor(x)
    return define("relu", maximum(x, 0), x)


@_public
def gelu(x: Operand, approximate: str = "none") -> Tensor:
    """x * (1 + erf(x / sqrt(2))) / 2, or with `approximate="tanh"` its usual approximation."""
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', got {approximate!r:.60}")
    return arithmetic.function("gelu_tanh" if approximate == "tanh" else "gelu", x)
