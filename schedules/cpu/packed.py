"""Walk down short rows that would leave lanes empty, such as three colours, with every lane full."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from schedules.arithmetic import next_power_of_two
from schedules.cpu.access import PackedSpan, Span
from schedules.cpu.task import Task
from schedules.cpu.tiling import group
from schedules.lowering.reducer import Reducer, State, tree
from schedules.lowering.site import Known
from schedules.lowering.sweep import Blocks, Segment
from schedules.lowering.values import Index
from schedules.passes import Pass
from schedules.workload import COLUMNS, ROWS


def bundles(task: Task) -> Iterator[Packed]:
    yield Packed(task)


class Packed:
    """Each vector of a group is a track, whose lanes keep their columns. One more takes leftover rows."""

    def __init__(self, task: Task) -> None:
        columns = task.frame.extents[COLUMNS]
        assert isinstance(columns, int)
        self.task, self.lanes, self._columns = task, task.knobs.lanes, columns
        self._rows, self._vectors = group(columns, self.lanes)
        self.lines = [(self._row(0), task.line_base)]
        (start, stop), step = task.stretch, task.knobs.unroll * self._rows
        rest = stop - (stop - start) % step
        self.segments = [
            Segment(start, rest, step, task.shape.most_steps, self._groups),
            Segment(rest, stop, 1, step, lambda row, _: [*[()] * self._vectors, [(self._row(row), 0)]]),
        ]

    def _row(self, row: Index) -> Span:
        """Only a broadcast's may be longer than a vector."""
        lanes = max(self.lanes, next_power_of_two(self._columns))
        return Span(self.task.place.moved(ROWS, row), COLUMNS, 0, lanes, self._columns)

    def _groups(self, row: Index, current: Pass) -> Blocks:
        task, corner = self.task, self.task.place.moved(ROWS, row)
        places = [corner.moved(ROWS, step * self._rows) for step in range(task.knobs.unroll)]
        blocks = [
            [
                PackedSpan(place, self._rows, self._columns, vector, self.lanes, task.stream)
                for place in places
            ]
            for vector in range(self._vectors)
        ]
        task.prefetch((span for block in blocks for span in block), current, lambda _: task.knobs.prefetch)
        return [*([(span, 0) for span in block] for block in blocks), ()]

    def share(self, values: Sequence[Known]) -> list[Known]:
        def repeated(first: int) -> Known:
            picks = [(first + lane) % self._columns for lane in range(self.lanes)]
            return {
                expr: value if value.lanes == 1 else value.shuffle(picks) for expr, value in values[0].items()
            }

        return [*(repeated(vector * self.lanes) for vector in range(self._vectors)), values[0]]

    def combine(self, reducer: Reducer, states: list[State]) -> list[State]:
        def row(first: int) -> State:
            vector, lane = divmod(first, self.lanes)
            picks = [lane + column % self._columns for column in range(self.lanes)]
            return {r: value.shuffle(picks, states[vector + 1][r]) for r, value in states[vector].items()}

        return [
            tree(reducer.merge, [*(row(number * self._columns) for number in range(self._rows)), states[-1]])
        ]
