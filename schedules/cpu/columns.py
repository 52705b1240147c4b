"""The columns template: walk down a strip of columns, each in a lane of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from schedules.cpu.access import Span
from schedules.cpu.task import Task
from schedules.lowering.reducer import Reducer, State
from schedules.lowering.site import Known
from schedules.lowering.sweep import Blocks, Segment
from schedules.lowering.values import Index
from schedules.passes import Pass
from schedules.workload import COLUMNS, ROWS


def bundles(task: Task) -> Iterator[Columns]:
    code, lanes, vectors, (first, last) = task.frame.code, task.knobs.lanes, task.knobs.tracks, task.lines
    width, columns = vectors * lanes, task.frame.extents[COLUMNS]
    leftover = last - (last - first) % width
    if not (isinstance(columns, int) and columns < width):
        for column in code.range(first, leftover, width):
            yield Columns(task, column, vectors, None)
    if not (isinstance(columns, int) and columns % width == 0):
        for column in code.range(leftover, last, lanes):
            yield Columns(task, column, 1, last - column)


class Columns:
    """Each vector of columns is a track, and its lanes never meet."""

    def __init__(self, task: Task, column: Index, vectors: int, count: Index | None) -> None:
        self.task, self.lanes, self._count = task, task.knobs.lanes, count
        self._place = task.place.moved(COLUMNS, column)
        self._offsets = range(0, vectors * self.lanes, self.lanes)
        self.lines = [
            (Span(self._place, COLUMNS, offset, self.lanes, count), task.line_base + column + offset)
            for offset in self._offsets
        ]
        start, stop = task.stretch
        unroll = stop if task.knobs.resident and isinstance(stop, int) else task.knobs.unroll
        rest = stop - (stop - start) % unroll
        self.segments = [self._loop(start, rest, unroll, task.shape.most_steps)]
        if unroll > 1:
            self.segments.append(self._loop(rest, stop, 1, unroll))

    def _loop(self, start: Index, stop: Index, rows: int, most: int) -> Segment:
        return Segment(start, stop, rows, most, lambda row, current: self._blocks(row, rows, current))

    def _blocks(self, row: Index, rows: int, current: Pass) -> Blocks:
        task, vectors = self.task, len(self._offsets)
        corner = self._place.moved(ROWS, row)
        places = [corner.moved(ROWS, step) for step in range(rows)]
        cell = (row - task.stretch[0]) * (vectors * task.cell_bytes)
        blocks = [
            [
                (
                    Span(place, COLUMNS, offset, self.lanes, self._count, task.stream),
                    cell + (step * vectors + track) * task.cell_bytes,
                )
                for step, place in enumerate(places)
            ]
            for track, offset in enumerate(self._offsets)
        ]
        task.prefetch((span for block in blocks for span, _ in block), current, self._ahead)
        return blocks

    def _ahead(self, operand: int) -> Index:
        """A strip that is read again is fetched from one to its left. Others are fetched from above."""
        task = self.task
        if not task.is_one_pass or task.knobs.resident:
            return task.knobs.prefetch
        rows = max(1, task.knobs.prefetch // (len(self._offsets) * task.cell_bytes))
        return task.frame.strides[operand][ROWS] * rows

    def share(self, values: Sequence[Known]) -> Sequence[Known]:
        return values

    def combine(self, reducer: Reducer, states: list[State]) -> list[State]:
        return states
