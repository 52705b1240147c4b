"""The knobs of the CPU templates: what each gains and costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from schedules.passes import Keep, Pass, passes
from schedules.workload import COLUMNS, ROWS, Program

MOST_PARTS = 256


@dataclass(frozen=True)
class CodeKnobs:
    """The knobs that shape the code."""

    #: Which way the inner loop runs; a reduction runs along its own axis. "along" follows each row.
    #: "down" follows a strip of columns, so what is broadcast over rows stays in registers. "packed" goes
    #: down short rows as if they were one long one, and wastes no lanes. "across" follows
    #: very short rows with a lane for each, at the price of strided loads and stores.
    walk: Literal["along", "down", "packed", "across"]
    #: Elements in a vector. Fewer than a register holds suit short rows. More interleave the steps of a long
    #: function, such as exp, over several registers, which then share each constant that is loaded.
    lanes: int
    #: Rows, or vectors of columns, that are walked together. They hide each other's latency, and rows
    #: share the shuffles that fold their lanes. Each costs registers.
    tracks: int
    #: Steps of each track in one turn of the loop.
    unroll: int
    #: What later passes reuse. "registers" unrolls the whole line; the others trade a buffer's traffic
    #: against computing values again.
    keep: Keep | Literal["registers"]
    #: Find the peak and the sum of exponentials in one pass, for an extra exponential a step.
    online: bool
    #: Run all passes in one loop, each on the rows that the pass before it has just left, so that one
    #: loads and another stores while a third computes. A task spends a few rows filling and draining.
    overlap: bool
    #: How many bytes ahead to prefetch, or 0.
    prefetch: int
    #: "prefetch" asks for the output's cache lines early. "stream" writes round the cache, which saves
    #: reading those lines, and loses if the output would have stayed there. It needs rows of whole 16 bytes,
    #: and else is "plain". "staged" streams the other rows too, for the price of a copy within the cache.
    store: Literal["plain", "prefetch", "stream", "staged"]

    @property
    def axis(self) -> int:
        """The one that lines run along."""
        return COLUMNS if self.walk in ("along", "across") else ROWS

    @property
    def other_axis(self) -> int:
        return ROWS + COLUMNS - self.axis

    @property
    def resident(self) -> bool:
        return self.keep == "registers"

    @property
    def streams(self) -> bool:
        return self.store in ("stream", "staged")

    def passes(self, program: Program) -> tuple[Pass, ...]:
        return passes(
            program, self.axis, self.online, "none" if self.keep == "registers" else self.keep, self.overlap
        )


class TaskKnobs(NamedTuple):
    """The knobs that only cut the work up, so that changing them compiles nothing."""

    threads: int
    #: Claims of work for each thread. More balance the load, and fewer cost less to hand out.
    shares: int
    #: Pieces of each line, reduced apart and then merged. They give threads work when lines are few,
    #: and cost a round of the pool for each pass.
    parts: int


@dataclass(frozen=True)
class Shape:
    """The code's knobs, with the few facts about the sizes that it relies on."""

    knobs: CodeKnobs
    split: bool  # whether a task may cover only part of a line
    most_steps: int  # a bound on the steps along a line; if it stays in registers, over half are whole
