"""Stream rows of any length and alignment: a task writes to a buffer in the cache, and then copies it out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from schedules.cpu import pieces, streaming
from schedules.cpu.task import Task
from schedules.dtypes import DType
from schedules.lowering.code import Pointer
from schedules.lowering.frame import Run
from schedules.lowering.values import Index, Value, smaller
from schedules.target import CACHE_LINE_BYTES
from schedules.workload import ROWS


@contextmanager
def staged(task: Task, buffers: Sequence[Pointer]) -> Iterator[Task]:
    """The task, with any buffers in place of its full outputs. Its share of each must be in one piece."""
    frame, (top, bottom), (left, right) = task.frame, task.lines, task.stretch
    pointers, copies = list(task.place.pointers), []
    for number, buffer in zip(frame.program.full_outputs, buffers, strict=False):
        row, column = frame.strides[number][ROWS:]
        start = frame.code.index(top * row + left * column)
        copies.append((pointers[number] + start, buffer, (bottom - 1) * row + right * column - start))
        pointers[number] = buffer + (0 - start)
    yield task._replace(place=task.place._replace(pointers=tuple(pointers)))
    for copy in copies:
        _copy(*copy)


def _copy(target: Pointer, source: Pointer, size_bytes: Value) -> None:
    """The cache lines at either end are shared with other tasks, so nobody streams them.

    It reads up to a cache line past the end of `source`.
    """
    head = smaller((0 - target.address) & (CACHE_LINE_BYTES - 1), size_bytes)
    tail = size_bytes - (size_bytes - head) % CACHE_LINE_BYTES

    def line(offset: Index) -> Value:
        return (source + offset).load(DType.UINT8, CACHE_LINE_BYTES)

    for offset in target.code.range(head, tail, CACHE_LINE_BYTES):
        streaming.store_aligned(target + offset, line(offset), target.code.isa.vector_bytes)
    for offset, count in ((0, head), (tail, size_bytes - tail)):
        end = Run(target + offset, DType.UINT8, CACHE_LINE_BYTES, 1)
        pieces.store(end, line(offset), count, Pointer.store)
