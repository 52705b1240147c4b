"""A workload's arrays in the child, and the check that every kernel must pass on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.measure import layout, patterns
from autotune.measure.protocol import Failure
from autotune.measure.rigs import Rig
from schedules.dtypes import DType
from schedules.reference import Bounds
from schedules.workload import Workload

#: Before a check, outputs are filled with one of these bytes. The first makes NaN of any float; the
#: second shows an unwritten element where NaN, or all ones, is the right answer.
_POISON, _HOSTILE_POISON = 0xFF, 0x5A
#: So much either side of an array is its own, to catch a kernel that writes past an end.
_MARGIN_BYTES = 4096

Block = tuple[slice, ...]


@dataclass(frozen=True)
class _Test:
    tiles: list[Any]  # for each input, on the device
    bounds: list[Bounds]  # for one period of each output
    poison: int


class Checker:
    def __init__(self, rig: Rig, workload: Workload, scalars: Sequence[float]) -> None:
        self._rig = rig
        self.workload = workload = layout.without_aliasing(workload)
        places = layout.placements(workload)
        self._memories = [
            rig.allocate(place.size + 2 * _MARGIN_BYTES, number >= len(workload.program.inputs))
            for number, place in enumerate(places)
        ]
        #: The inputs and then the outputs.
        self.arrays = [
            rig.view(memory, _MARGIN_BYTES + place.offset, operand.dtype.bits, place.shape, place.strides)
            for memory, place, operand in zip(self._memories, places, workload.program.operands, strict=True)
        ]
        sets = patterns.patterns(workload)
        self._tests = [
            _Test(
                [
                    self._tile(rig.upload(pattern.view(f"u{pattern.itemsize}")), array.shape)
                    for pattern, array in zip(inputs, self.arrays, strict=False)
                ],
                patterns.expected(workload, inputs, scalars),
                _POISON if inputs is sets[-1] else _HOSTILE_POISON,
            )
            for inputs in sets
        ]

    def check(self, kernel: Callable[[], object]) -> None:
        """Raise a Failure unless the kernel is right. It leaves ordinary inputs behind, for timing."""
        program = self.workload.program
        first_output = len(program.inputs)
        for test in self._tests:
            for array, tile in zip(self.arrays, test.tiles, strict=False):
                for block, part in _blocks(array.shape, tile.shape):
                    array[block] = tile[part]
            for memory in self._memories[first_output:]:
                memory.fill(test.poison)
            kernel()
            outputs = self.arrays[first_output:], self._memories[first_output:], program.outputs, test.bounds
            for array, memory, output, bounds in zip(*outputs, strict=True):
                if (memory[:_MARGIN_BYTES] != test.poison).any() or (
                    memory[-_MARGIN_BYTES:] != test.poison
                ).any():
                    raise Failure("wrong_result", "it wrote outside its output")
                self._compare(array, output.dtype, bounds)

    def _compare(self, array: Any, dtype: DType, bounds: Bounds) -> None:
        """Judge the first periods by their bounds. Blocks that repeat them bit for bit need no more."""
        *outer, last = bounds.low.shape
        sizes = (*(period * self._rig.periods_a_cycle for period in outer), last)
        first = tuple(slice(0, min(size, n)) for size, n in zip(sizes, array.shape, strict=True))
        _judge(self._rig.download(array[first]), first, dtype, _repeated(bounds, first))
        tile = self._tile(array[first], array.shape)
        for block, part in _blocks(array.shape, tile.shape):
            if not (array[block] == tile[part]).all():
                _judge(self._rig.download(array[block]), block, dtype, _repeated(bounds, part))

    def _tile(self, pattern: Any, shape: tuple[int, ...]) -> Any:
        """Whole periods, enough of them to make a block worth a trip through Python."""
        repeats = [1] * len(shape)
        for axis in reversed(range(len(shape))):
            room = max(self._rig.block_elements // (pattern.size * math.prod(repeats)), 1)
            repeats[axis] = min(-(-shape[axis] // pattern.shape[axis]), room)
        return self._rig.arrays.tile(pattern, repeats)


def _blocks(shape: tuple[int, ...], tile: tuple[int, ...]) -> Iterator[tuple[Block, Block]]:
    """Cover an array with tiles: each one's place in the array, and the part of the tile that fits there."""
    for starts in itertools.product(*(range(0, n, size) for n, size in zip(shape, tile, strict=True))):
        sizes = [min(size, n - start) for start, n, size in zip(starts, shape, tile, strict=True)]
        block = tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
        yield block, tuple(slice(0, size) for size in sizes)


def _repeated(bounds: Bounds, part: Block) -> Bounds:
    if all(axis.stop == n for axis, n in zip(part, bounds.low.shape, strict=True)):
        return bounds
    places = np.ix_(*(np.arange(axis.stop) % n for axis, n in zip(part, bounds.low.shape, strict=True)))
    return Bounds(bounds.low[places], bounds.high[places], bounds.nan_allowed[places])


def _judge(bits: NDArray[Any], block: Block, dtype: DType, bounds: Bounds) -> None:
    values = bits if dtype is DType.BOOL else bits.view(dtype.numpy)  # as a bool, poison would pass for True
    wrong = bounds.wrong(values)
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        place = [axis.start + int(index) for axis, index in zip(block, at, strict=True)]
        raise Failure(
            "wrong_result", f"at {place}, expected {bounds.low[at]} to {bounds.high[at]}, got {values[at]}"
        )
