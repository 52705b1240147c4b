"""Run a program's passes along a bundle of lines. Every template with a reduction ends up here.

A template decides which lines go together and how their elements fall into vectors, and says so with a
`Bundle`. A track is one accumulator's share of them: a row, a vector of columns, or a GPU thread's part.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from schedules.expr import Expr
from schedules.lowering.cascade import accumulate
from schedules.lowering.code import Pointer
from schedules.lowering.frame import Frame
from schedules.lowering.reducer import Reducer, State
from schedules.lowering.site import Access, Known, Site, write
from schedules.lowering.values import Index, Value
from schedules.passes import Pass

PARTIAL_BYTES = 8  # room for a partial result of any type

#: For each track, the accesses of one step, each with its offset in a slot of the buffer of kept values.
Blocks = Sequence[Sequence[tuple[Access, Index]]]


@dataclass(frozen=True)
class Segment:
    """A stretch of the lines that is walked in equal steps."""

    start: Index
    stop: Index
    step: int
    most: int  # a bound on the number of steps
    blocks: Callable[[Index, Pass], Blocks] = field(default=lambda *_: ())

    @classmethod
    def once(cls, blocks: Callable[[Pass], Blocks]) -> Segment:
        return cls(0, 1, 1, 1, lambda _, current: blocks(current))

    @property
    def is_straight(self) -> bool:
        """Whether it is emitted with no loop."""
        return (
            isinstance(self.start, int) and isinstance(self.stop, int) and self.stop - self.start <= self.step
        )


class Bundle(Protocol):
    @property
    def lines(self) -> Sequence[tuple[Access, Index]]:
        """Where values for each line live, with the number of the first line there."""

    @property
    def segments(self) -> Sequence[Segment]: ...

    @property
    def lanes(self) -> int:
        """Of a track's state."""

    def share(self, values: Sequence[Known]) -> Sequence[Known]:
        """Turn values for each of `lines` into values for each track."""

    def combine(self, reducer: Reducer, states: list[State]) -> list[State]:
        """Merge a state for each track into one for each of `lines`."""


@dataclass(frozen=True)
class Phase:
    """One launch. Where lines are cut into parts, phase n runs pass n and finds earlier ones in memory."""

    number: int | None  # None if the one launch runs every pass
    walks: bool = True  # or else it only merges the parts, and stores a value for each line

    @property
    def function(self) -> str:
        return "kernel" if self.number is None else f"phase_{self.number}"


def phases(passes: Sequence[Pass], split: bool) -> list[Phase]:
    reducing = sum(bool(one.reductions) for one in passes)
    if not split or not reducing:
        return [Phase(None)]
    return [Phase(number, walks=number < len(passes)) for number in range(reducing + 1)]


@dataclass(frozen=True)
class Split:
    """One part of some lines, in one phase."""

    phase: int
    part: Index
    partials: Pointer  # indexed by reduction, part and line
    part_count: Index
    line_count: Index
    parts: Segment  # those whose partial results this thread merges
    shared: bool = False  # whether its bundle must then combine them with other threads'
    leads: Value | bool = True  # whether this thread stores the part's results


