"""Which ways of writing round the cache a workload allows."""

from __future__ import annotations

import math

from schedules.cpu.knobs import CodeKnobs, TaskKnobs
from schedules.cpu.tiling import MOST_BUFFER_BYTES, bundle_lines, step_length
from schedules.passes import widest_bytes
from schedules.target import SMALLEST_STREAM_BYTES, Isa
from schedules.workload import COLUMNS, CONTIGUOUS, ROWS, Workload

LONG_RUN_BYTES = 16 << 10  # a cache line at its end that is streamed only in part costs little beside it


def choices(workload: Workload, isa: Isa) -> list[str]:
    """The values of the `store` knob."""
    program = workload.program
    if not program.full_outputs:
        return ["plain"]
    if isa.family == "neon":
        return ["plain", "prefetch"]
    end_to_end = all(program.operands[n].layout[ROWS:] == CONTIGUOUS * 2 for n in program.full_outputs)
    return ["plain", "prefetch", "stream"] + ["staged"] * (end_to_end and program.kind != "columns")


def can_stream(workload: Workload, knobs: CodeKnobs) -> bool:
    """Whether every store of the full outputs can be streamed as it is made, or all but a very few."""
    is_packed, extents = knobs.walk == "packed", workload.extents
    inner = ROWS if is_packed else COLUMNS  # the outermost axis of what is written in one run
    has_leftover_rows = is_packed and extents[ROWS] % step_length(workload, knobs)
    for number in workload.program.full_outputs:
        item_bytes, strides = workload.program.operands[number].dtype.bytes, workload.strides[number]
        run_bytes = math.prod(extents[inner:]) * item_bytes
        jumps = [stride for stride, extent in zip(strides[:inner], extents, strict=False) if extent > 1]
        if (
            strides[COLUMNS] != item_bytes
            or math.gcd(knobs.lanes * item_bytes, *jumps) % SMALLEST_STREAM_BYTES
        ):
            return False
        if (has_leftover_rows or run_bytes % SMALLEST_STREAM_BYTES) and run_bytes < LONG_RUN_BYTES:
            return False
    return knobs.walk != "across"


def can_stage(workload: Workload, knobs: CodeKnobs, tasks: TaskKnobs) -> bool:
    """A task's output must be in one piece, and fit a buffer. Only a broadcast's row can be cut to fit."""
    program, abreast = workload.program, bundle_lines(workload, knobs)
    fits = abreast * workload.extents[COLUMNS] * widest_bytes(program) <= MOST_BUFFER_BYTES
    is_one_piece = knobs.axis == COLUMNS and tasks.parts == 1 and not knobs.overlap
    return is_one_piece and (fits or (abreast == 1 and program.kind == "broadcast"))
