"""The softmax family as expressions. Each line is shaped by the numerical contract, or by speed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from schedules.dtypes import DType
from schedules.graph.arithmetic import both
from schedules.graph.guards import extremes, require
from schedules.graph.primitives import (
    apply,
    as_tensor,
    broadcast_to,
    broadcasts,
    cast,
    constant,
    define,
    integer_range,
    reduce,
    reshape,
)
from schedules.graph.reductions import Axes, as_mask, kept, without
from schedules.graph.tensor import Shape, Tensor

TEMPERATURES = (1e-30, 1e30)
_LOG2_E = math.log2(math.e)
UNIT_TEMPERATURE = constant(1, DType.FLOAT64)


def _check_temperature(value: Any) -> None:
    if not TEMPERATURES[0] <= float(value) <= TEMPERATURES[1]:
        raise ValueError(f"temperature must be from 1e-30 to 1e30, got {value}")


def as_temperature(given: Any) -> Tensor:
    try:
        temperature = as_tensor(given)
    except TypeError:
        raise TypeError(f"temperature must be a number, got {given!r:.60}") from None
    if temperature.shape:
        raise TypeError(f"temperature must be one number, got an array of shape {temperature.shape}")
    require(temperature, "temperature", _check_temperature)
    return cast(temperature, DType.FLOAT64)


def _within(given: Any, shape: Shape, axes: Axes) -> Tensor:
    """Which places come before their row's length."""
    length, rows = as_tensor(given), without(shape, axes)
    if length.dtype.is_float or length.dtype is DType.BOOL:
        raise TypeError(f"length must hold integers, got {length.dtype}")
    if len(axes) != 1:
        raise ValueError(f"length needs exactly one axis, got axes {axes}")
    if not broadcasts(length.shape, rows):
        raise ValueError(
            f"length must broadcast to {rows}, the input's shape less the axis, got shape {length.shape}"
        )
    (axis,), n = axes, shape[axes[0]]

    def check(value: Any) -> None:
        for extreme in extremes(value):
            if not 0 <= extreme <= n:
                raise ValueError(f"length must be from 0 to {n}, got {extreme}")

    require(length, "length", check)
    dtype = DType.INT32 if n in integer_range(DType.INT32) else DType.INT64
    places = reshape(as_tensor(np.arange(n, dtype=dtype.numpy)), (n,) + (1,) * (len(rows) - axis))
    ends = reshape(broadcast_to(cast(length, dtype), rows), (*rows[:axis], 1, *rows[axis:]))
    return apply("less", places, ends)


def as_keep(mask: Any, length: Any, shape: Shape, axes: Axes) -> Tensor | None:
    """Which places count; None if all do."""
    masked = None if mask is None else as_mask(mask, "mask", shape)
    if length is None:
        return masked
    within = _within(length, shape, axes)
    return within if masked is None else both(masked, within)


def _over(number: float, temperature: Tensor, dtype: DType) -> Tensor:
    """number / temperature. Most GPUs divide float64 so slowly that short rows would feel it."""
    if temperature.op == "constant":
        return constant(number / temperature.value, dtype)
    return apply("divide", constant(number, dtype), cast(temperature, dtype))


def _exponentials(x: Tensor, axes: Axes, temperature: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each exp((x - peak) / temperature), the peak, and the rate that turns the first into a power of 2."""
    peak, rate = reduce("peak", axes, x), _over(_LOG2_E, temperature, x.dtype)
    return apply("exp2", apply("multiply", apply("subtract", x, peak), rate)), peak, rate


def _log_mass(x: Tensor, axes: Axes, temperature: Tensor) -> tuple[Tensor, Tensor]:
    """The peak, and the log of the sum of exponentials. The peak's own 1 would swamp a small rest."""
    terms, peak, rate = _exponentials(x, axes, temperature)
    at_peak = apply("equal", x, peak)
    rest = reduce("rest", axes, apply("where", at_peak, constant(0, x.dtype), terms), peak, rate)
    others = apply("subtract", reduce("ties", axes, cast(at_peak, x.dtype), peak), constant(1, x.dtype))
    return peak, apply("log1p", apply("add", rest, others))


def softmax(x: Tensor, axes: Axes, temperature: Tensor, keep: Tensor | None) -> Tensor:
    terms, peak, rate = _exponentials(kept(x, keep, -math.inf), axes, temperature)
    share = apply("divide", constant(1, x.dtype), reduce("mass", axes, terms, peak, rate))
    y = kept(apply("multiply", terms, share), keep, 0)
    return define("softmax", y, x, temperature, value=(axes, keep))


def log_softmax(x: Tensor, axes: Axes, temperature: Tensor, keep: Tensor | None) -> Tensor:
    scores = kept(x, keep, -math.inf)
    peak, log_mass = _log_mass(scores, axes, temperature)
    log_mass = apply("add", log_mass, apply("subtract", peak, peak))  # NaN in a row that holds +inf
    # x - peak may overflow where (x - peak) / temperature does not. Half of it cannot.
    half = apply("fma", scores, constant(0.5, x.dtype), apply("multiply", peak, constant(-0.5, x.dtype)))
    y = apply("fma", half, _over(2, temperature, x.dtype), apply("negative", log_mass))
    return define("log_softmax", kept(y, keep, -math.inf), x, temperature, value=(axes, keep))


def logsumexp(x: Tensor, axes: Axes) -> Tensor:
    return define("logsumexp", apply("add", *_log_mass(x, axes, UNIT_TEMPERATURE)), x, value=axes)


def softmax_backward(
    dy: Tensor, y: Tensor, axes: Axes, temperature: Tensor, keep: Tensor | None, sign: int = 1
) -> Tensor:
    # Dropping the operands, and not their product, keeps NaN out of this expression's own gradient.
    dy, y = kept(dy, keep, 0), kept(y, keep, 0)
    centred = apply("subtract", dy, reduce("sum", axes, apply("multiply", dy, y)))
    return kept(apply("multiply", apply("multiply", y, centred), _over(sign, temperature, y.dtype)), keep, 0)


def log_softmax_backward(
    dy: Tensor, y: Tensor, axes: Axes, temperature: Tensor, keep: Tensor | None
) -> Tensor:
    dy, y = kept(dy, keep, 0), kept(y, keep, 0)
    share = apply("multiply", apply("exp", y), reduce("sum", axes, dy))
    return kept(apply("multiply", apply("subtract", dy, share), _over(1, temperature, y.dtype)), keep, 0)
