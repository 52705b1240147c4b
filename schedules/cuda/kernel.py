"""Emit the CUDA kernels of one variant."""

from __future__ import annotations

from dataclasses import fields

from llvmlite import ir

from schedules.cuda import broadcast, columns, rows, thread
from schedules.cuda.access import Chunk
from schedules.cuda.assignment import Assignment, Tiling
from schedules.cuda.knobs import Shape
from schedules.dtypes import DType
from schedules.lowering.code import new_module
from schedules.lowering.frame import Frame
from schedules.lowering.site import Known, Site
from schedules.lowering.sweep import Segment, Split, Sweep
from schedules.lowering.values import Value
from schedules.passes import uniform
from schedules.phases import Phase, phases
from schedules.schedule import Variant, word_count
from schedules.workload import COLUMNS

MOST_PARTS_A_THREAD = 32


def emit(variant: Variant[Shape]) -> ir.Module:
    module, shape, program = new_module(variant.isa), variant.knobs, variant.program
    parameters = word_count(program) + len(fields(Tiling))
    for phase in phases(shape.knobs.passes(program), shape.split):
        code, words = thread.kernel(
            module, variant.isa, phase.function, parameters, shape.knobs.block, shape.knobs.cluster
        )
        frame = Frame(code, variant, words, thread.GLOBAL)
        tiles = Tiling[Value](*words)
        constants = Site(frame, Chunk(frame.origin, 1, shape.alignments(program, 1)), {}).values(
            uniform(program)
        )
        if program.kind == "broadcast":
            broadcast.emit(frame, shape, tiles.lines, constants)
        else:
            _sweep(frame, shape, tiles, constants, phase)
        code.finish()
    return module


def _sweep(frame: Frame, shape: Shape, tiles: Tiling[Value], constants: Known, phase: Phase) -> None:
    program, knobs = frame.program, shape.knobs
    work = Assignment(frame, shape, tiles, phase.walks)
    split = None
    if phase.number is not None:
        mine = Segment(work.team.member.cast(DType.INT64), tiles.parts, knobs.team, MOST_PARTS_A_THREAD)
        split = Split(
            phase.number, work.part, frame.scratch, tiles.parts, tiles.lines, mine, True, work.posts
        )
    axis, resident = program.reduced_axis or COLUMNS, knobs.keep == "registers"
    template = rows if program.kind == "rows" else columns
    Sweep(frame, axis, knobs.passes(program), constants, resident, split=split).run(
        template.share(frame, work)
    )
