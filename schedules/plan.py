"""A plan: the workloads that carry out one call, and the buffers that they pass along."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from schedules.dtypes import DType
from schedules.workload import Workload


@dataclass(frozen=True)
class Array:
    """All that planning knows of an array."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes


class Buffer(NamedTuple):
    """Where an operand lives. Its first slab starts at the buffer's first element."""

    home: Literal["argument", "result", "temporary", "constant"]
    key: str | int  # a parameter's name, or else a position in the plan's tuple of that home


class Step(NamedTuple):
    workload: Workload
    buffers: tuple[Buffer, ...]  # for the inputs, then the outputs
    scalars: tuple[str | int | float, ...]  # a number, or the name of a parameter that holds a float
    slab_strides: tuple[int, ...]  # for each buffer, the bytes from one slab to the next
    slabs: range = range(1)  # it runs once for each


class Guard(NamedTuple):
    """A condition on an argument's value, to be checked before every run."""

    parameter: str
    check: Callable[[Any], None]  # takes the float or array, and raises ValueError


class Plan(NamedTuple):
    steps: tuple[Step, ...]  # none when every result is empty
    results: tuple[Array, ...]  # the arrays of `out`, or else dense ones to allocate
    returns_tuple: bool
    temporaries: tuple[int, ...]  # sizes in bytes
    constants: tuple[NDArray[Any], ...]
    guards: tuple[Guard, ...]
    in_place: frozenset[str]  # parameters that may share the result's address: same dtype and strides

    @property
    def loops(self) -> list[tuple[range, list[Step]]]:
        """The order of work: a loop's steps all run on one slab before any goes on to the next."""
        return [(slabs, list(steps)) for slabs, steps in groupby(self.steps, lambda step: step.slabs)]

    @property
    def bytes_moved(self) -> int:
        return sum(step.workload.bytes_moved * len(step.slabs) for step in self.steps)
