"""How a CPU vector reaches memory."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir

from schedules.cpu import pieces, streaming
from schedules.dtypes import DType
from schedules.lowering.code import Code, Pointer
from schedules.lowering.frame import Place, Run
from schedules.lowering.values import Index, Value, from_lanes, smaller
from schedules.target import CACHE_LINE_BYTES
from schedules.workload import COLUMNS, ROWS


def prefetch(span: Span | PackedSpan, number: int, distance: Index, for_writing: bool) -> None:
    """Once for each cache line of an operand, counting from the first span of the loop's turn."""
    run = span.run(number)
    first, size = span.offset * run.dtype.bytes, run.lanes * run.dtype.bytes
    flags = [ir.IntType(32)(flag) for flag in (int(for_writing), 3, 1)]  # keep in every cache; data
    for offset in range(-first % CACHE_LINE_BYTES, size, CACHE_LINE_BYTES) if run.is_contiguous else [0]:
        run.pointer.code.call(
            "llvm.prefetch.p0", ir.VoidType(), (run.pointer + offset + distance).raw, *flags
        )


class Span:
    """Neighbouring elements along one axis. Only the first `count` exist, if that is given."""

    def __init__(
        self,
        place: Place,
        axis: int,
        offset: int,
        lanes: int,
        count: Index | None = None,
        stream: bool = False,
    ) -> None:
        self.place, self.axis, self.offset, self.lanes = place, axis, offset, lanes
        self._count, self._stream = lanes if count is None else count, stream
        self.mask = _first_lanes(place.frame.code, self._count, lanes)

    def run(self, number: int) -> Run:
        return Run.at(self.place, number, self.axis, self.offset, self.lanes)

    def load(self, number: int) -> Value:
        run = self.run(number)
        if self.mask is not None and not run.is_contiguous:
            # A masked gather is several times slower. The lanes past the end repeat the last element.
            places = [smaller(lane, self._count - 1) * run.stride for lane in range(run.lanes)]
            return from_lanes([(run.pointer + place).load(run.dtype) for place in places])
        return pieces.load(run, self._count) if self._in_pieces(run, False) else run.load(self.mask)

    def store(self, number: int, value: Value) -> None:
        run = self.run(number)
        if isinstance(self._count, int) and self._count == 1:
            # LLVM 22 turns a narrowing store with one lane in its mask into a store that is too wide.
            run.pointer.store(value.lane(0))
        elif self._stream and run.is_contiguous:
            pieces.store(run, value, self._count, streaming.store)
        elif self._in_pieces(run, True):
            pieces.store(run, value, self._count, Pointer.store)
        else:
            run.store(value, self.mask)

    def _in_pieces(self, run: Run, is_store: bool) -> bool:
        is_partial = self.mask is not None and run.lanes > 1 and run.is_contiguous
        return is_partial and run.pointer.code.isa.has_slow_mask(run.dtype.bytes, is_store)


class PackedSpan(NamedTuple):
    """Vector number `vector` of a group of short rows that lie end to end."""

    place: Place
    rows: int
    columns: int
    vector: int
    lanes: int
    stream: bool
    mask: None = None

    @property
    def offset(self) -> int:
        return self.vector * self.lanes

    def run(self, number: int) -> Run:
        return Run.at(self.place, number, COLUMNS, self.offset, self.lanes)

    def load(self, number: int) -> Value:
        operand = self.place.frame.program.operands[number]
        if operand.moves(COLUMNS):
            return self.run(number).load()
        by_row = Run.at(self.place, number, ROWS, 0, self.rows).load()
        return by_row.shuffle([(self.offset + lane) // self.columns for lane in range(self.lanes)])

    def store(self, number: int, value: Value) -> None:
        write = streaming.store if self.stream else Pointer.store
        write(self.run(number).pointer, value.spread(self.lanes))


def _first_lanes(code: Code, count: Index, lanes: int) -> Value | None:
    if isinstance(count, Value):
        return code.constants(range(lanes), DType.INT32) < count.cast(DType.INT32)
    return None if count >= lanes else code.constants([lane < count for lane in range(lanes)], DType.BOOL)
