"""Cut a workload into tasks, and lay out the scratch space that they need."""

from __future__ import annotations

import math
from typing import Generic, NamedTuple, TypeVar

from schedules.arithmetic import ceil_div, round_up
from schedules.cpu.knobs import CodeKnobs, TaskKnobs
from schedules.passes import slot_count, widest_bytes
from schedules.phases import PARTIAL_BYTES
from schedules.target import CACHE_LINE_BYTES
from schedules.workload import COLUMNS, ROWS, Program, Workload

MOST_BUFFER_BYTES = 1 << 20  # though a single line's kept values may take more
STAGED_BYTES = 8 << 10  # of an output in a task: far less costs more in tasks, and far more leaves the L1

Number = TypeVar("Number")


class Tiling(NamedTuple, Generic[Number]):
    """Numbers when a kernel is scheduled, and the parameters that hold them when it is emitted."""

    block: Number  # lines in a task
    blocks: Number  # across a plane
    part: Number  # elements of a line in a task
    parts: Number  # along a line
    plane_lines: Number  # padded to whole vectors, as the partial results are
    line_count: Number  # over all planes
    slot_bytes: Number  # of one buffer of kept values or of staged output
    buffers_offset: Number  # in the scratch space, after the partial results


def group(columns: int, lanes: int) -> tuple[int, int]:
    """The fewest rows that fill whole vectors, and how many vectors that is."""
    elements = math.lcm(columns, lanes)
    return elements // columns, elements // lanes


def step_length(workload: Workload, knobs: CodeKnobs) -> int:
    """How far along a line one turn of the loop goes."""
    if knobs.walk == "packed":
        return knobs.unroll * group(workload.extents[COLUMNS], knobs.lanes)[0]
    return knobs.unroll * (knobs.lanes if knobs.walk == "along" else 1)


def bundle_lines(workload: Workload, knobs: CodeKnobs) -> int:
    """How many lines are walked abreast. A packed walk takes whole rows, however long."""
    if knobs.walk == "packed":
        return max(knobs.lanes, workload.extents[COLUMNS])
    return knobs.tracks * (1 if knobs.walk == "along" else knobs.lanes)


def scratch_slots(program: Program, knobs: CodeKnobs) -> int:
    """The buffers that a task has: those of kept values, and then those of staged outputs."""
    return slot_count(knobs.passes(program)) + len(program.full_outputs) * (knobs.store == "staged")


def tiling(workload: Workload, knobs: CodeKnobs, tasks: TaskKnobs) -> Tiling[int]:
    program, planes = workload.program, math.prod(workload.extents[:ROWS])
    length, lines = workload.extents[knobs.axis], workload.extents[knobs.other_axis]
    wanted = ceil_div(tasks.threads * tasks.shares, planes)
    step, abreast = step_length(workload, knobs), bundle_lines(workload, knobs)
    parts, item_bytes = tasks.parts, widest_bytes(program)
    if program.kind == "broadcast":  # cut between rows first, so that a task's memory is in one piece
        parts = ceil_div(wanted, ceil_div(lines, abreast)) if knobs.axis == COLUMNS else wanted
    is_staged = knobs.store == "staged"  # so a task is a few whole rows, or a part of one
    if is_staged and program.kind == "broadcast":
        parts = 1 if abreast > 1 else max(parts, ceil_div(length * item_bytes, STAGED_BYTES))
    part = round_up(ceil_div(length, parts), step)
    parts = ceil_div(length, part)
    block = round_up(ceil_div(lines, ceil_div(wanted, parts)), abreast)
    if parts > 1 and scratch_slots(program, knobs):
        block = abreast  # a task's buffers hold one bundle from phase to phase
    slot_bytes = part * abreast * item_bytes
    if is_staged:
        block = min(block, abreast * max(STAGED_BYTES // slot_bytes, 1))
        slot_bytes = part * block * item_bytes + CACHE_LINE_BYTES
    plane_lines = round_up(lines, knobs.lanes)
    partials = sum(expr.is_reduction for expr in program.nodes) * parts * planes * plane_lines
    return Tiling(
        block=block,
        blocks=ceil_div(lines, block),
        part=part,
        parts=parts,
        plane_lines=plane_lines,
        line_count=planes * plane_lines,
        slot_bytes=round_up(slot_bytes, CACHE_LINE_BYTES),
        buffers_offset=round_up(partials * PARTIAL_BYTES, CACHE_LINE_BYTES) if parts > 1 else 0,
    )


def task_count(workload: Workload, tiles: Tiling[int]) -> int:
    return math.prod(workload.extents[:ROWS]) * tiles.blocks * tiles.parts


def scratch_bytes(workload: Workload, knobs: CodeKnobs, tiles: Tiling[int], threads: int) -> int:
    """A thread owns buffers that last for one task. The kept values of a part must outlast its phase."""
    outlast = tiles.parts > 1 and slot_count(knobs.passes(workload.program))
    owners = task_count(workload, tiles) if outlast else threads
    return tiles.buffers_offset + owners * scratch_slots(workload.program, knobs) * tiles.slot_bytes
