"""All that tuning and compiling need of a call. Unlike the call's function, it can be written down."""

from __future__ import annotations

import reprlib
from typing import Any, NamedTuple

from autotune.arguments import Call
from schedules.records import workload_from_json, workload_to_json
from schedules.workload import Workload


class Piece(NamedTuple):
    """What one kernel of a call does."""

    workload: Workload
    scalars: tuple[float, ...]
    slabs: int = 1  # how many times a call runs it

    def to_json(self) -> dict[str, Any]:
        scalars = {"scalars": list(self.scalars)} if self.scalars else {}
        return workload_to_json(self.workload) | scalars | ({"slabs": self.slabs} if self.slabs > 1 else {})

    @staticmethod
    def from_json(data: object) -> Piece:
        """Read data from anywhere. All but a well-formed piece raises ValueError."""
        if not isinstance(data, dict):
            raise ValueError(f"expected a table that describes a workload, got {reprlib.repr(data)}")
        fields = dict(data)
        scalars, slabs = fields.pop("scalars", []), fields.pop("slabs", 1)
        workload = workload_from_json(fields)
        count = workload.program.scalar_count
        if not isinstance(scalars, list) or len(scalars) != count or not all(map(_is_scalar, scalars)):
            raise ValueError(f"scalars must be a list of {count} 64-bit numbers, got {reprlib.repr(scalars)}")
        if type(slabs) is not int or not 1 <= slabs < 2**63:
            raise ValueError(f"slabs must be a whole number, 1 or more, got {reprlib.repr(slabs)}")
        return Piece(workload, tuple(scalars), slabs)


class Work(NamedTuple):
    pieces: tuple[Piece, ...]
    device: str
    threads: int | None = None  # the most that the call allows itself

    @staticmethod
    def of(call: Call, threads: int | None = None) -> Work:
        pieces = (Piece(step.workload, call.scalars(step), len(step.slabs)) for step in call.plan.steps)
        return Work(tuple(pieces), call.device, threads)

    @property
    def workloads(self) -> tuple[Workload, ...]:
        return tuple(piece.workload for piece in self.pieces)


def _is_scalar(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**64)
