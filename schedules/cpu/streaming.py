"""Stores that go round the cache.

A cache line that takes both these and plain stores goes to memory and back each time, which is some forty
times slower than either kind alone. So an output is streamed all through, or not at all.
"""

from __future__ import annotations

from llvmlite import ir

from schedules.lowering.code import Pointer
from schedules.lowering.values import Value
from schedules.target import SMALLEST_STREAM_BYTES


def store(pointer: Pointer, value: Value) -> None:
    """In whole registers where the address allows, and else in the smallest pieces, as NumPy's arrays do."""
    code, size_bytes = value.code, value.lanes * value.dtype.bytes

    def try_each(widths: list[int]) -> None:
        if not widths:
            pointer.store(value)
            return
        with code.builder.if_else((pointer.address % widths[0]).equals(0).raw) as (aligned, misaligned):
            with aligned:
                store_aligned(pointer, value, widths[0])
            with misaligned:
                try_each(widths[1:])

    widths = {min(size_bytes, code.isa.vector_bytes), SMALLEST_STREAM_BYTES}
    try_each(sorted(widths, reverse=True) if size_bytes >= SMALLEST_STREAM_BYTES else [])


def store_aligned(pointer: Pointer, value: Value, piece_bytes: int) -> None:
    """The address must be a multiple of `piece_bytes`."""
    hint, item_bytes = value.code.module.add_metadata([ir.IntType(32)(1)]), value.dtype.bytes
    lanes = piece_bytes // item_bytes
    for first in range(0, value.lanes, lanes):
        piece = value.shuffle(range(first, first + lanes))
        (pointer + first * item_bytes).store(piece, piece_bytes).set_metadata("nontemporal", hint)
