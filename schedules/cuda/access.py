"""How a CUDA thread reaches memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from schedules.dtypes import DType
from schedules.lowering.code import Variable
from schedules.lowering.frame import Place, Run
from schedules.lowering.values import Value
from schedules.workload import COLUMNS


@dataclass(frozen=True)
class Chunk:
    """Neighbouring elements of one row, all of which exist."""

    place: Place
    lanes: int
    alignments: tuple[int, ...]
    writable: Value | bool = True
    mask: None = None

    def run(self, number: int) -> Run:
        return Run.at(self.place, number, COLUMNS, 0, self.lanes)

    def load(self, number: int) -> Value:
        return self.run(number).load(align=self.alignments[number])

    def store(self, number: int, value: Value) -> None:
        run, align = self.run(number), self.alignments[number]
        if align < run.dtype.bytes:
            # LLVM stores the low bytes straight from the float's register, and ptxas then converts the
            # number where it should cut the bits. A zero that neither can foresee makes it an integer's.
            bits = value.view(DType(f"uint{run.dtype.bits}"))
            value = bits | (run.pointer.address < 0).cast(bits.dtype)
        with value.code.when(self.writable):
            run.store(value, align=align)


class Fetched:
    """A chunk that may lie past the end. Its inputs are loaded at once, so that many are in flight."""

    def __init__(
        self,
        chunk: Chunk,
        present: Value | bool,
        inputs: Iterable[int],
        load: Callable[[int], Value] | None = None,
    ) -> None:
        self.lanes, self.mask = chunk.lanes, present if isinstance(present, Value) else None
        self._chunk, self._present = chunk, present
        with chunk.place.frame.code.when(present):
            loaded = {number: Variable((load or chunk.load)(number)) for number in inputs}
        self._inputs = {number: variable.get() for number, variable in loaded.items()}  # undefined if absent

    def load(self, number: int) -> Value:
        return self._inputs[number]

    def store(self, number: int, value: Value) -> None:
        with value.code.when(self._present):
            self._chunk.store(number, value)
