"""Turn a planned call and its schedules into the records that the native entry runs."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autotune.arguments import Call, Leaf
from autotune.runtime import cpu, memory
from autotune.runtime.devices import NUMPY, Arrays, Framework
from autotune.runtime.native import dlpack, records
from autotune.runtime.native.python import WRITEABLE
from autotune.runtime.native.records import ARENA_SLOT, NOWHERE, ZERO_SLOT, Word
from schedules.plan import Array, Buffer, Step
from schedules.schedule import Schedule

#: Less work than this is over in microseconds, where winning the GIL back can take milliseconds.
_GIL_ELEMENTS = 1 << 14


def prepare(
    call: Call,
    leaves: Sequence[Leaf],
    arrays: Arrays,
    schedules: Sequence[Schedule[Any]],
    returned: Sequence[int | None],
) -> records.PreparedCall:
    """A leaf whose position is NOWHERE is bound: it is not among the arguments, and never changes.

    `returned` says which of the plan's results each item of the answer is.
    """
    preparer = _Preparer(call, leaves, arrays)
    preparer.expect_arguments()
    preparer.place_results(returned)
    preparer.place_constants()
    preparer.add_guards()
    preparer.add_overlaps()
    preparer.add_stages(schedules)
    return preparer.prepared


class _Preparer:
    def __init__(self, call: Call, leaves: Sequence[Leaf], arrays: Arrays) -> None:
        self.plan, self.arrays = call.plan, arrays
        self.leaves = {leaf.name: leaf for leaf in leaves}
        self.outs = [leaf for leaf in leaves if leaf.parameter == "out" and leaf.is_array]
        self.owned: list[object] = [self.plan]
        self.prepared = records.PreparedCall(address_of=arrays.address, owned=self.owned)
        self.words: dict[Buffer, Word] = {}  # where each array's address and each float's bits are found

    def expect_arguments(self) -> None:
        prepared = self.prepared
        given = [leaf for leaf in self.leaves.values() if leaf.position != NOWHERE]
        lengths = Counter(leaf.position for leaf in given if leaf.item != NOWHERE)
        prepared.is_usual = self.arrays.mode_test() if isinstance(self.arrays, Framework) else None
        prepared.tuples = [records.TupleArgument(*each) for each in lengths.items()]
        for leaf in self.leaves.values():
            key = Buffer("argument", leaf.name)
            if leaf.position == NOWHERE:
                if leaf.is_array:
                    self.owned.append(leaf.value)
                    self.words[key] = Word(ZERO_SLOT, self.arrays.address(leaf.value))
                elif leaf.is_run_time_float:
                    self.words[key] = Word(ZERO_SLOT, records.bits(leaf.value))
            elif leaf.is_array:
                self.words[key] = Word(self.expect_array(leaf), 0)
            elif leaf.is_run_time_float:
                prepared.floats.append(records.FloatArgument(leaf.position, leaf.item, prepared.new_slot()))
                self.words[key] = Word(prepared.floats[-1].slot, 0)
            else:
                prepared.objects.append(records.ObjectArgument(leaf.position, leaf.item, leaf.value))

    def expect_array(self, leaf: Leaf) -> int:
        arrays, array, slot = self.arrays, leaf.value, self.prepared.new_slot()
        place = leaf.position, leaf.item, slot
        if isinstance(array, np.generic):
            self.prepared.scalars.append(records.ScalarArgument(*place, type(array)))
        elif arrays is NUMPY:
            flags = WRITEABLE if leaf.parameter == "out" else 0
            layout = list(array.shape), list(array.strides)
            self.prepared.ndarrays.append(records.NumpyArgument(*place, array.dtype, flags, *layout))
        else:
            misalignment = arrays.address(array) % records.GPU_ALIGNMENT_BYTES
            expected: tuple[object, object, int] = type(array), arrays.signature(array), misalignment
            argument = records.ForeignArgument(*place, *expected, arrays.signature, [], [])
            if isinstance(arrays, Framework) and (known := dlpack.layout_of(array)):
                argument.layout, argument.probes = [known], [records.Probe(*each) for each in arrays.probes()]
            self.prepared.foreign_arrays.append(argument)
        return slot

    def place_results(self, returned: Sequence[int | None]) -> None:
        prepared = self.prepared
        prepared.returns_tuple = self.plan.returns_tuple
        for number, leaf in enumerate(self.outs):
            self.words[Buffer("result", number)] = self.word_of(leaf)
        if self.outs:
            first = self.outs[0]
            prepared.returned = [
                records.Place(first.position, NOWHERE if prepared.returns_tuple else first.item)
            ]
            return
        largest = max(prepared.ndarrays, key=lambda argument: math.prod(argument.shape), default=None)
        leader = largest.slot if largest else ZERO_SLOT
        for result in returned:
            if result is None:
                prepared.results.append(records.Allocation(NOWHERE))
            else:
                slot = prepared.new_slot()
                prepared.results.append(
                    memory.allocation(slot, self.plan.results[result], self.arrays, leader)
                )
                self.words[Buffer("result", result)] = Word(slot, 0)

    def place_constants(self) -> None:
        """On a GPU, all the bytes that a constant lies among are uploaded, so that its strides still hold."""
        for number, constant in enumerate(self.plan.constants):
            address = NUMPY.address(constant)
            if self.arrays.device != "cpu":
                span = memory.span(NUMPY.describe(constant))
                raw = memory.view_at(address + span.start, memory.byte_array(len(span))).view("uint8")
                self.owned.append(uploaded := self.arrays.convert(raw))
                address = self.arrays.address(uploaded) - span.start
            self.words[Buffer("constant", number)] = Word(ZERO_SLOT, address)

    def add_guards(self) -> None:
        for guard in self.plan.guards:
            leaf = self.leaves[guard.parameter]
            check = guard.check
            if leaf.is_array and isinstance(self.arrays, Framework):
                check = partial(self.arrays.apply_guard, check)
            if leaf.position == NOWHERE:
                check(leaf.value)
            else:
                self.prepared.checks.append(records.Check(leaf.position, leaf.item, check))
        if isinstance(self.arrays, Framework):
            mark = self.arrays.mark_written
            self.prepared.checks += [records.Check(out.position, out.item, mark) for out in self.outs]

    def add_overlaps(self) -> None:
        read = {buffer for step in self.plan.steps for buffer in step.buffers}
        inputs = [leaf for leaf in self.leaves.values() if Buffer("argument", leaf.name) in read]
        for number, (out, result) in enumerate(zip(self.outs, self.plan.results, strict=False)):
            if memory.overlaps_itself(result):
                raise ValueError(
                    f"{out.name} must have a place for each element, got strides {result.strides}"
                )
            for leaf in inputs:
                if leaf.position != NOWHERE:
                    coincides = leaf.name in self.plan.in_place
                    self.add_overlap(leaf, self.word_of(out), result, _copier(leaf, self.arrays), coincides)
            for other, array in zip(self.outs[:number], self.plan.results, strict=False):
                self.add_overlap(out, self.word_of(other), array, _refusal(out, other.name))
            for position, constant in enumerate(self.plan.constants):
                # Its address is fixed, so it is `out` that makes way.
                word, array = self.words[Buffer("constant", position)], NUMPY.describe(constant)
                write_back = _writer(out, self.plan.returns_tuple)
                self.add_overlap(out, word, array, _copier(out, self.arrays), write_back=write_back)

    def add_overlap(
        self,
        leaf: Leaf,
        word: Word,
        other: Array,
        remedy: Callable[[Any], Any],
        may_coincide: bool = False,
        write_back: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        """Apply `remedy` to a leaf's argument whenever the leaf shares bytes with the array at `word`."""
        array = self.arrays.describe(leaf.value)
        ours, theirs, shift = memory.span(array), memory.span(other), word.constant
        if not ours or not theirs:
            return

        def separate(argument: Any, distance: int) -> Any:
            return remedy(argument) if memory.share_bytes(array, other, distance - shift) else argument

        bounds = shift + theirs.start - ours.stop, shift + theirs.stop - ours.start
        slots = self.word_of(leaf).slot, word.slot
        overlap = records.Overlap(leaf.position, *slots, *bounds, may_coincide, separate, write_back)
        self.prepared.overlaps.append(overlap)

    def add_stages(self, schedules: Sequence[Schedule[Any]]) -> None:
        """The arena holds the temporaries, and then scratch space that the stages take turns with."""
        *offsets, scratch = itertools.accumulate(map(memory.aligned, self.plan.temporaries), initial=0)
        for number, offset in enumerate(offsets):
            self.words[Buffer("temporary", number)] = Word(ARENA_SLOT, offset)
        scratch_bytes = max((schedule.scratch_bytes for schedule in schedules), default=0)
        memory.reserve_arena(self.prepared, scratch + scratch_bytes, self.arrays)

        unused = iter(schedules)
        for slabs, steps in self.plan.loops:
            stages = [self.stage(step, next(unused), Word(ARENA_SLOT, scratch)) for step in steps]
            self.prepared.loops.append(records.Loop(slabs.start, slabs.stop, stages))
        elements = sum(step.workload.elements for step in self.plan.steps)
        self.prepared.releases_gil = not self.arrays.launcher and elements >= _GIL_ELEMENTS

    def stage(self, step: Step, schedule: Schedule[Any], scratch: Word) -> records.Stage:
        words = [
            Word(self.words[buffer].slot, self.words[buffer].constant, stride)
            for buffer, stride in zip(step.buffers, step.slab_strides, strict=True)
        ]
        words += [
            self.words[Buffer("argument", s)] if isinstance(s, str) else Word(ZERO_SLOT, records.bits(s))
            for s in step.scalars
        ]
        words += [scratch, *(Word(ZERO_SLOT, parameter) for parameter in schedule.parameters)]
        if self.arrays.launcher:
            return records.Stage(words, self.arrays.launcher(schedule), [])
        code, launches = cpu.load(schedule)
        self.owned.append(code)
        return records.Stage(words, None, launches)

    def word_of(self, leaf: Leaf) -> Word:
        return self.words[Buffer("argument", leaf.name)]


def _copier(leaf: Leaf, arrays: Arrays) -> Callable[[Any], Any]:
    item = leaf.item  # the leaf itself would keep the first call's array alive
    if item == NOWHERE:
        return arrays.copy
    return lambda items: (*items[:item], arrays.copy(items[item]), *items[item + 1 :])


def _writer(out: Leaf, returns_tuple: bool) -> Callable[[Any, Any], Any]:
    item = out.item

    def write_back(argument: Any, copy: Any) -> Any:
        array, written = (argument, copy) if item == NOWHERE else (argument[item], copy[item])
        array[...] = written
        return argument if returns_tuple else array

    return write_back


def _refusal(out: Leaf, other: str) -> Callable[[Any], Any]:
    message = f"{out.name} must have memory of its own, but it overlaps {other}"

    def refuse(_: object) -> None:
        raise ValueError(message)

    return refuse
