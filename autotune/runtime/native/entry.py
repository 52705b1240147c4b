"""The native entry: one function behind every operator, which matches a prepared call and runs it.

Its `self` is a list of two: a tuple of the prepared calls that were made last, and the Python function to
hand any other call to. That tuple is replaced, never changed, so a reference to it keeps all of a call
alive while the GIL is released.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from autotune.runtime.native import dlpack, python, records
from autotune.runtime.native.function import Function
from autotune.runtime.native.python import NULL
from autotune.runtime.native.records import ALIGNMENT_BYTES, FALLBACK, LAG_BYTES, RECENT, WORD_BYTES
from schedules.dtypes import DType
from schedules.lowering.code import Variable
from schedules.lowering.values import Index, Value
from schedules.target import Isa

_ARRAY, _SIGNATURE = range(2)  # the words of the memo, which spares each attempt asking the same array again
_MISS = 1  # neither null nor an object's address


def emit(module: ir.Module, isa: Isa) -> None:
    """Define `entry`, with the signature of METH_FASTCALL | METH_KEYWORDS. It needs the pool's `launch`."""
    entry = Function(module, isa, "entry", 4)
    _emit_allocate(Function(module, isa, "allocate", 3))
    _emit_recognise(Function(module, isa, "recognise", 2))
    _emit_run_stage(Function(module, isa, "run_stage", 3))
    _Attempt(Function(module, isa, "attempt", 6)).emit()
    _emit_entry(entry)


def _emit_entry(code: Function) -> None:
    state, *call = code.parameters
    memo = code.stack_words(2)
    memo[_ARRAY] = memo[_SIGNATURE] = NULL
    with code.owning(python.checked(code, code.invoke("PySequence_GetItem", state, RECENT))) as recent:
        for number in code.range(0, python.length(code, recent)):
            packed = python.tuple_items(code, recent)[number]
            prepared = python.bytes_data(python.tuple_items(code, packed)[0])
            result = code.invoke("attempt", prepared, memo.address, state, *call)
            with code.when(result.differs(_MISS)), code.owning(memo[_SIGNATURE]):
                code.leave(result)
    code.invoke("Py_DecRef", memo[_SIGNATURE])
    code.leave(code.invoke("PyObject_Vectorcall", code.invoke("PyList_GetItem", state, FALLBACK), *call))


def _emit_allocate(code: Function) -> None:
    """A new array, whose address goes into its slot."""
    address, address_of, slots = code.parameters
    allocation = code.record(records.Allocation, address)

    def new_ndarray(dtype: Value, shape: Any, strides: Index, data: Index) -> Value:
        kind, dtype = code.symbol("ndarray"), python.new_reference(code, dtype)
        flags = 0 if isinstance(data, int) else python.WRITEABLE
        arguments = (kind, dtype, shape.count, shape.address, strides, data, flags, NULL)
        return python.checked(code, code.invoke("PyArray_NewFromDescr", *arguments))

    def deliver(array: Value, data: Value) -> None:
        code.words(slots)[allocation.slot] = data
        code.leave(python.new_reference(code, array))

    with code.when(allocation.slot.equals(records.NOWHERE)):
        code.leave(python.new_reference(code, code.symbol("None")))
    with code.when(~python.is_none(code, allocation.allocator)):
        array = python.call(code, allocation.allocator)
        with code.owning(array):
            deliver(array, python.call_for_integer(code, address_of, array))
    layout = allocation.dtype, allocation.shape, allocation.strides.address
    with code.when(allocation.padded_bytes.count.equals(0)), code.owning(new_ndarray(*layout, NULL)) as array:
        deliver(array, python.array_fields(code, array).data)
    with code.owning(new_ndarray(code.symbol("uint8"), allocation.padded_bytes, NULL, NULL)) as base:
        start = python.array_fields(code, base).data
        wanted = (code.words(slots)[allocation.leader_slot] - LAG_BYTES) & -ALIGNMENT_BYTES
        data = start + ((wanted - start) & (allocation.period_bytes - 1))
        with code.owning(new_ndarray(*layout, data)) as array:
            stolen = python.new_reference(code, base)
            code.leave_if(code.invoke("PyArray_SetBaseObject", array, stolen, returns=DType.INT32) < 0, NULL)
            deliver(array, data)


def _emit_recognise(code: Function) -> None:
    """The address of a foreign array that is surely the one expected, and else null."""
    address, array = code.parameters
    expected, room = code.record(records.ForeignArgument, address), code.stack_words(dlpack.TENSOR_WORDS)
    tensor = code.record(dlpack.Tensor, room.address)
    code.leave_if(expected.layout.count.equals(0), NULL)
    layout = expected.layout[0]

    def give_up_if(condition: Value) -> None:
        with code.when(condition):
            code.invoke("PyErr_Clear")  # if anything is wrong with the array, its signature will show it
            code.leave(NULL)

    give_up_if(code.invoke_at(layout.describe, array, room.address).differs(0))
    give_up_if(tensor.device.differs(layout.device) | tensor.rank_and_dtype.differs(layout.rank_and_dtype))
    for axis, extent in layout.shape.numbered():
        give_up_if(code.words(tensor.shape)[axis].differs(extent))
        give_up_if(code.words(tensor.strides)[axis].differs(layout.strides[axis]))
    for probe in expected.probes:
        with code.owning(code.invoke("PyObject_CallOneArg", probe.function, array)) as answer:
            give_up_if(answer.differs(probe.answer))
    give_up_if(tensor.data.equals(NULL))
    code.leave(tensor.data + tensor.byte_offset)


