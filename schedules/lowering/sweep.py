"""Run a program's passes along a bundle of lines. Every template with a reduction ends up here.

A template decides which lines go together and how their elements fall into vectors, and says so with a
`Bundle`. A track is one accumulator's share of them: a row, a vector of columns, or a GPU thread's part.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from schedules.expr import Expr
from schedules.lowering.cascade import accumulate
from schedules.lowering.code import Pointer
from schedules.lowering.frame import Frame
from schedules.lowering.reducer import Reducer, State
from schedules.lowering.site import Access, Known, Site, write
from schedules.lowering.values import Index, Value
from schedules.passes import Pass
from schedules.phases import PARTIAL_BYTES

#: For each track, the accesses of one step, each with its offset in a slot of the buffer of kept values.
Blocks = Sequence[Sequence[tuple[Access, Index]]]


class Segment(NamedTuple):
    """A stretch of the lines that is walked in equal steps."""

    start: Index
    stop: Index
    step: int
    most: int  # a bound on the number of steps
    blocks: Callable[[Index, Pass], Blocks] = lambda *_: ()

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


class Split(NamedTuple):
    """One part of some lines, in one phase."""

    phase: int
    part: Index
    partials: Pointer  # indexed by reduction, part and line
    part_count: Index
    line_count: Index
    parts: Segment  # those whose partial results this thread merges
    shared: bool = False  # whether its bundle must then combine them with other threads'
    leads: Value | bool = True  # whether this thread stores the part's results


class Sweep(NamedTuple):
    frame: Frame
    axis: int
    passes: tuple[Pass, ...]
    uniform: Known
    resident: bool = False  # the lines stay in registers from pass to pass
    buffer: Sequence[Pointer] = ()  # the slots for kept values
    split: Split | None = None

    def run(self, bundle: Bundle) -> None:
        split = self.split
        lines = [Site(self.frame, access, self.uniform) for access, _ in bundle.lines]
        held: dict[Segment, list[list[Site]]] = {}
        for number, current in enumerate(self.passes):
            reducer = Reducer(self.frame.code, [current], self.uniform)
            if split is not None and number < split.phase:
                states = self._merge_parts(bundle, reducer, split)
            else:
                walker = Walker(self, current, bundle, lines, held)
                if not current.reductions:
                    walker.write_all()
                    break
                states = bundle.combine(reducer, fold(reducer, bundle, walker.tracks, walker.step))
                if split is not None:
                    self._store_part(bundle, states, split)
                    return
            for line, state in zip(lines, states, strict=True):
                line.known |= state
        with self.frame.code.when(split is None or self.frame.code.index(split.part).equals(0)):
            write(lines, self.outputs(moving=False))

    def outputs(self, *, moving: bool) -> list[int]:
        """Those with an element for each of a line's, or else those with one for the whole line."""
        return [n for n, output in enumerate(self.frame.program.outputs) if output.moves(self.axis) == moving]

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


#: Takes each track's state, if it has one yet, one step on: to a position in a numbered segment.
Advance = Callable[[Sequence[State | None], int, Index], list[State]]


def fold(reducer: Reducer, bundle: Bundle, tracks: int, advance: Advance) -> list[State]:
    """Advance through every step of a bundle."""
    states: Sequence[State | None] = [None] * tracks
    for number, segment in enumerate(bundle.segments):
        if segment.is_straight:
            for position in reducer.code.range(segment.start, segment.stop, segment.step):
                states = advance(states, number, position)
        else:
            begun = [state or reducer.start(bundle.lanes) for state in states]
            states = accumulate(reducer, begun, segment, lambda now, at, n=number: advance(now, n, at))  # type: ignore[misc]
    return [state or reducer.start(bundle.lanes) for state in states]


class Walker:
    """One pass along one bundle. `held` has the sites that stay in registers, by their segment."""

    def __init__(
        self,
        sweep: Sweep,
        current: Pass,
        bundle: Bundle,
        lines: Sequence[Site],
        held: dict[Segment, list[list[Site]]],
    ) -> None:
        self._sweep, self._current, self._bundle, self._held = sweep, current, bundle, held
        self._reducer = Reducer(sweep.frame.code, [current], sweep.uniform)
        self._shared = bundle.share([line.values(current.shared) for line in lines])
        self.tracks = len(self._shared)

    def step(self, states: Sequence[State | None], segment: int, position: Index) -> list[State]:
        reducer, lanes = self._reducer, self._bundle.lanes
        return [
            reducer.step(state, block, lanes) if block else reducer.own(state or reducer.start(lanes))
            for state, block in zip(states, self._sites(segment, position), strict=True)
        ]

    def write(self, segment: int, position: Index) -> None:
        sites = (site for block in self._sites(segment, position) for site in block)
        write(sites, self._sweep.outputs(moving=True))

    def write_all(self) -> None:
        for number, segment in enumerate(self._bundle.segments):
            for position in self._sweep.frame.code.range(segment.start, segment.stop, segment.step):
                self.write(number, position)

    def _sites(self, number: int, position: Index) -> list[list[Site]]:
        segment = self._bundle.segments[number]
        if segment in self._held:
            for block, known in zip(self._held[segment], self._shared, strict=True):
                for site in block:
                    site.known |= known
            return self._held[segment]
        tracks = zip(segment.blocks(position, self._current), self._shared, strict=True)
        sites = [[self._site(access, offset, known) for access, offset in block] for block, known in tracks]
        if self._sweep.resident:
            self._held[segment] = sites
        return sites

    def _site(self, access: Access, offset: Index, known: Known) -> Site:
        site, slots = Site(self._sweep.frame, access, known), self._sweep.buffer
        for expr, slot in self._current.recalled:
            site.known[expr] = (slots[slot] + offset).load(expr.dtype, access.lanes)
        for expr, slot in self._current.kept:
            (slots[slot] + offset).store(site[expr].spread(access.lanes))
        return site
