"""The knobs of the CUDA templates: what each gains and costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from schedules.passes import Pass, passes
from schedules.workload import COLUMNS, CONTIGUOUS, Program

WARP = 32
WIDEST_ACCESS_BYTES = 16


@dataclass(frozen=True)
class Knobs:
    #: Threads in a block. Small blocks start and end at different times, so that some load while others
    #: compute.
    block: int
    #: Neighbouring elements that a thread moves in one access.
    width: int
    #: Accesses that a thread starts before it uses the first. They hide latency and cost registers.
    unroll: int
    #: Threads that share a line; the block holds `block // team` lines. Up to a warp merge by shuffles
    #: alone, and more need shared memory and a barrier.
    team: int = 1
    #: Where a line waits between passes. With "none" each pass reads it again.
    keep: Literal["none", "registers", "shared"] = "none"
    #: Find the peak and the sum of exponentials in one pass, with one merge across the team.
    online: bool = False
    #: Blocks that share a line and write to each other's shared memory (sm_90), so that a line too long
    #: for one block is still read once.
    cluster: int = 1

    @property
    def seats(self) -> int:
        """Teams in a block."""
        return self.block // self.team

    def passes(self, program: Program) -> tuple[Pass, ...]:
        return passes(program, program.reduced_axis or COLUMNS, self.online)

    def spacing(self, program: Program) -> int:
        """How far along its line a team gets with one access each."""
        return self.team * (self.width if program.kind == "rows" else 1)


@dataclass(frozen=True)
class Shape:
    """The knobs, with the few facts about sizes and addresses that the code relies on."""

    knobs: Knobs
    split: bool  # whether lines are cut into parts that meet in global memory, with a launch for each pass
    most_steps: int  # a bound on a thread's steps along its line
    even: bool  # whether `width` divides a row
    small: bool  # whether indices fit in 32 bits, which divide far faster
    alignment: tuple[int, ...]  # for each operand, what divides its address and run-time strides

    def alignments(self, program: Program, lanes: int) -> tuple[int, ...]:
        """What each operand's accesses are aligned to. In uneven rows only dense operands keep step."""
        return tuple(
            min(alignment, operand.dtype.bytes * (lanes if in_step else 1))
            for operand, alignment in zip(program.operands, self.alignment, strict=True)
            for in_step in [operand.is_dense or (self.even and operand.layout[COLUMNS] == CONTIGUOUS)]
        )