def _emit_run_stage(code: Function) -> None:
    """It returns null if a launcher raised. Only a stage that has one needs the GIL."""
    address, slots, slab = code.parameters
    stage = code.record(records.Stage, address)
    words = code.stack_words(stage.words.count)
    for number, word in stage.words.numbered():
        words[number] = code.words(slots)[word.slot] + word.constant + word.stride * slab
    for launch in stage.launches:
        code.invoke("launch", launch.address, words.address)
    code.leave_if(python.is_none(code, stage.launcher), address)
    with code.owning(python.checked(code, code.invoke("PyTuple_New", stage.words.count))) as boxed:
        for number in code.range(0, stage.words.count):
            python.tuple_items(code, boxed)[number] = python.integer(code, words[number])
        code.invoke("Py_DecRef", python.call(code, stage.launcher, boxed))
    code.leave(address)


class _Attempt:
    """Run one prepared call, or return _MISS if the arguments are not those that it was prepared for."""

    def __init__(self, code: Function) -> None:
        self.code = code
        address, memo, self.state, arguments, self.positional_count, self.keywords = code.parameters
        self.call = code.record(records.PreparedCall, address)
        self.memo, self.arguments = code.words(memo), code.words(arguments)
        self.slots = code.stack_words(self.call.slot_count)

    def emit(self) -> None:
        code, call, slots = self.code, self.call, self.slots
        slots[records.ZERO_SLOT] = 0
        self.match_keywords()
        self.match_ndarrays()
        self.match_other_arguments()
        self.match_foreign_arrays()
        self.separate_overlaps()
        for check in call.checks:
            code.invoke("Py_DecRef", python.call(code, check.function, self.fetch(check)))

        with code.owning(python.checked(code, code.invoke("PyTuple_New", call.results.count))) as results:
            for number, result in call.results.numbered():
                python.tuple_items(code, results)[number] = self.allocate(result)
            with code.owning(self.take_arena()) as arena:
                self.run_stages()
                self.leave_spare(arena)
            self.hand_back(results)

    def miss_if(self, condition: Value) -> None:
        self.code.leave_if(condition, _MISS)

    def fetch(self, place: Any, kind: Value | None = None) -> Value:
        """The object in a place, which must be of exactly this type."""
        value = Variable(self.arguments[place.position])
        with self.code.when(place.item.differs(records.NOWHERE)):
            value.set(python.tuple_items(self.code, value.get())[place.item])
        return value.get() if kind is None else self.of_type(value.get(), kind)

    def of_type(self, value: Value, kind: Value) -> Value:
        self.miss_if(python.type_of(self.code, value).differs(kind))
        return value

    def match_keywords(self) -> None:
        code, call = self.code, self.call
        self.miss_if(self.positional_count.differs(call.positional_count))
        count = Variable(code.index(0))
        with code.when(self.keywords.differs(NULL)):
            count.set(python.length(code, self.keywords))
        self.miss_if(count.get().differs(call.keywords.count))
        for number, keyword in call.keywords.numbered():
            python.require_equal(code, python.tuple_items(code, self.keywords)[number], keyword.name, _MISS)

    def match_ndarrays(self) -> None:
        code = self.code
        for expected in self.call.tuples:
            value = self.of_type(self.arguments[expected.position], code.symbol("tuple"))
            self.miss_if(python.length(code, value).differs(expected.length))
        for expected in self.call.ndarrays:
            array = python.array_fields(code, self.fetch(expected, code.symbol("ndarray")))
            self.miss_if((array.ndim & 0xFFFFFFFF).differs(expected.shape.count))
            for axis, extent in expected.shape.numbered():
                self.miss_if(code.words(array.shape)[axis].differs(extent))
                self.miss_if(code.words(array.strides)[axis].differs(expected.strides[axis]))
            self.miss_if((array.flags & expected.flags).differs(expected.flags))
            python.require_equal(code, array.dtype, expected.dtype, _MISS)
            self.slots[expected.slot] = array.data

    def match_other_arguments(self) -> None:
        code, call = self.code, self.call
        for expected in call.floats:
            value = self.fetch(expected, code.symbol("float"))
            self.slots[expected.slot] = code.words(python.number_address(value))[0]
        for expected in call.scalars:
            self.slots[expected.slot] = python.number_address(self.fetch(expected, expected.type))
        for expected in call.objects:
            value = self.fetch(expected, python.type_of(code, expected.value))
            python.require_equal(code, value, expected.value, _MISS)

    def match_foreign_arrays(self) -> None:
        code, call = self.code, self.call
        for expected in call.foreign_arrays:
            self.fetch(expected, expected.type)
        is_usual = Variable(~python.is_none(code, call.is_usual))
        with code.when(is_usual.get()), code.owning(python.call(code, call.is_usual)) as answer:
            is_usual.set(answer.equals(code.symbol("True")))
        for expected in call.foreign_arrays:
            array, address = self.fetch(expected), Variable(code.index(NULL))
            with code.when(is_usual.get()):
                address.set(code.invoke("recognise", expected.address, array))
            with code.when(address.get().equals(NULL)):
                self.match_signature(array, expected)
                address.set(python.call_for_integer(code, call.address_of, array))
            self.miss_if((address.get() % records.GPU_ALIGNMENT_BYTES).differs(expected.misalignment_bytes))
            self.slots[expected.slot] = address.get()

    def match_signature(self, array: Value, expected: Any) -> None:
        code = self.code
        with code.when(array.differs(self.memo[_ARRAY])), code.owning(self.memo[_SIGNATURE]):
            self.memo[_ARRAY] = self.memo[_SIGNATURE] = NULL
            self.memo[_SIGNATURE] = python.call(code, expected.signature_of, array)
            self.memo[_ARRAY] = array
        python.require_equal(code, self.memo[_SIGNATURE], expected.signature, _MISS)

    def separate_overlaps(self) -> None:
        """Where an argument has to be copied, start again with the copy in its place."""
        code = self.code
        for overlap in self.call.overlaps:
            distance = self.slots[overlap.slot] - self.slots[overlap.other_slot]
            harmless = distance.equals(0) & overlap.may_coincide.differs(0)
            with code.when((distance > overlap.low) & (distance < overlap.high) & ~harmless, likely=False):
                argument = self.arguments[overlap.position]
                with code.owning(python.integer(code, distance)) as boxed:
                    separated = python.call(code, overlap.separate, argument, boxed)
                with code.owning(separated), code.when(separated.differs(argument)):
                    answer = python.checked(code, self.call_again(overlap.position, separated))
                    code.leave_if(python.is_none(code, overlap.write_back), answer)
                    with code.owning(answer):
                        code.leave(python.call(code, overlap.write_back, argument, separated))

    def call_again(self, position: Value, replacement: Value) -> Value:
        count = self.positional_count + self.call.keywords.count
        arguments = self.code.stack_words(count)
        for number in self.code.range(0, count):
            arguments[number] = self.arguments[number]
        arguments[position] = replacement
        return self.code.invoke("entry", self.state, arguments.address, self.positional_count, self.keywords)

    def allocate(self, allocation: Any) -> Value:
        array = self.code.invoke("allocate", allocation.address, self.call.address_of, self.slots.address)
        return python.checked(self.code, array)

    def take_arena(self) -> Value:
        """The array that holds the arena, or null if the stack does. The GIL guards the spare one."""
        code, call, slots = self.code, self.call, self.slots
        slots[records.ARENA_SLOT] = code.stack_words(call.stack_arena_bytes // WORD_BYTES).address
        arena, spare = Variable(code.index(NULL)), code.words(code.symbol("spare_arena"))
        for allocation in call.heap_arena:
            with code.when(call.shares_arena.differs(0) & spare[0].differs(NULL)):
                fields = python.array_fields(code, spare[0])
                with code.when(code.words(fields.shape)[0] >= allocation.shape[0]):
                    arena.set(spare[0])
                    slots[records.ARENA_SLOT], spare[0] = fields.data, NULL
            with code.when(arena.get().equals(NULL)):
                arena.set(self.allocate(allocation))
        return arena.get()

    def leave_spare(self, arena: Value) -> None:
        """The next call finds it in this core's cache, where malloc's latest block may be in another's."""
        code, spare = self.code, self.code.words(self.code.symbol("spare_arena"))
        with code.when(self.call.shares_arena.differs(0)), code.owning(spare[0]):
            spare[0] = python.new_reference(code, arena)

    def run_stages(self) -> None:
        code = self.code
        thread = Variable(code.index(NULL))
        with code.when(self.call.releases_gil.differs(0)):
            thread.set(code.invoke("PyEval_SaveThread"))
        for loop in self.call.loops:
            for slab in code.range(loop.first_slab, loop.end_slab):
                for stage in loop.stages:
                    python.checked(code, code.invoke("run_stage", stage.address, self.slots.address, slab))
        with code.when(thread.get().differs(NULL)):
            code.invoke("PyEval_RestoreThread", thread.get())

    def hand_back(self, results: Value) -> None:
        code, call = self.code, self.call
        with code.when(call.returned.count.differs(0)):
            code.leave(python.new_reference(code, self.fetch(call.returned[0])))
        items = python.tuple_items(code, results)
        for number, result in call.results.numbered():
            with code.when(result.shape.count.equals(0) & ~python.is_none(code, result.dtype)):
                items[number] = code.invoke("PyArray_Return", items[number])  # a scalar, as NumPy gives
                python.checked(code, items[number])
        with code.when(call.returns_tuple.differs(0)):
            code.leave(python.new_reference(code, results))
        with code.when(call.results.count.equals(0)):
            code.leave(python.new_reference(code, code.symbol("None")))
        code.leave(python.new_reference(code, items[0]))
