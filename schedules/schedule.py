"""What a template makes of a workload and a config: code, and the launches that run it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from schedules.target import Isa
from schedules.workload import STRIDED, Program, Workload

if TYPE_CHECKING:
    from llvmlite import ir

Knobs = TypeVar("Knobs")
Launch = TypeVar("Launch")


@dataclass(frozen=True)
class Variant(Generic[Knobs]):
    """Everything that shapes the code. Equal variants share one compiled kernel."""

    program: Program
    isa: Isa
    knobs: Knobs  # a frozen dataclass of plain values
    extents: tuple[int | None, ...]  # None where the extent is given at run time


class CpuLaunch(NamedTuple):
    """Run `void function(i64 *arguments, i64 begin, i64 end, i64 worker)` over tasks 0 to `tasks`.

    `arguments` holds the address of each input and output, the bits of each scalar, the address of the
    scratch space, and then the schedule's parameters. Calls that run at once have different `worker`
    numbers, all below `threads`. Which thread runs a task never changes the result.
    """

    function: str
    tasks: int
    grain: int  # how many tasks a thread claims at once
    threads: int


class CudaLaunch(NamedTuple):
    """Launch a kernel on a one-dimensional grid.

    Its parameters, 8 bytes each, are the address of each input and output, the bits of each scalar, the
    address of the scratch space, and then the schedule's parameters.
    """

    function: str
    blocks: int
    threads: int
    shared_bytes: int  # dynamic shared memory


@dataclass(frozen=True)
class Schedule(Generic[Launch]):
    variant: Variant[Any]
    emitter: Callable[[Variant[Any]], ir.Module]
    parameters: tuple[int, ...]
    launches: tuple[Launch, ...]  # in order, each after the last has finished
    scratch_bytes: int  # aligned to 64, and not cleared

    def emit(self) -> ir.Module:
        return self.emitter(self.variant)


def nest_parameters(workload: Workload) -> tuple[int, ...]:
    """What a `Frame` reads after the scratch address. A template's own parameters follow."""
    strides = (
        stride
        for operand, strides in zip(workload.program.operands, workload.strides, strict=True)
        for letter, stride in zip(operand.layout, strides, strict=True)
        if letter == STRIDED
    )
    return (*workload.extents, *strides)


def word_count(program: Program) -> int:
    """How many arguments a `Frame` reads."""
    strided = sum(operand.layout.count(STRIDED) for operand in program.operands)
    return len(program.operands) + program.scalar_count + 1 + program.rank + strided
