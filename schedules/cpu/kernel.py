"""Emit a CPU kernel: a loop over tasks, each of which sweeps its bundles of lines.

A broadcast is a sweep with only the pass that writes, so it may walk in any of these ways.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count

from llvmlite import ir

from schedules.cpu import columns, packed, pipeline, rows
from schedules.cpu.access import Span
from schedules.cpu.knobs import MOST_PARTS, Shape
from schedules.cpu.staging import staged
from schedules.cpu.task import Task
from schedules.cpu.tiling import Tiling, scratch_slots
from schedules.dtypes import DType
from schedules.lowering.code import Code, Pointer, new_module
from schedules.lowering.frame import Frame
from schedules.lowering.site import Site
from schedules.lowering.sweep import Bundle, Segment, Split, Sweep
from schedules.lowering.values import Index, Value, smaller
from schedules.passes import slot_count, uniform
from schedules.phases import Phase, most_steps, phases
from schedules.schedule import Variant
from schedules.workload import COLUMNS, ROWS

_WORD = ir.IntType(64)
_SIGNATURE = ir.FunctionType(ir.VoidType(), [ir.PointerType(), _WORD, _WORD, _WORD])
_BUNDLES: dict[str, Callable[[Task], Iterator[Bundle]]] = {
    "along": rows.bundles,
    "down": columns.bundles,
    "across": columns.bundles,
    "packed": packed.bundles,
}


def emit(variant: Variant[Shape]) -> ir.Module:
    module, shape = new_module(variant.isa), variant.knobs
    for phase in phases(shape.knobs.passes(variant.program), shape.split):
        _emit_phase(Code(module, variant.isa, phase.function, _SIGNATURE), variant, phase)
    return module


def _emit_phase(code: Code, variant: Variant[Shape], phase: Phase) -> None:
    shape, knobs, program = variant.knobs, variant.knobs.knobs, variant.program
    arguments = Pointer(code, code.function.args[0])
    begin, end, worker = (Value(code, raw, DType.INT64) for raw in code.function.args[1:])
    words = ((arguments + offset).load(DType.INT64) for offset in count(0, 8))
    frame = Frame(code, variant, words)
    tiles = Tiling[Value](*(next(words) for _ in Tiling._fields))
    constants = Site(frame, Span(frame.origin, COLUMNS, 0, 1), {}).values(uniform(program))
    passes = knobs.passes(program)
    kept, slots = slot_count(passes), scratch_slots(program, knobs)

    for number in code.range(begin, end):
        task, part = _task(frame, shape, tiles, number, tiles.parts if shape.split and phase.walks else 1)
        owner = number if shape.split and kept else worker
        buffers = frame.scratch + (tiles.buffers_offset + owner * slots * tiles.slot_bytes)
        split = None
        if phase.number is not None:
            every_part = Segment(0, tiles.parts, 1, most_steps(MOST_PARTS))
            split = Split(phase.number, part, frame.scratch, tiles.parts, tiles.line_count, every_part)
        buffer = [buffers + slot * tiles.slot_bytes for slot in range(slots)]
        sweep = Sweep(frame, knobs.axis, passes, constants, knobs.resident, buffer, split)
        with staged(task, buffer[kept:]) as task:
            if knobs.overlap:
                pipeline.run(sweep, task)
            for bundle in _BUNDLES[knobs.walk](task):
                sweep.run(bundle)
    if knobs.streams:
        code.call("llvm.x86.sse.sfence", ir.VoidType())  # other cores see streamed stores only after this
    code.finish()


def _task(
    frame: Frame, shape: Shape, tiles: Tiling[Value], number: Index, parts: Index
) -> tuple[Task, Index]:
    """Tasks are numbered in the order of memory. Returns the task and which part of its lines it has."""
    axis, other = shape.knobs.axis, shape.knobs.other_axis
    counts: dict[int, Index] = {axis: parts, other: tiles.blocks}
    index: dict[int, Index] = {}
    for inner in (COLUMNS, ROWS):
        pieces = counts[inner]
        number, index[inner] = (number, 0) if isinstance(pieces, int) else (number // pieces, number % pieces)

    def piece(along: int, size: Value) -> tuple[Index, Index]:
        start = size * index[along]
        return start, smaller(start + size, frame.extents[along])

    plane = number if frame.program.rank > 2 else 0
    place = frame.place(plane, range(frame.program.rank - 2))
    stretch = piece(axis, tiles.part) if shape.split else (0, frame.extents[axis])
    return Task(shape, place, tiles.plane_lines * plane, piece(other, tiles.block), stretch), index[axis]
