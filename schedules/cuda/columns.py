"""The columns template: neighbouring threads take neighbouring columns, and a team walks down each."""

from __future__ import annotations

from schedules.cuda.access import Chunk
from schedules.cuda.assignment import Assignment
from schedules.cuda.share import Share
from schedules.lowering.frame import Frame
from schedules.workload import COLUMNS, ROWS


def share(frame: Frame, work: Assignment) -> Share:
    """Lines are numbered across planes, so narrow planes share a block. The width divides a row."""
    shape, width, axes = work.shape, work.shape.knobs.width, frame.program.rank - 2
    top = frame.place(work.narrowed(work.line), [*range(axes), COLUMNS])
    start, length = work.stretch(frame.extents[ROWS])
    line = Chunk(top, width, shape.alignments(frame.program, width), work.leads)
    return Share(shape, work.team, [(line, work.line)], top.moved(ROWS, start), length, work.exists)
