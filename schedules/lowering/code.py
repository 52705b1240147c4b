"""A function being emitted: constants, memory, variables and control flow."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from llvmlite import ir

from schedules.dtypes import DType
from schedules.lowering.values import Index, Value, literal, llvm_type
from schedules.target import Isa

BYTE = ir.IntType(8)


def new_module(isa: Isa) -> ir.Module:
    module = ir.Module()
    module.triple = isa.triple
    return module


@dataclass(frozen=True)
class Pointer:
    """An address. Adding an integer moves it by that many bytes."""

    code: Code
    raw: ir.Value

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int):
            if offset == 0:
                return self
            offset = self.code.constant(offset, DType.INT64)
        return Pointer(self.code, self.code.builder.gep(self.raw, [offset.raw], source_etype=BYTE))

    @property
    def address(self) -> Value:
        return Value(self.code, self.code.builder.ptrtoint(self.raw, ir.IntType(64)), DType.INT64)

    def load(self, dtype: DType, lanes: int = 1, align: int = 1) -> Value:
        raw = self.code.builder.load(self.raw, align=align, typ=llvm_type(dtype, lanes))
        return Value(self.code, raw, dtype, lanes)

    def store(self, value: Value, align: int = 1) -> ir.Instruction:
        return self.code.builder.store(value.raw, self.raw, align=align)


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._slot = initial.code.allocate(initial.raw.type)
        self.set(initial)

    def get(self) -> Value:
        like = self._initial
        return like.like(like.code.builder.load(self._slot, typ=like.raw.type))

    def set(self, value: Value | float) -> None:
        self._initial.code.builder.store(self._initial.with_others(value)[1].raw, self._slot)


class Code:
    """The body of one function. End it with `finish`."""

    def __init__(self, module: ir.Module, isa: Isa, name: str, signature: ir.FunctionType) -> None:
        self.module, self.isa = module, isa
        self.function = ir.Function(module, signature, name)
        self.function.attributes.add("nounwind")
        self._entry = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))

    def finish(self, result: Value | None = None) -> None:
        """Return from the function."""
        if result is None:
            self.builder.ret_void()
        else:
            self.builder.ret(result.raw)

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        text = _spelling(number, dtype)
        if lanes > 1:
            text = f"splat ({llvm_type(dtype)} {text})"
        return Value(self, literal(llvm_type(dtype, lanes), text), dtype, lanes)

    def constants(self, numbers: Sequence[float], dtype: DType) -> Value:
        """A vector with these lanes."""
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        vector = llvm_type(dtype, len(numbers))
        text = ", ".join(f"{vector.element} {_spelling(number, dtype)}" for number in numbers)
        constant = literal(vector, f"<{text}>")
        return Value(self, constant, dtype, len(numbers))

    def index(self, index: Index, dtype: DType = DType.INT64) -> Value:
        return self.constant(index, dtype) if isinstance(index, int) else index.cast(dtype)

    def call(self, name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call a function by name, declaring it on first use."""
        function = self.module.globals.get(name) or ir.Function(
            self.module, ir.FunctionType(returns, [argument.type for argument in arguments]), name
        )
        return self.builder.call(function, arguments)

    def pointer(self, address: Value, address_space: int = 0) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.raw, ir.PointerType(addrspace=address_space)))

    def allocate(self, element: ir.Type) -> ir.Value:
        """A place on the stack, made once however often the code here runs."""
        slot = self._entry.alloca(element)
        slot.type = ir.PointerType()  # llvmlite would give it a typed pointer
        return slot

    def stack(self, size_bytes: int, align: int = 64) -> Pointer:
        slot = self.allocate(ir.ArrayType(BYTE, size_bytes))
        slot.align = align
        return Pointer(self, slot)

    @contextmanager
    def when(self, condition: Value | bool, likely: bool | None = None) -> Iterator[None]:
        if condition is True:
            yield
            return
        flag = condition if isinstance(condition, Value) else self.constant(0, DType.BOOL)
        with self.builder.if_then(flag.raw, likely):
            yield

    @contextmanager
    def forever(self) -> Iterator[Loop]:
        """A loop that runs until its body leaves it."""
        top, end = self.function.append_basic_block(), self.function.append_basic_block()
        self.builder.branch(top)
        self.builder.position_at_end(top)
        yield Loop(self, end)
        self.builder.branch(top)
        self.builder.position_at_end(end)

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Index]:
        """Emit the body of a `for` statement as a loop, unless it is known to run once or never."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and stop - start <= step
        ):
            yield from range(start, stop, step)
            return
        dtype = next((bound.dtype for bound in (start, stop, step) if isinstance(bound, Value)), DType.INT64)
        counter = Variable(self.index(start, dtype))
        with self.forever() as loop:
            position = counter.get()
            loop.leave_if(position >= stop)
            yield position
            counter.set(position + step)


class Loop(NamedTuple):
    code: Code
    end: ir.Block

    def leave_if(self, condition: Value) -> None:
        rest = self.code.function.append_basic_block()
        self.code.builder.cbranch(condition.raw, self.end, rest)
        self.code.builder.position_at_end(rest)


def _spelling(number: float, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return "true" if number else "false"
    if not dtype.is_float:
        return str(int(number))
    # LLVM spells a float of any width as the bits of the equal double.
    return "0x" + struct.pack(">d", dtype.numpy.type(number)).hex()
