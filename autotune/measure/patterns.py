"""Inputs that repeat with a prime period, so that the reference for one period serves a whole array.

Tiles and chunks come in powers of two, so a kernel that reads or writes the wrong one meets other values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schedules.dtypes import DType
from schedules.expr import FOLLOWERS, Expr, node
from schedules.reference import Bounds, bounds
from schedules.workload import BROADCAST, COLUMNS, CONTIGUOUS, Operand, Program, Workload

#: About how many elements the reference is computed for.
_PATTERN_ELEMENTS = 1 << 15
#: A reduced axis repeats too when it is longer than this prime.
_REDUCED_PERIOD = 131_101
_PRIMES = (32_749, 8191, 2039, 509, 127, 61, 31, 13, 7, 5)

Lines = NDArray[np.float64]


def _positive(lines: Lines, largest: float) -> None:
    """Gives `log` and `sqrt` something to do, and sums no cancellation to hide behind."""
    np.abs(lines, out=lines)


def _huge(lines: Lines, largest: float) -> None:
    """Overflows an `exp` whose peak was taken without the line's end."""
    lines *= 100
    lines[..., -1] = largest / 4


def _leading_infinities(lines: Lines, largest: float) -> None:
    lines[..., : max(lines.shape[-1] * 3 // 4, 1)] = -math.inf


def _trailing_nan(lines: Lines, largest: float) -> None:
    lines[..., -1] = math.nan


#: Each spoils some lines of a hostile pattern.
_HARMS: tuple[Callable[[Lines, float], None], ...] = (_huge, _leading_infinities, _trailing_nan, _positive)


def periods(workload: Workload) -> tuple[int, ...]:
    """For each axis, its extent or a smaller prime."""
    extents, reduced = workload.extents, workload.program.reduced_axis
    found = [min(extent, _PRIMES[-1]) for extent in extents]
    if reduced is not None:
        found[reduced] = min(extents[reduced], _REDUCED_PERIOD)
    for axis in range(-1, -len(extents) - 1, -1):
        if axis != reduced:
            room = _PATTERN_ELEMENTS * found[axis] // math.prod(found)
            prime = next((prime for prime in _PRIMES if prime <= room), _PRIMES[-1])
            found[axis] = extents[axis] if extents[axis] <= room else min(extents[axis], prime)
    return tuple(found)


def patterns(workload: Workload) -> list[list[NDArray[Any]]]:
    """Sets of inputs, one period of each. All are hostile but the last."""
    program, period = workload.program, periods(workload)
    axis = program.reduced_axis or COLUMNS
    shapes = [tuple(n if x.moves(a) else 1 for a, n in enumerate(period)) for x in program.inputs]
    # Only the largest inputs are spoilt: one NaN in a small one would spread over the whole result.
    largest = max(shapes, key=math.prod, default=(1, 1))
    line_count = math.prod(largest) // largest[axis]
    random = np.random.default_rng(0)
    return [
        [
            _hostile(random, x.dtype, shape, axis, first_harm)
            if first_harm is not None and shape == largest
            else ordinary(random, x.dtype, shape)
            for x, shape in zip(program.inputs, shapes, strict=True)
        ]
        for first_harm in (*range(0, len(_HARMS), line_count), None)
    ]


def expected(workload: Workload, inputs: Sequence[NDArray[Any]], scalars: Sequence[float]) -> list[Bounds]:
    """The bounds of one period of each output."""
    program, period, axis = workload.program, periods(workload), workload.program.reduced_axis
    if axis is not None and period[axis] < workload.extents[axis]:
        whole, rest = divmod(workload.extents[axis], period[axis])
        repeats = np.moveaxis(
            np.array(whole + (np.arange(period[axis]) < rest), ndmin=program.rank), -1, axis
        )
        program, inputs = _weighted(program, axis), [*inputs, repeats]
    return bounds(program, inputs, scalars, period)


def _weighted(program: Program, axis: int) -> Program:
    """The program over one period of its reduced axis. A last input says how often sums count each place."""
    layout = [BROADCAST] * program.rank
    layout[axis] = CONTIGUOUS
    repeats = node("load", DType.INT64, value=len(program.inputs))
    rebuilt: dict[Expr, Expr] = {}
    for expr in program.nodes:
        args = [rebuilt[arg] for arg in expr.args]
        if expr.op in ("sum", *FOLLOWERS):
            args[0] = node("multiply", args[0].dtype, args[0], node("cast", args[0].dtype, repeats))
        rebuilt[expr] = node(expr.op, expr.dtype, *args, value=expr.value)
    inputs = (*program.inputs, Operand(DType.INT64, "".join(layout)))
    return replace(program, inputs=inputs, results=tuple(rebuilt[result] for result in program.results))


def ordinary(random: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
    """Values such as real calls see. Integers are never negative, as they may be lengths or exponents."""
    if dtype is DType.BOOL:
        return np.asarray(random.random(shape) < 0.8)
    return np.asarray(
        random.normal(0, 3, shape) if dtype.is_float else random.integers(8, size=shape), dtype.numpy
    )


def _hostile(
    random: np.random.Generator, dtype: DType, shape: tuple[int, ...], axis: int, first_harm: int
) -> NDArray[Any]:
    if dtype is DType.BOOL:
        return np.asarray(random.random(shape) < 0.2)
    if not dtype.is_float:
        return random.integers(0, 2 ** (dtype.bits - 1), shape, dtype.numpy)
    across = np.moveaxis(ordinary(random, DType.FLOAT64, shape), axis, -1)
    lines = across.reshape(-1, shape[axis])
    largest = float(np.finfo(np.float16 if dtype is DType.FLOAT16 else np.float32).max)
    for number, harm in enumerate(_HARMS):
        harm(lines[(number - first_harm) % len(_HARMS) :: len(_HARMS)], largest)
    return np.moveaxis(lines.reshape(across.shape), -1, axis).astype(dtype.numpy, order="C")
