"""One thread's share of a line: every team-th chunk of a stretch, from global or shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from schedules.arithmetic import ceil_div
from schedules.cuda import thread
from schedules.cuda.access import Chunk, Fetched
from schedules.cuda.knobs import WIDEST_ACCESS_BYTES, Knobs, Shape
from schedules.cuda.team import Team
from schedules.dtypes import DType
from schedules.lowering.code import Pointer
from schedules.lowering.frame import Place
from schedules.lowering.reducer import Reducer, State
from schedules.lowering.site import Known
from schedules.lowering.sweep import Blocks, Segment
from schedules.lowering.values import Index, Value
from schedules.workload import COLUMNS, Program


def walked_inputs(program: Program) -> list[int]:
    """The inputs that change along a line."""
    return [
        number
        for number, operand in enumerate(program.inputs)
        if operand.moves(program.reduced_axis or COLUMNS)
    ]


def staged_inputs(program: Program) -> list[int]:
    """Those that `keep="shared"` holds. The others are broadcast over lines, so a cache has them."""
    return [n for n in walked_inputs(program) if all(map(program.inputs[n].moves, (-2, -1)))]


def stage_bytes(program: Program, knobs: Knobs) -> int:
    """The shared memory for one access of every thread in a block."""
    return (
        knobs.block
        * knobs.width
        * sum(program.inputs[number].dtype.bytes for number in staged_inputs(program))
    )


@dataclass
class Share:
    """A bundle of one track. Threads past the last line repeat it, to keep their block's barriers whole."""

    shape: Shape
    team: Team
    lines: Sequence[tuple[Chunk, Index]]
    place: Place  # where the stretch starts
    length: Index  # of the stretch
    writable: Value | bool
    segments: list[Segment] = field(init=False)

    def __post_init__(self) -> None:
        knobs, program = self.shape.knobs, self.place.frame.program
        self._axis, self._spacing = program.reduced_axis or COLUMNS, knobs.spacing(program)
        self._first = (self.team.member * (self._spacing // knobs.team)).cast(DType.INT64)
        self._start = self.place.moved(self._axis, self._first)
        self._stage = self._fill_stage() if knobs.keep == "shared" else None
        if knobs.keep == "registers":
            steps = (
                ceil_div(self.length, self._spacing)
                if isinstance(self.length, int)
                else self.shape.most_steps
            )
            self.segments = [Segment.once(lambda _: self._block(0, steps))]
        else:
            step, most = knobs.unroll * self._spacing, self.shape.most_steps
            self.segments = [Segment(0, self.length, step, most, lambda at, _: self._block(at, knobs.unroll))]

    @property
    def lanes(self) -> int:
        return self.lines[0][0].lanes

    def share(self, values: Sequence[Known]) -> Sequence[Known]:
        return values

    def combine(self, reducer: Reducer, states: list[State]) -> list[State]:
        return [self.team.merge(reducer, states[0])]

    def _chunks(self, position: Index, steps: int) -> list[tuple[Index, Chunk, Value | bool]]:
        """Each chunk with its position, and whether it is present."""
        width, frame = self.shape.knobs.width, self.place.frame
        corner, left = self._start.moved(self._axis, position), self.length - position
        alignments, mine = self.shape.alignments(frame.program, width), left - self._first
        return [
            (
                position + offset,
                Chunk(corner.moved(self._axis, offset), width, alignments, self.writable),
                (isinstance(left, int) and offset + self._spacing <= left) or mine > offset,
            )
            for offset in range(0, steps * self._spacing, self._spacing)
        ]

    def _block(self, position: Index, steps: int) -> Blocks:
        def fetch(at: Index, chunk: Chunk, present: Value | bool) -> Fetched:
            def load(number: int) -> Value:
                if self._stage is None or number not in self._stage:
                    return chunk.load(number)
                run = chunk.run(number)
                return self._cell(self._stage[number], at).load(
                    run.dtype, run.lanes, run.lanes * run.dtype.bytes
                )

            return Fetched(chunk, present, walked_inputs(self.place.frame.program), load)

        return [[(fetch(*found), 0) for found in self._chunks(position, steps)]]

    def _cell(self, base: Pointer, position: Index) -> Pointer:
        return base + position * (stage_bytes(self.place.frame.program, self.shape.knobs) // self._spacing)

    def _fill_stage(self) -> dict[int, Pointer]:
        """Copy the share into shared memory. A thread reads only its own cells, so no barrier follows."""
        knobs, code, program = self.shape.knobs, self.place.frame.code, self.place.frame.program
        memory, stage = thread.shared_memory(code, None), {}
        for number in staged_inputs(program):
            size = knobs.width * program.inputs[number].dtype.bytes
            stage[number] = memory + thread.thread_index(code) * size
            memory += knobs.block * size
        copying = False
        for position in code.range(0, self.length, knobs.unroll * self._spacing):
            for at, chunk, present in self._chunks(position, knobs.unroll):
                with code.when(present):
                    for number, base in stage.items():
                        run, cell = chunk.run(number), self._cell(base, at)
                        whole = run.is_contiguous and chunk.alignments[number] == WIDEST_ACCESS_BYTES
                        if whole and code.isa.cpu != "sm_75":
                            thread.start_copy(cell, run.pointer)
                            copying = True
                        else:
                            cell.store(chunk.load(number), run.lanes * run.dtype.bytes)
        if copying:
            thread.finish_copies(code)
        return stage
