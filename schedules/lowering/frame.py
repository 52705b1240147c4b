"""A kernel's arguments, and places in its loop nest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from llvmlite import ir

from schedules.dtypes import DType
from schedules.lowering.code import BYTE, Code, Pointer
from schedules.lowering.storage import stored_type
from schedules.lowering.values import Index, Value, from_lanes, llvm_type, mangled
from schedules.schedule import Variant
from schedules.target import WIDEST_GAP
from schedules.workload import BROADCAST, CONTIGUOUS, STRIDED, Operand


class Frame:
    """Extents and strides are numbers where the variant fixes them, and else run-time values."""

    def __init__(
        self, code: Code, variant: Variant[Any], words: Iterator[Value], address_space: int = 0
    ) -> None:
        self.code, self.program = code, variant.program
        self.origin = Place(
            self, tuple(code.pointer(next(words), address_space) for _ in self.program.operands)
        )
        self.scalars = [next(words) for _ in range(self.program.scalar_count)]
        self.scratch = code.pointer(next(words), address_space)
        passed = [next(words) for _ in variant.extents]
        self.extents: list[Index] = [
            word if fixed is None else fixed for word, fixed in zip(passed, variant.extents, strict=True)
        ]
        self.strides = [self._strides(operand, words) for operand in self.program.operands]

    def _strides(self, operand: Operand, words: Iterator[Value]) -> list[Index]:
        strides: list[Index] = [next(words) if letter == STRIDED else 0 for letter in operand.layout]
        dense: Index = operand.dtype.bytes
        for axis in reversed(range(len(strides))):
            if operand.layout[axis] == CONTIGUOUS:
                strides[axis] = dense
            if operand.layout[axis] != BROADCAST and axis > 0:
                dense = dense * self.extents[axis]
        return strides

    def place(self, flat: Index, axes: Sequence[int]) -> Place:
        """The place that is number `flat` when those axes are counted through in row-major order."""
        place = self.origin
        for axis in reversed(axes):
            extent = self.extents[axis]
            if isinstance(flat, Value) and isinstance(extent, Value):
                extent = extent.cast(flat.dtype)
            flat, index = (0, flat) if axis == axes[0] else (flat // extent, flat % extent)
            place = place.moved(axis, index)
        return place


class Place(NamedTuple):
    """Where every operand stands at one index of the nest."""

    frame: Frame
    pointers: tuple[Pointer, ...]

    def moved(self, axis: int, steps: Index) -> Place:
        return Place(
            self.frame, tuple(self.pointer(number, axis, steps) for number in range(len(self.pointers)))
        )

    def pointer(self, number: int, axis: int, steps: Index) -> Pointer:
        if not self.frame.program.operands[number].moves(axis) or (isinstance(steps, int) and steps == 0):
            return self.pointers[number]
        wide = steps if isinstance(steps, int) else steps.cast(DType.INT64)
        return self.pointers[number] + wide * self.frame.strides[number][axis]


class Run(NamedTuple):
    """Some neighbouring elements of one operand, for a vector to load or store."""

    pointer: Pointer
    dtype: DType  # as stored
    lanes: int
    stride: Index

    @classmethod
    def at(cls, place: Place, number: int, axis: int, offset: int, lanes: int) -> Run:
        """One lane stands for all where the operand does not move along the axis."""
        operand = place.frame.program.operands[number]
        pointer, stride = place.pointer(number, axis, offset), place.frame.strides[number][axis]
        return cls(pointer, stored_type(operand.dtype), lanes if operand.moves(axis) else 1, stride)

    @property
    def is_contiguous(self) -> bool:
        return self.lanes == 1 or (isinstance(self.stride, int) and self.stride == self.dtype.bytes)

    def load(self, mask: Value | None = None, align: int = 1) -> Value:
        """A mask needs a contiguous run. Lanes outside it touch no memory, but a lone lane always exists."""
        if mask is not None and self.lanes > 1:
            zeros = self.pointer.code.constant(0, self.dtype, self.lanes)
            name, arguments = self._masked("load", mask, align)
            return zeros.like(zeros.code.call(name, zeros.raw.type, *arguments, zeros.raw))
        if self.is_contiguous:
            return self.pointer.load(self.dtype, self.lanes, align)
        if isinstance(self.stride, int) and self.stride <= WIDEST_GAP * self.dtype.bytes:
            step = self.stride // self.dtype.bytes
            picks = range(0, self.lanes * step, step)
            return self.pointer.load(self.dtype, picks[-1] + 1, align).shuffle(picks)
        return from_lanes([at.load(self.dtype, 1, min(align, self.dtype.bytes)) for at in self._each_lane()])

    def store(self, value: Value, mask: Value | None = None, align: int = 1) -> None:
        value = value.spread(self.lanes)
        if mask is not None and self.lanes > 1:
            name, arguments = self._masked("store" if self.is_contiguous else "scatter", mask, align)
            value.code.call(name, ir.VoidType(), value.raw, *arguments)
        elif self.is_contiguous:
            self.pointer.store(value, align)
        else:
            for lane, at in enumerate(self._each_lane()):
                at.store(value.lane(lane), min(align, self.dtype.bytes))

    def _each_lane(self) -> Iterator[Pointer]:
        """Plain loads and stores beat the gather and scatter instructions, several times over on AMD."""
        return accumulate([self.stride] * (self.lanes - 1), Pointer.__add__, initial=self.pointer)

    def _masked(self, verb: str, mask: Value, align: int) -> tuple[str, Sequence[ir.Value]]:
        code, address = self.pointer.code, self.pointer.raw
        space = f"p{address.type.addrspace}"
        if verb == "scatter":
            space, align = f"v{self.lanes}{space}", min(align, self.dtype.bytes)
            offsets = code.constants(range(self.lanes), DType.INT64) * self.stride
            address = code.builder.gep(address, [offsets.raw], source_etype=BYTE)
            address.type = ir.VectorType(self.pointer.raw.type, self.lanes)
        name = f"llvm.masked.{verb}.{mangled(self.dtype, self.lanes)}.{space}"
        return name, (address, llvm_type(DType.INT32)(align), mask.raw)
