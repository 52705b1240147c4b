"""Evaluate expressions at one vector's worth of elements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Protocol

from schedules.expr import Expr, walk
from schedules.lowering.elements import apply
from schedules.lowering.frame import Frame
from schedules.lowering.storage import narrow, widen
from schedules.lowering.values import Value

Known = Mapping[Expr, Value]


class Access(Protocol):
    """Which elements a site stands for, and how to reach them. Operands go by their number."""

    @property
    def lanes(self) -> int: ...

    @property
    def mask(self) -> Value | None:
        """Which lanes exist, or one flag for them all. None if all do."""

    def load(self, number: int) -> Value: ...

    def store(self, number: int, value: Value) -> None: ...


class Site:
    """Each expression is emitted once, when first asked for, so use a site only where its code dominates."""

    def __init__(self, frame: Frame, access: Access, known: Known) -> None:
        self.frame, self.access, self.known = frame, access, dict(known)

    def __getitem__(self, root: Expr) -> Value:
        for expr in walk([root], stop=self.known.__contains__):
            if expr not in self.known:
                self.known[expr] = self._emit(expr)
        return self.known[root]

    def values(self, roots: Iterable[Expr]) -> Known:
        return {root: self[root] for root in roots}

    def _emit(self, expr: Expr) -> Value:
        if expr.op == "load":
            return widen(self.access.load(expr.index), self.frame.program.inputs[expr.index].dtype)
        if expr.op == "scalar":
            return self.frame.scalars[expr.index].view(expr.dtype)
        if expr.op == "constant":
            assert expr.value is not None
            return self.frame.code.constant(expr.value, expr.dtype)
        return apply(expr, [self.known[arg] for arg in expr.args])


def write(sites: Iterable[Site], outputs: Iterable[int]) -> None:
    """Store some outputs. Every load comes before the first store, so an output may be an input."""
    numbers, pending = list(outputs), []
    for site in sites:
        program = site.frame.program
        for number in numbers:
            value = narrow(site[program.results[number]], program.outputs[number].dtype)
            pending.append((site.access, len(program.inputs) + number, value))
    for access, operand, value in pending:
        access.store(operand, value)
