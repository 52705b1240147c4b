"""Move the first few lanes of a vector in pieces of 1, 2, 4... lanes, where masks are slow or missing.

AVX2's masked store takes some twenty cycles on AMD. For 8- and 16-bit lanes, and on NEON, a mask becomes a
branch for each lane. A piece costs one branch, or none if the count is known.
"""

from __future__ import annotations

from collections.abc import Callable

from schedules.lowering.code import Pointer, Variable
from schedules.lowering.frame import Run
from schedules.lowering.values import Index, Value, concatenate, where


def load(run: Run, count: Index) -> Value:
    """The other lanes are 0. `count` may be out of range, on either side."""
    code, size = run.pointer.code, run.dtype.bytes

    def below(lanes: int) -> Value:
        """The last `count % lanes` elements."""
        if lanes == 1:
            return code.constant(0, run.dtype)
        half = lanes // 2
        rest = below(half)
        result = Variable(concatenate([rest, rest.constant(0)]))
        with code.when(_has_piece(count, half)):
            result.set(concatenate([(run.pointer + (count & -lanes) * size).load(run.dtype, half), rest]))
        return result.get()

    if isinstance(count, int):
        return below(run.lanes)
    result = Variable(code.constant(0, run.dtype, run.lanes))
    with code.when(count >= run.lanes):
        result.set(run.load())
    with code.when((count > 0) & (count < run.lanes)):
        result.set(below(run.lanes))
    return result.get()


def store(run: Run, value: Value, count: Index, write: Callable[[Pointer, Value], object]) -> None:
    code, size, value = value.code, run.dtype.bytes, value.spread(run.lanes)
    if isinstance(count, Value):
        with code.when(count >= run.lanes):
            write(run.pointer, value)
    elif count >= run.lanes:
        write(run.pointer, value)
        return
    with code.when(isinstance(count, int) or (count > 0) & (count < run.lanes)):
        while (half := value.lanes // 2) > 0:
            low, high = value.shuffle(range(half)), value.shuffle(range(half, value.lanes))
            has_piece = _has_piece(count, half)
            with code.when(has_piece):
                write(run.pointer + (count & -value.lanes) * size, low)
            value = (
                where(has_piece, high, low) if isinstance(has_piece, Value) else high if has_piece else low
            )


def _has_piece(count: Index, lanes: int) -> Value | bool:
    return bool(count & lanes) if isinstance(count, int) else (count & lanes).differs(0)
