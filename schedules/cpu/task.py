"""One task of a CPU kernel: a block of lines, or one part of each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from schedules.cpu.access import PackedSpan, Span, prefetch
from schedules.cpu.knobs import CodeKnobs, Shape
from schedules.lowering.frame import Frame, Place
from schedules.lowering.values import Index
from schedules.passes import Pass, widest_bytes
from schedules.workload import COLUMNS, ROWS


class Task(NamedTuple):
    shape: Shape
    place: Place  # the corner of its plane of rows and columns
    line_base: Index  # the number of that plane's first line
    lines: tuple[Index, Index]  # start and stop, across the walk
    stretch: tuple[Index, Index]  # start and stop, along it

    @property
    def frame(self) -> Frame:
        return self.place.frame

    @property
    def knobs(self) -> CodeKnobs:
        return self.shape.knobs

    @property
    def stream(self) -> bool:
        return self.knobs.store == "stream"

    @property
    def cell_bytes(self) -> int:
        """The room that one vector takes in the buffer of kept values."""
        return self.knobs.lanes * widest_bytes(self.frame.program)

    @property
    def is_one_pass(self) -> bool:
        """Whether it walks each line once. Where lines are split, each pass is a launch of its own."""
        return self.shape.split or len(self.knobs.passes(self.frame.program)) == 1

    def prefetch(
        self, spans: Iterable[Span | PackedSpan], current: Pass, ahead: Callable[[int], Index]
    ) -> None:
        """Fetch `ahead(operand)` bytes on. The busiest pass does it, since it has time to wait.

        A pass over split lines is alone in its launch, and lines that stay in registers are read only once.
        """
        program, is_alone = self.frame.program, self.shape.split or self.knobs.resident
        busiest = current if is_alone else max(self.knobs.passes(program), key=lambda one: one.cost)
        if not self.knobs.prefetch or current != busiest:
            return
        writes = self.knobs.store == "prefetch" and not (self.shape.split and current.reductions)
        wanted = program.operands if writes else program.inputs
        streams = {n: ahead(n) for n, op in enumerate(wanted) if op.moves(ROWS) and op.moves(COLUMNS)}
        for span in spans:
            for number, distance in streams.items():
                prefetch(span, number, distance, for_writing=number >= len(program.inputs))
