"""The columns template: walk along a strip of lines, each in a lane of its own.

The lines are columns, or else rows so short that they are best treated as columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from schedules.cpu.access import Span
from schedules.cpu.task import Task
from schedules.lowering.frame import Place
from schedules.lowering.reducer import Reducer, State
from schedules.lowering.site import Known
from schedules.lowering.sweep import Blocks, Segment
from schedules.lowering.values import Index
from schedules.passes import Pass
from schedules.workload import ROWS


def bundles(task: Task) -> Iterator[Strip]:
    code, lanes, vectors, (first, last) = task.frame.code, task.knobs.lanes, task.knobs.tracks, task.lines
    width, lines = vectors * lanes, task.frame.extents[task.knobs.other_axis]
    leftover = last - (last - first) % width
    if not (isinstance(lines, int) and lines < width):
        for line in code.range(first, leftover, width):
            yield Strip(task, line, vectors, None)
    if not (isinstance(lines, int) and lines % width == 0):
        for line in code.range(leftover, last, lanes):
            yield Strip(task, line, 1, last - line)


class Strip:
    """Each vector of lines is a track, and its lanes never meet."""

    def __init__(self, task: Task, line: Index, vectors: int, count: Index | None) -> None:
        self.task, self.lanes, self._count = task, task.knobs.lanes, count
        self._place = task.place.moved(task.knobs.other_axis, line)
        self._offsets = range(0, vectors * self.lanes, self.lanes)
        self.lines = [
            (self._span(self._place, offset), task.line_base + line + offset) for offset in self._offsets
        ]
        start, stop = task.stretch
        unroll = stop if task.knobs.resident and isinstance(stop, int) else task.knobs.unroll
        rest = stop - (stop - start) % unroll
        self.segments = [self._loop(start, rest, unroll, task.shape.most_steps)]
        if unroll > 1:
            self.segments.append(self._loop(rest, stop, 1, unroll))

    def _span(self, place: Place, offset: int) -> Span:
        return Span(place, self.task.knobs.other_axis, offset, self.lanes, self._count, self.task.stream)

    def _loop(self, start: Index, stop: Index, steps: int, most: int) -> Segment:
        return Segment(start, stop, steps, most, lambda at, current: self._blocks(at, steps, current))

    def _blocks(self, position: Index, steps: int, current: Pass) -> Blocks:
        task, vectors = self.task, len(self._offsets)
        corner = self._place.moved(task.knobs.axis, position)
        places = [corner.moved(task.knobs.axis, step) for step in range(steps)]
        cell = (position - task.stretch[0]) * (vectors * task.cell_bytes)
        blocks = [
            [
                (self._span(place, offset), cell + (step * vectors + track) * task.cell_bytes)
                for step, place in enumerate(places)
            ]
            for track, offset in enumerate(self._offsets)
        ]
        task.prefetch((span for block in blocks for span, _ in block), current, self._ahead)
        return blocks

    def _ahead(self, operand: int) -> Index:
        """A strip that is short, or read again, is fetched from an earlier one. Others are from above."""
        task = self.task
        if not task.is_one_pass or task.knobs.resident or task.knobs.axis != ROWS:
            return task.knobs.prefetch
        rows = max(1, task.knobs.prefetch // (len(self._offsets) * task.cell_bytes))
        return task.frame.strides[operand][ROWS] * rows

    def share(self, values: Sequence[Known]) -> Sequence[Known]:
        return values

    def combine(self, reducer: Reducer, states: list[State]) -> list[State]:
        return states