@dataclass(frozen=True)
class Sweep:
    frame: Frame
    axis: int
    passes: tuple[Pass, ...]
    uniform: Known
    resident: bool = False  # the lines stay in registers from pass to pass
    buffer: Sequence[Pointer] = ()  # the slots for kept values
    split: Split | None = None

    def run(self, bundle: Bundle) -> None:
        code, program, split = self.frame.code, self.frame.program, self.split
        lines = [Site(self.frame, access, self.uniform) for access, _ in bundle.lines]
        held: dict[Segment, list[list[Site]]] = {}
        outputs = range(len(program.outputs))
        for number, current in enumerate(self.passes):
            reducer = Reducer(code, current.reductions, self.uniform)
            if split is not None and number < split.phase:
                states = self._merge_parts(bundle, reducer, split)
            else:
                shared = bundle.share([line.values(current.shared) for line in lines])
                walker = _Walker(self, current, shared, held)
                if not current.reductions:
                    walker.write(bundle, [n for n in outputs if program.outputs[n].moves(self.axis)])
                    break
                states = bundle.combine(reducer, walker.reduce(bundle, reducer))
                if split is not None:
                    self._store_part(bundle, states, split)
                    return
            for line, state in zip(lines, states, strict=True):
                line.known |= state
        if per_line := [n for n in outputs if not program.outputs[n].moves(self.axis)]:
            with code.when(split is None or code.index(split.part).equals(0)):
                write(lines, per_line)

    def _partial(self, split: Split, reduction: Expr, part: Index, line: Index) -> Pointer:
        array = [expr for expr in self.frame.program.nodes if expr.is_reduction].index(reduction)
        row = (array * split.part_count + part) * split.line_count
        return split.partials + (row * PARTIAL_BYTES + line * reduction.dtype.bytes)

    def _store_part(self, bundle: Bundle, states: list[State], split: Split) -> None:
        with self.frame.code.when(split.leads):
            for (_, line), state in zip(bundle.lines, states, strict=True):
                for r, value in state.items():
                    self._partial(split, r, split.part, line).store(value, r.dtype.bytes)

    def _merge_parts(self, bundle: Bundle, reducer: Reducer, split: Split) -> list[State]:
        def advance(states: list[State], part: Index) -> list[State]:
            return [
                reducer.merge(
                    state,
                    {
                        r: self._partial(split, r, part, line).load(r.dtype, access.lanes, r.dtype.bytes)
                        for r in state
                    },
                )
                for (access, line), state in zip(bundle.lines, states, strict=True)
            ]

        states = accumulate(
            reducer, [reducer.start(access.lanes) for access, _ in bundle.lines], split.parts, advance
        )
        return bundle.combine(reducer, states) if split.shared else states


@dataclass(frozen=True)
class _Walker:
    """One pass along one bundle."""

    sweep: Sweep
    current: Pass
    shared: Sequence[Known]
    held: dict[Segment, list[list[Site]]]

    def reduce(self, bundle: Bundle, reducer: Reducer) -> list[State]:
        def advance(states: Sequence[State | None], segment: Segment, position: Index) -> list[State]:
            return [
                reducer.step(state, block, bundle.lanes) if block else state or reducer.start(bundle.lanes)
                for state, block in zip(states, self._sites(segment, position), strict=True)
            ]

        states: Sequence[State | None] = [None] * len(self.shared)
        for segment in bundle.segments:
            if segment.is_straight:
                for position in self._positions(segment):
                    states = advance(states, segment, position)
            else:
                begun = [state or reducer.start(bundle.lanes) for state in states]
                states = accumulate(reducer, begun, segment, lambda now, at, s=segment: advance(now, s, at))  # type: ignore[misc]
        return [state or reducer.start(bundle.lanes) for state in states]

    def write(self, bundle: Bundle, outputs: list[int]) -> None:
        for segment in bundle.segments:
            for position in self._positions(segment):
                write((site for block in self._sites(segment, position) for site in block), outputs)

    def _positions(self, segment: Segment) -> Iterator[Index]:
        return self.sweep.frame.code.range(segment.start, segment.stop, segment.step)

    def _sites(self, segment: Segment, position: Index) -> list[list[Site]]:
        if segment in self.held:
            for block, known in zip(self.held[segment], self.shared, strict=True):
                for site in block:
                    site.known |= known
            return self.held[segment]
        tracks = zip(segment.blocks(position, self.current), self.shared, strict=True)
        sites = [[self._site(access, offset, known) for access, offset in block] for block, known in tracks]
        if self.sweep.resident:
            self.held[segment] = sites
        return sites

    def _site(self, access: Access, offset: Index, known: Known) -> Site:
        site, slots = Site(self.sweep.frame, access, known), self.sweep.buffer
        for expr, slot in self.current.recalled:
            site.known[expr] = (slots[slot] + offset).load(expr.dtype, access.lanes)
        for expr, slot in self.current.kept:
            (slots[slot] + offset).store(site[expr].spread(access.lanes))
        return site
