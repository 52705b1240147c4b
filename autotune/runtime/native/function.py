"""What the run time's code needs beyond a kernel's: C calls, records, atomics and early returns."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, get_args, get_origin

from llvmlite import ir

from autotune.runtime.native.records import ALIGNMENT_BYTES, WORD_BYTES
from schedules.dtypes import DType
from schedules.lowering.code import BYTE, Code, Pointer
from schedules.lowering.values import Index, Value, llvm_type
from schedules.target import Isa

WORD = ir.IntType(64)


class Function(Code):
    """A function whose parameters and result are words. An address is a word like any other."""

    def __init__(self, module: ir.Module, isa: Isa, name: str, arity: int) -> None:
        super().__init__(module, isa, name, ir.FunctionType(WORD, [WORD] * arity))
        self.parameters = [Value(self, argument, DType.INT64) for argument in self.function.args]
        self._owned: list[Value] = []

    def invoke(self, name: str, *arguments: Index, returns: DType = DType.INT64) -> Value:
        """Call a C function, or another of these."""
        raw = self.call(name, llvm_type(returns), *(self.index(argument).raw for argument in arguments))
        return Value(self, raw, returns).cast(DType.INT64)

    def invoke_at(self, address: Value, *arguments: Index) -> Value:
        """Call a C function that returns an `int`, or nothing."""
        signature = ir.FunctionType(llvm_type(DType.INT32), [WORD] * len(arguments))
        function = self.builder.inttoptr(address.raw, signature.as_pointer())
        raw = self.builder.call(function, [self.index(argument).raw for argument in arguments])
        return Value(self, raw, DType.INT32)

    def symbol(self, name: str) -> Value:
        """The address that the linker gives a name."""
        variable = self.module.globals.get(name) or ir.GlobalVariable(self.module, BYTE, name)
        return Pointer(self, variable).address

    def words(self, address: Value) -> Words:
        return Words(self, address)

    def stack_words(self, count: Index) -> Words:
        """Room on the stack until the function returns."""
        if isinstance(count, int):
            return self.words(self.stack(count * WORD_BYTES, WORD_BYTES).address)
        place = self.builder.alloca(WORD, count.raw)
        place.align = ALIGNMENT_BYTES
        return self.words(Pointer(self, place).address)

    def record(self, kind: type, address: Value) -> Any:
        return Record(self.words(address), kind)

    @contextmanager
    def owning(self, reference: Value) -> Iterator[Value]:
        """Drop a reference to a Python object, if it is not null, however the block is left."""
        self._owned.append(reference)
        yield reference
        self._owned.pop()
        if not self.builder.block.is_terminated:
            self.invoke("Py_DecRef", reference)

    def leave(self, result: Index = 0) -> None:
        for reference in reversed(self._owned):
            self.invoke("Py_DecRef", reference)
        self.finish(self.index(result))

    def leave_if(self, condition: Value, result: Index = 0) -> None:
        with self.when(condition):
            self.leave(result)

    def pause(self) -> None:
        """Tell the core that this is a spin loop."""
        if self.isa.family == "neon":
            self.call("llvm.aarch64.isb", ir.VoidType(), self.constant(15, DType.INT32).raw)
        else:
            self.call("llvm.x86.sse2.pause", ir.VoidType())


class Words:
    """Consecutive words in memory."""

    def __init__(self, code: Function, address: Value) -> None:
        self.code, self.address = code, address

    def __getitem__(self, index: Index) -> Value:
        return self._pointer(index).load(DType.INT64, align=WORD_BYTES)

    def __setitem__(self, index: Index, value: Index) -> None:
        self._pointer(index).store(self.code.index(value), align=WORD_BYTES)

    def _pointer(self, index: Index) -> Pointer:
        return self.code.pointer(self.address) + index * WORD_BYTES


class Atomic:
    """A word that threads share. Reads acquire, writes release, and the rest are sequentially consistent."""

    def __init__(self, code: Function, address: Value) -> None:
        self._code, self._builder = code, code.builder
        self._raw = code.builder.inttoptr(address.raw, WORD.as_pointer())

    def get(self) -> Value:
        return self._value(self._builder.load_atomic(self._raw, "acquire", WORD_BYTES))

    def set(self, value: Index) -> None:
        self._builder.store_atomic(self._code.index(value).raw, self._raw, "release", WORD_BYTES)

    def exchange(self, value: Index) -> Value:
        return self._value(
            self._builder.atomic_rmw("xchg", self._raw, self._code.index(value).raw, "seq_cst")
        )

    def subtract(self, value: Value) -> None:
        self._builder.atomic_rmw("sub", self._raw, value.raw, "seq_cst")

    def replace(self, old: Value, new: Value) -> Value:
        """Compare and swap. True if the word held `old`."""
        outcome = self._builder.cmpxchg(self._raw, old.raw, new.raw, "seq_cst")
        return Value(self._code, self._builder.extract_value(outcome, 1), DType.BOOL)

    def _value(self, raw: ir.Value) -> Value:
        return Value(self._code, raw, DType.INT64)


class Record:
    """A dataclass laid out as words. Reading or assigning an attribute emits the load or the store."""

    _words: Words
    _fields: dict[str, tuple[int, Any]]

    def __init__(self, words: Words, kind: type) -> None:
        layout = {column.name: (number, column.type) for number, column in enumerate(fields(kind))}
        vars(self).update(_words=words, _fields=layout, address=words.address)

    def __getattr__(self, name: str) -> Value | Table | Atomic:
        number, kind = self._fields[name]
        code = self._words.code
        if kind is Atomic:
            return Atomic(code, self._words.address + number * WORD_BYTES)
        if get_origin(kind) is list:
            return Table(code.words(self._words[number]), *get_args(kind))
        return self._words[number]

    def __setattr__(self, name: str, value: Index) -> None:
        self._words[self._fields[name][0]] = value


class Table:
    """A count, followed by that many records or integers. A `for` over it emits a loop."""

    def __init__(self, words: Words, kind: type) -> None:
        self._code, self._kind = words.code, kind
        self.count, self.address = words[0], words.address + WORD_BYTES

    def __getitem__(self, index: Index) -> Any:
        if self._kind is int:
            return self._code.words(self.address)[index]
        return self._code.record(self._kind, self.address + index * len(fields(self._kind)) * WORD_BYTES)

    def __iter__(self) -> Iterator[Any]:
        return (item for _, item in self.numbered())

    def numbered(self) -> Iterator[tuple[Index, Any]]:
        return ((index, self[index]) for index in self._code.range(0, self.count))
