"""The broadcast template: the nest as one flat run of elements, a few chunks to each thread."""

from __future__ import annotations

from dataclasses import dataclass

from schedules.cuda import thread
from schedules.cuda.access import Chunk, Fetched
from schedules.cuda.knobs import Shape
from schedules.dtypes import DType
from schedules.lowering.frame import Frame, Place
from schedules.lowering.site import Known, Site, write
from schedules.lowering.values import Value, concatenate


@dataclass(frozen=True)
class Straddling(Chunk):
    """A chunk that may run on into the next row. Each lane finds its own place in all but dense operands."""

    each_lane: tuple[Chunk, ...] = ()

    def load(self, number: int) -> Value:
        if self.place.frame.program.operands[number].is_dense:
            return super().load(number)
        return concatenate([lane.load(number) for lane in self.each_lane])

    def store(self, number: int, value: Value) -> None:
        if self.place.frame.program.operands[number].is_dense:
            super().store(number, value)
            return
        for index, lane in enumerate(self.each_lane):
            lane.store(number, value.spread(self.lanes).lane(index))


def emit(frame: Frame, shape: Shape, elements: Value, uniform: Known) -> None:
    code, knobs, program = frame.code, shape.knobs, frame.program
    index_type = DType.UINT32 if shape.small else DType.INT64
    block, member = (index(code).cast(index_type) for index in (thread.block_index, thread.thread_index))
    total, inputs = elements.cast(index_type), range(len(program.inputs))

    def site(flat: Value, lanes: int, present: Value) -> Site:
        return Site(frame, Fetched(_chunk(frame, shape, flat, lanes), present, inputs), uniform)

    first = (block * (knobs.block * knobs.unroll) + member) * knobs.width
    starts = [first + step * knobs.block * knobs.width for step in range(knobs.unroll)]
    write(
        [site(flat, knobs.width, flat + knobs.width <= total) for flat in starts], range(len(program.outputs))
    )
    if not shape.even:
        with code.when(block.equals(0)):
            flat = total - total % knobs.width + member
            write([site(flat, 1, flat < total)], range(len(program.outputs)))


def _chunk(frame: Frame, shape: Shape, flat: Value, lanes: int) -> Chunk:
    program = frame.program
    found = frame.place(flat, range(program.rank))
    pointers = (  # dense operands need no division
        origin + flat.cast(DType.INT64) * operand.dtype.bytes if operand.is_dense else pointer
        for operand, origin, pointer in zip(
            program.operands, frame.origin.pointers, found.pointers, strict=True
        )
    )
    place, alignments = Place(frame, tuple(pointers)), shape.alignments(program, lanes)
    if shape.even or lanes == 1:
        return Chunk(place, lanes, alignments)
    each_lane = tuple(_chunk(frame, shape, flat + lane, 1) for lane in range(lanes))
    return Straddling(place, lanes, alignments, each_lane=each_lane)
