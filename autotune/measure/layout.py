"""Where each operand's elements lie in the memory that the child gives it, and how much that may be."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from autotune.measure.rigs import memory_bytes
from schedules.workload import Operand, Workload

#: The share of a device's memory that one workload's arrays may take while it is measured.
MEMORY_SHARE = 0.5


@dataclass(frozen=True)
class Placement:
    shape: tuple[int, ...]  # 1 along the axes that the operand is broadcast over
    strides: tuple[int, ...]
    offset: int  # of the first element; not 0 where a stride is negative
    size: int  # in bytes


def placements(workload: Workload) -> list[Placement]:
    found = []
    for operand, strides in zip(workload.program.operands, workload.strides, strict=True):
        shape = _shape(workload, operand)
        reaches = [stride * max(extent - 1, 0) for extent, stride in zip(shape, strides, strict=True)]
        offset = -sum(reach for reach in reaches if reach < 0)
        found.append(Placement(shape, strides, offset, sum(map(abs, reaches)) + operand.dtype.bytes))
    return found


def without_aliasing(workload: Workload) -> Workload:
    """Give each element a place of its own, so that it can hold any value. Sliding windows share places."""
    strides = []
    for operand, given in zip(workload.program.operands, workload.strides, strict=True):
        shape, size = _shape(workload, operand), operand.dtype.bytes
        covered = size
        for step, extent in sorted((abs(s), n) for s, n in zip(given, shape, strict=True) if n > 1):
            if step < covered:
                given = tuple(size * math.prod(shape[a + 1 :]) * operand.moves(a) for a in range(len(shape)))
                break
            covered += step * (extent - 1)
        strides.append(given)
    return replace(workload, strides=tuple(strides))


def check_memory(workload: Workload, label: str, device: str) -> None:
    """Refuse at once a workload that would have the machine swap, or the child killed, at every trial."""
    needed = sum(placement.size for placement in placements(without_aliasing(workload)))
    limit = MEMORY_SHARE * memory_bytes(device)
    if needed > limit:
        raise ValueError(
            f"{label} needs {needed / 10**9:,.1f} GB of arrays, and the limit for measuring is "
            f"{limit / 10**9:,.1f} GB, half of the memory that this process may use on {device}"
        )


def _shape(workload: Workload, operand: Operand) -> tuple[int, ...]:
    return tuple(extent if operand.moves(axis) else 1 for axis, extent in enumerate(workload.extents))
