"""A workload: expressions over a canonical loop nest. It is what gets tuned, logged and compiled."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from schedules.dtypes import DType
from schedules.expr import Expr, walk

# How an operand moves along one axis.
BROADCAST = "."  # it does not
CONTIGUOUS = "c"  # by its item size times the extents of the later axes that it moves along
STRIDED = "s"  # by any other number of bytes, given at run time

ROWS, COLUMNS = -2, -1  # the two innermost axes; any before them are batch axes

Kind = Literal["broadcast", "rows", "columns"]


class Operand(NamedTuple):
    """An array as a kernel sees it."""

    dtype: DType
    layout: str  # one letter for each axis, outermost first

    def moves(self, axis: int) -> bool:
        return self.layout[axis] != BROADCAST

    @property
    def is_dense(self) -> bool:
        """Whether it is one unbroken run of every element of the nest."""
        return set(self.layout) == {CONTIGUOUS}


@dataclass(frozen=True)
class Program:
    """A workload less its sizes.

    The nest has two axes or more. A "rows" program reduces the last, and a "columns" program the one
    before it. An output moves along every axis, or along every axis but the reduced one.
    """

    kind: Kind
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    results: tuple[Expr, ...]  # one for each output; the store rounds it to the output's type

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.inputs + self.outputs

    @property
    def full_outputs(self) -> list[int]:
        """Those with an element for each of the nest's, by their numbers among the operands."""
        return [n for n, x in enumerate(self.outputs, len(self.inputs)) if BROADCAST not in x.layout]

    @property
    def rank(self) -> int:
        return len(self.outputs[0].layout)

    @property
    def reduced_axis(self) -> int | None:
        return {"broadcast": None, "rows": COLUMNS, "columns": ROWS}[self.kind]

    @cached_property
    def nodes(self) -> list[Expr]:
        return walk(self.results)

    @cached_property
    def scalar_count(self) -> int:
        return max((expr.index + 1 for expr in self.nodes if expr.op == "scalar"), default=0)


@dataclass(frozen=True)
class Workload:
    program: Program
    extents: tuple[int, ...]  # none is 0
    strides: tuple[tuple[int, ...], ...]  # in bytes, for each operand and axis

    @property
    def elements(self) -> int:
        return math.prod(self.extents)

    def operand_bytes(self, operand: Operand) -> int:
        return operand.dtype.bytes * math.prod(
            n for axis, n in enumerate(self.extents) if operand.moves(axis)
        )

    @property
    def bytes_moved(self) -> int:
        """The least traffic that any schedule needs: each operand, once."""
        return sum(map(self.operand_bytes, self.program.operands))
