"""Which line, and which part of it, falls to a thread."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

from schedules.cuda import thread
from schedules.cuda.knobs import Shape
from schedules.cuda.team import Layout, Team
from schedules.dtypes import DType
from schedules.lowering.frame import Frame
from schedules.lowering.values import Index, Value, smaller, where

Number = TypeVar("Number")


@dataclass(frozen=True)
class Tiling(Generic[Number]):
    """Numbers when a kernel is scheduled, and the parameters that hold them when it is emitted."""

    lines: Number  # in the whole nest; each element of a broadcast is one
    part: Number  # elements of a line for one block
    parts: Number  # along a line


class Assignment:
    def __init__(self, frame: Frame, shape: Shape, tiles: Tiling[Value], walks: bool) -> None:
        knobs, code, block = shape.knobs, frame.code, thread.block_index(frame.code)
        self.shape, self._tiles = shape, tiles
        self.team = Team(code, Layout.of(frame.program, knobs))
        self.part: Index = 0
        if knobs.cluster > 1 or (shape.split and walks):
            parts = tiles.parts.cast(DType.UINT32) if shape.split else knobs.cluster
            block, self.part = block // parts, (block % parts).cast(DType.INT64)
        abreast = 1 if frame.program.kind == "rows" else knobs.width
        line = (block.cast(DType.INT64) * knobs.seats + self.team.seat.cast(DType.INT64)) * abreast
        always = knobs.seats == 1
        self.exists: Value | bool = always or line < tiles.lines
        self.line = line if always else where(line < tiles.lines, line, tiles.lines - abreast)
        self.posts = self.team.member.equals(0) & self.exists  # whether it stores its part's results
        self.leads = self.posts & code.index(self.part).equals(0)  # whether it stores its line's

    def narrowed(self, index: Value) -> Value:
        return index.cast(DType.UINT32) if self.shape.small else index

    def stretch(self, length: Index) -> tuple[Index, Index]:
        """The start and length of this block's part of a line."""
        if isinstance(self.part, int):
            return 0, length
        start = self.part * self._tiles.part
        return start, smaller(length - start, self._tiles.part)
