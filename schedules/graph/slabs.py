"""Run kernels a slab at a time, so that what one hands to the next does not grow with the input.

A norm's gradient finds a few numbers for each row, and then sums down the columns. Cut into slabs of rows,
the two kernels take turns, the numbers last for one slab, and the sums carry on from each slab to the next.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from schedules.arithmetic import ceil_div, previous_power_of_two
from schedules.graph import carry
from schedules.graph.kernel import View
from schedules.graph.nest import Nest, Run
from schedules.plan import Buffer, Step

#: A slab of a temporary is in pieces of this size at least, or its kernels would waste their cache lines.
_LEAST_PIECE_BYTES = 256


def steps(nests: Sequence[Nest], temporaries: list[int], room_bytes: int) -> list[Step]:
    """Cut each temporary down to `room_bytes` where that repeats no work, and update its size in the list."""

    def of(nests: Sequence[Nest], whole: frozenset[Buffer]) -> list[Step]:
        free = [buffer for buffer in _temporaries(nests) if buffer not in whole]
        largest = max(free, key=lambda buffer: temporaries[int(buffer.key)], default=None)
        if largest is None or (size_bytes := temporaries[int(largest.key)]) <= room_bytes:
            return [nest.step() for nest in nests]
        cuts = _cuts(nests, largest, whole, temporaries, room_bytes)
        cut = min(cuts, key=lambda cut: max(cut.shrunk(size_bytes), room_bytes), default=None)
        if cut is None:
            return of(nests, whole | {largest})
        inside, earlier, later = (_temporaries(each) for each in (list(cut.runs), cut.before, cut.after))
        return [
            *of(cut.before, whole.union(inside, later)),
            *cut.steps(temporaries),
            *of(cut.after, whole.union(inside, earlier)),
        ]

    return of(nests, frozenset())


def _temporaries(nests: Sequence[Nest]) -> list[Buffer]:
    return [view.buffer for nest in nests for view in nest.views if view.buffer.home == "temporary"]


class _Cut(NamedTuple):
    """One axis, as each kernel and temporary along it knows it."""

    before: list[Nest]
    runs: dict[Nest, Run]
    after: list[Nest]
    strides: dict[Buffer, int]  # of the temporaries that will hold one slab
    extent: int
    thickness: int

    def shrunk(self, size_bytes: int) -> int:
        return size_bytes // self.extent * self.thickness

    def steps(self, temporaries: list[int]) -> Iterator[Step]:
        """Every slab but the last runs in a loop. That one has what is left, and finishes the reductions."""
        for buffer in self.strides:
            temporaries[int(buffer.key)] = self.shrunk(temporaries[int(buffer.key)])
        count, looped, last = ceil_div(self.extent, self.thickness) - 1, [], []
        for nest, run in self.runs.items():
            middle = final = nest
            if run[-1] in nest.line:
                start, middle, final = carry.through_slabs(nest, run[-1], temporaries)
                yield start.step()
            looped.append(self._step(middle, run, range(count), self.thickness))
            last.append(self._step(final, run, range(count, count + 1), self.extent - count * self.thickness))
        yield from looped + last

    def _step(self, nest: Nest, run: Run, slabs: range, thickness: int) -> Step:
        def in_slab(view: View) -> View:
            own = self.strides.get(view.buffer, math.inf)
            strides = [s // self.extent * thickness if s > own else s for s in view.strides]
            return view._replace(strides=tuple(strides))

        *outer, axis = run
        slab = nest._replace(
            frame=nest.frame.resized(axis, thickness),
            order=tuple([each for each in nest.order if each not in outer]),
            inputs=tuple(map(in_slab, nest.inputs)),
            outputs=tuple(map(in_slab, nest.outputs)),
        )
        moves = [0 if v.buffer in self.strides else v.strides[axis] * self.thickness for v in nest.views]
        return slab.step()._replace(slabs=slabs, slab_strides=tuple(moves))


def _cuts(
    nests: Sequence[Nest], temporary: Buffer, whole: frozenset[Buffer], sizes: Sequence[int], room_bytes: int
) -> Iterator[_Cut]:
    """Along each axis of a temporary, from the outermost. Axes that always merge are also cut as one."""
    writer, view = next((n, v) for n in nests for v in n.outputs if v.buffer == temporary)
    axes = [axis for axis in writer.order if view.strides[axis]]
    along: dict[Nest, Run] = {}
    for axis in axes:
        places, strides = _follow(nests, {temporary: view.strides[axis]}, whole)
        joins = along.keys() == places.keys() and all(n.merges(along[n][-1], a) for n, a in places.items())
        along = {nest: [*along[nest], place] if joins else [place] for nest, place in places.items()}
        if not along or not (sides := _sides(nests, along, strides)):
            continue
        extent = math.prod([writer.frame.extents[each] for each in along[writer]])
        fitting = room_bytes * extent // max(sizes[int(buffer.key)] for buffer in strides)
        thickness = previous_power_of_two(max(fitting, 1))
        if along[writer][0] != axes[0]:
            thickness = max(thickness, ceil_div(min(_LEAST_PIECE_BYTES, room_bytes), view.strides[axis]))
        if thickness < extent:
            yield _Cut(sides[0], along, sides[1], strides, extent, thickness)


def _follow(
    nests: Sequence[Nest], strides: dict[Buffer, int], whole: frozenset[Buffer]
) -> tuple[dict[Nest, int], dict[Buffer, int]]:
    """Trace an axis from temporaries to kernels and back. It reaches none if it would be two axes of one."""
    while True:
        found = {
            (n, v.strides.index(strides[v.buffer])) for n in nests for v in n.views if v.buffer in strides
        }
        moving = {
            (view.buffer, view.strides[axis])
            for nest, axis in found
            for view in nest.views
            if view.buffer.home == "temporary" and view.buffer not in whole and view.strides[axis]
        }
        places = dict(found)
        if len(places) < len(found) or len(dict(moving)) < len(moving):
            return {}, {}
        if len(moving) == len(strides):
            return {nest: places[nest] for nest in nests if nest in places}, strides
        strides = dict(moving)


def _sides(
    nests: Sequence[Nest], along: dict[Nest, Run], in_slabs: Container[Buffer]
) -> tuple[list[Nest], list[Nest]] | None:
    """The other kernels: those to run before the slabs, and after. None if one sweep of slabs cannot do."""
    before: list[Nest] = []
    after: list[Nest] = []
    unfinished: set[Buffer] = set()
    for nest in nests:
        waits = any(view.buffer in unfinished for view in nest.inputs)
        if nest not in along:
            (after if waits else before).append(nest)
        elif waits or not _can_cut(nest, along[nest][0], in_slabs):
            return None
        if waits or nest in along:
            unfinished |= {view.buffer for view in nest.outputs if view.buffer not in in_slabs}
    return before, after


def _can_cut(nest: Nest, axis: int, in_slabs: Container[Buffer]) -> bool:
    """A reduction must carry on from slab to slab, and a slab's share of each line must be in one piece."""
    if axis not in nest.line:
        return True
    is_one_piece = axis == nest.line[0] or all(v.buffer in in_slabs for v in nest.views if v.strides[axis])
    return is_one_piece and carry.is_possible(nest, axis)
