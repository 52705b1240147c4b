"""The canonical loop nest: axes ordered by stride, and neighbours merged wherever every operand allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from schedules.dtypes import DType
from schedules.expr import Expr, walk
from schedules.graph import limits
from schedules.graph.kernel import Frame, View
from schedules.graph.reductions import Axes
from schedules.graph.tensor import Shape
from schedules.plan import Array, Step
from schedules.workload import BROADCAST, CONTIGUOUS, STRIDED, Kind, Operand, Program, Workload

Run = list[int]  # axes of the frame that become one loop, outermost first; none for a loop of one step


def _belongs_outside(axis: int, other: int, voters: Sequence[Sequence[View]]) -> bool | None:
    """The verdict of the first group of arrays that has one. Where they disagree, nothing moves."""
    for views in voters:
        votes = [
            abs(v.strides[axis]) > abs(v.strides[other])
            for v in views
            if v.strides[axis] and v.strides[other]
        ]
        if votes:
            return all(votes)
    return None


def axis_order(frame: Frame, *voters: Sequence[View]) -> list[int]:
    """The frame's axes, outermost first, as NumPy's order="K" would have them."""
    order: list[int] = []
    for axis in frame.axes:
        place = len(order)
        for position in reversed(range(len(order))):
            outside = _belongs_outside(axis, order[position], voters)
            if outside is False:
                break
            place = position if outside else place
        order.insert(place, axis)
    return order


def dense(dtype: DType, shape: Shape, axes: Axes = (), order: Sequence[int] = ()) -> Array:
    """A fresh array that runs along `axes`, laid out in `order`. With neither, it is in C order."""
    positions = list(range(len(shape)))
    real = [position for position in positions if shape[position] != 1]
    for position, axis in zip(real, [axis for axis in order if axis in axes], strict=False):
        positions[position] = real[axes.index(axis)]
    strides, stride = [0] * len(shape), dtype.bytes
    for position in reversed(positions):
        strides[position] = stride
        stride *= max(shape[position], 1)
    return Array(dtype, shape, tuple(strides))


def _operand(
    view: View, loops: Sequence[Run], extents: Shape, idle_moves: Sequence[bool]
) -> tuple[Operand, tuple[int, ...]]:
    """`idle_moves` says whether the operand counts as moving along each loop, should it have one step."""
    layout, strides, contiguous = "", [], view.dtype.bytes
    for loop, extent, moves in zip(loops[::-1], extents[::-1], idle_moves[::-1], strict=True):
        stride = view.strides[loop[-1]] if loop else contiguous * moves
        layout += BROADCAST if stride == 0 else CONTIGUOUS if stride == contiguous else STRIDED
        strides.append(stride)
        contiguous *= extent if stride else 1
    return Operand(view.dtype, layout[::-1]), tuple(strides[::-1])


def _reads_along_line(result: Expr) -> bool:
    return any(expr.op == "load" for expr in walk([result], stop=lambda expr: expr.is_reduction))


class Nest(NamedTuple):
    """A kernel with its arrays in place, before its axes are merged into loops."""

    frame: Frame
    order: Axes  # outermost first; an axis that is left out has no loop
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    results: tuple[Expr, ...]
    scalars: tuple[str | int | float, ...] = ()

    @property
    def views(self) -> tuple[View, ...]:
        return self.inputs + self.outputs

    @property
    def line(self) -> list[int]:
        """The reduced axes, outermost first."""
        return [axis for axis in self.order if axis in (self.frame.reduced or ())]

    def runs(self, axes: Sequence[int]) -> list[Run]:
        merged: list[Run] = []
        for axis in axes:
            if merged and self.merges(merged[-1][-1], axis):
                merged[-1].append(axis)
            else:
                merged.append([axis])
        return merged

    def merges(self, outer: int, inner: int) -> bool:
        extent, reduced = self.frame.extents[inner], self.frame.reduced or ()
        alike = (outer in reduced) == (inner in reduced)
        return alike and all(view.strides[outer] == view.strides[inner] * extent for view in self.views)

    def step(self) -> Step:
        workload = self._workload()
        limits.OPERATIONS.check(len(workload.program.nodes))
        buffers = tuple([view.buffer for view in self.views])
        return Step(workload, buffers, self.scalars[: workload.program.scalar_count], (0,) * len(buffers))

    def _loops(self) -> tuple[Kind, list[Run]]:
        line = self.line
        loops = self.runs([axis for axis in self.order if axis not in line])
        kind: Kind = "broadcast"
        if self.frame.reduced is not None:
            kind = "columns" if line and line[-1] != self.order[-1] else "rows"
            loops.insert(len(loops) - (kind == "columns"), line)
        return kind, [[]] * (2 - len(loops)) + loops

    def _workload(self) -> Workload:
        """The reduced axes must merge into one run.

        Operands move along a loop of one step as they would along a longer one, so that both share a Program.
        """
        frame, (kind, loops) = self.frame, self._loops()
        extents = tuple([math.prod([frame.extents[axis] for axis in loop]) for loop in loops])
        always = [True] * len(loops)
        operands = [
            _operand(view, loops, extents, [any(view.strides) or not frame.extents] * len(loops))
            for view in self.inputs
        ]
        for view, result in zip(self.outputs, self.results, strict=True):
            full = frame.reduced != () or _reads_along_line(result)
            operands.append(_operand(view, loops, extents, [*always[1:], full]))
        described, strides = zip(*operands, strict=True)
        program = Program(kind, described[: len(self.inputs)], described[len(self.inputs) :], self.results)
        return Workload(program, extents, strides)
