"""The rows template: walk along several rows at once, a vector of each at a time."""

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


def bundles(task: Task) -> Iterator[Rows]:
    code, height, (first, last) = task.frame.code, task.knobs.tracks, task.lines
    leftover = last - (last - first) % height
    if not task.knobs.overlap:  # or else the pipeline has taken the whole bundles
        for row in code.range(first, leftover, height):
            yield Rows(task, row, height)
    if height > 1:
        for row in code.range(leftover, last):
            yield Rows(task, row, 1)


class Rows:
    """Each row is a track. A value for each row is one vector, with a lane for each."""

    def __init__(self, task: Task, row: Index, height: int) -> None:
        place = task.place.moved(ROWS, row)
        self.task, self.lanes = task, task.knobs.lanes
        self.lines = [(Span(place, ROWS, 0, height), task.line_base + row)]
        self._rows = [place.moved(ROWS, track) for track in range(height)]
        self.segments = self._whole_row() if task.knobs.resident else self._loops()

    def _whole_row(self) -> list[Segment]:
        length, lanes = self.task.stretch[1], self.lanes
        if isinstance(length, int):
            return [self._straight(0, length)]
        vectors = self.task.shape.most_steps
        counts = [lanes if vector < vectors // 2 else length - vector * lanes for vector in range(vectors)]
        return [Segment.once(lambda current: self._blocks(0, counts, current))]

    def _loops(self) -> list[Segment]:
        (start, stop), lanes, unroll = self.task.stretch, self.lanes, self.task.knobs.unroll
        rest, tail = (stop - (stop - start) % step for step in (unroll * lanes, lanes))
        body = self._loop(start, rest, unroll, self.task.shape.most_steps)
        if isinstance(rest, int) and isinstance(stop, int):
            return [body, self._straight(rest, stop)]
        last = Segment(tail, stop, lanes, 1, lambda at, current: self._blocks(at, [stop - at], current))
        return [body, self._loop(rest, tail, 1, unroll), last] if unroll > 1 else [body, last]

    def _loop(self, start: Index, stop: Index, vectors: int, most: int) -> Segment:
        counts = [self.lanes] * vectors
        return Segment(start, stop, sum(counts), most, lambda at, current: self._blocks(at, counts, current))

    def _straight(self, start: int, stop: int) -> Segment:
        counts = [stop - column for column in range(start, stop, self.lanes)]
        return Segment.once(lambda current: self._blocks(start, counts, current))

    def _blocks(self, column: Index, counts: Sequence[Index], current: Pass) -> Blocks:
        task, lanes, height = self.task, self.lanes, len(self._rows)
        cell = (column - task.stretch[0]) * (height * task.cell_bytes // lanes)
        blocks = [
            [
                (
                    Span(place, COLUMNS, n * lanes, lanes, count, task.stream),
                    cell + (n * height + track) * task.cell_bytes,
                )
                for n, count in enumerate(counts)
            ]
            for track, place in enumerate(row.moved(COLUMNS, column) for row in self._rows)
        ]
        task.prefetch((span for block in blocks for span, _ in block), current, self._ahead)
        return blocks

    def _ahead(self, operand: int) -> Index:
        """A row that is read again is fetched while the one before it is worked on."""
        task = self.task
        if task.is_one_pass and len(self._rows) == 1:
            return task.knobs.prefetch
        return task.frame.strides[operand][ROWS] * len(self._rows) + task.knobs.prefetch

    def share(self, values: Sequence[Known]) -> list[Known]:
        return [
            {
                expr: value if value.lanes == 1 else value.shuffle([row] * self.lanes)
                for expr, value in values[0].items()
            }
            for row in range(len(self._rows))
        ]

    def combine(self, reducer: Reducer, states: list[State]) -> list[State]:
        """Halve every row's lanes until one is left. Two rows' halves fill one vector, so none is wasted."""
        width, filled = self.lanes, self.lanes
        while width > 1:
            paired = len(states) > 1
            low = [lane for lane in range(filled * (2 if paired else 1)) if lane % width < width // 2]
            high = [lane + width // 2 for lane in low]
            states = [
                reducer.merge(
                    *({r: a[r].shuffle(half, b[r] if b else None) for r in a} for half in (low, high))
                )
                for a, b in zip(states[::2], states[1::2] if paired else [None], strict=True)
            ]
            width, filled = width // 2, len(low)
        return states
