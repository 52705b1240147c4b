"""Where arrays lie: the bytes that they span, whether they share any, and room for new ones."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.runtime.devices import NUMPY, Arrays
from autotune.runtime.native.records import ALIGNMENT_BYTES, ARENA_SLOT, ZERO_SLOT, Allocation, PreparedCall
from schedules.dtypes import DType
from schedules.plan import Array
from schedules.target import PAGE_BYTES

_STACK_ARENA_BYTES = 16 << 10  # small enough for any thread's stack
_SPARE_ARENA_BYTES = 4 << 20  # the most that a process holds on to between calls
_ALIGN_FROM_BYTES = 8 << 10  # below this, aligning a result costs more than stores across cache lines do
_LAG_FROM_BYTES = 16 * PAGE_BYTES  # it takes up to a page more
_SOLVER_STEPS = 1000


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


def span(array: Array) -> range:
    """The offsets from its first element of the bytes that an array lies among."""
    if 0 in array.shape:
        return range(0)
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    return range(sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + array.dtype.bytes)


def view_at(address: int, array: Array) -> NDArray[Any]:
    """A read-only view of raw elements. Making one reads no memory, so the address may be imaginary."""
    typestr = f"|V{array.dtype.bytes}"
    interface = {"data": (address, True), "typestr": typestr, "shape": array.shape, "strides": array.strides}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}))


def byte_array(size_bytes: int) -> Array:
    return Array(DType.UINT8, (size_bytes,), (1,))


def share_bytes(first: Array, second: Array, distance: int) -> bool:
    """Whether two arrays, the first `distance` bytes past the second, may have a byte in common."""
    origin = 1 << 60
    views = view_at(origin + distance, first), view_at(origin, second)
    return np.may_share_memory(*views, max_work=_SOLVER_STEPS)  # type: ignore[arg-type]


def overlaps_itself(array: Array) -> bool:
    if 0 in array.shape:
        return False
    axes = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    covered = array.dtype.bytes
    for stride, extent in axes:
        if stride < covered:  # the axes interleave, which no slicing or transposing brings about
            offsets = sum(np.ix_(*(np.arange(n) * s for s, n in axes)))
            return bool(np.diff(np.sort(offsets, axis=None)).min() < array.dtype.bytes)
        covered += stride * (extent - 1)
    return False


def allocation(slot: int, array: Array, arrays: Arrays, leader_slot: int = ZERO_SLOT) -> Allocation:
    """`leader_slot` has the address of the input that is read most while the array is written."""
    if allocator := arrays.allocator(array):
        return Allocation(slot, allocator)
    size_bytes = array.dtype.bytes * math.prod(array.shape)
    if size_bytes >= 1 << 62:
        raise MemoryError(f"cannot allocate an array of shape {array.shape} and dtype {array.dtype}")
    period_bytes = (
        PAGE_BYTES if leader_slot != ZERO_SLOT and size_bytes >= _LAG_FROM_BYTES else ALIGNMENT_BYTES
    )
    padded = [size_bytes + period_bytes - 1] if size_bytes >= _ALIGN_FROM_BYTES else []
    layout = array.dtype.numpy, list(array.shape), list(array.strides)
    return Allocation(slot, None, *layout, padded, period_bytes, leader_slot)


def reserve_arena(call: PreparedCall, size_bytes: int, arrays: Arrays) -> None:
    """Have each run of a call take this much room for its temporaries and scratch space."""
    if arrays.device != "cpu":
        call.heap_arena = [allocation(ARENA_SLOT, byte_array(size_bytes), arrays)] if size_bytes else []
    elif size_bytes <= _STACK_ARENA_BYTES:
        call.stack_arena_bytes = aligned(size_bytes)
    else:
        call.heap_arena = [allocation(ARENA_SLOT, byte_array(size_bytes), NUMPY)]
        call.shares_arena = int(size_bytes <= _SPARE_ARENA_BYTES)
