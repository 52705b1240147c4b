"""The rows template: a team of threads walks along each row."""

from __future__ import annotations

from schedules.cuda.access import Chunk, Fetched
from schedules.cuda.assignment import Assignment
from schedules.cuda.share import Share, walked_inputs
from schedules.dtypes import DType
from schedules.lowering.frame import Frame, Place
from schedules.lowering.sweep import Segment
from schedules.lowering.values import Index, smaller, where
from schedules.workload import COLUMNS


def share(frame: Frame, work: Assignment) -> Share:
    """Where the width does not divide a row, its chunks start at a multiple of the width in the whole array.

    That keeps accesses wide, and since addresses play no part, the bits are the same at any alignment.
    """
    shape, columns, width = work.shape, frame.extents[COLUMNS], work.shape.knobs.width
    row = frame.place(work.narrowed(work.line), range(frame.program.rank - 1))
    head: Index = 0 if shape.even else smaller(-(work.line * columns) & (width - 1), columns)
    body = columns if shape.even else (columns - head) & -width
    start, length = work.stretch(body)
    line = Chunk(row, 1, shape.alignments(frame.program, 1), work.leads)
    mine = Share(shape, work.team, [(line, work.line)], row.moved(COLUMNS, head + start), length, work.exists)
    if not shape.even:
        mine.segments.append(Segment.once(lambda _: [[(edge, 0) for edge in _edges(row, head, body, work)]]))
    return mine


def _edges(row: Place, head: Index, body: Index, work: Assignment) -> list[Fetched]:
    """The few elements before and after the chunks, one to a thread. They belong to the first part."""
    knobs, frame, edges = work.shape.knobs, row.frame, []
    for first in range(0, 2 * (knobs.width - 1), knobs.team):
        number = (work.team.member + first).cast(DType.INT64)
        column = where(number < head, number, number + body)
        present = (column < frame.extents[COLUMNS]) & frame.code.index(work.part).equals(0)
        chunk = Chunk(row.moved(COLUMNS, column), 1, work.shape.alignments(frame.program, 1), work.exists)
        edges.append(Fetched(chunk, present, walked_inputs(frame.program)))
    return edges
