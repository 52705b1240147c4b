"""From a call to its plan: share out the results among kernels, and order the kernels."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from schedules.dtypes import DType
from schedules.expr import Expr, walk
from schedules.graph import limits, nest, promotion, slabs
from schedules.graph.kernel import Kernel, Storage, View
from schedules.graph.primitives import reduce
from schedules.graph.tensor import Tensor
from schedules.graph.trace import OPTIONS, trace
from schedules.plan import Array, Buffer, Plan, Step

__all__ = ["OPTIONS", "plan"]


def plan(
    function: Callable[..., Any],
    arguments: Mapping[str, object],
    out: tuple[Array, ...] | None = None,
    rules: promotion.Promotion = promotion.NUMPY,
    room_bytes: int | None = None,
) -> Plan:
    """Plan a call.

    `arguments` has what the caller gave, by name. The plan holds for every array like an Array there, for
    every float in a float's place, and for just the given value of anything else. Kernels work in slabs
    where a temporary would take more than `room_bytes`.
    """
    token = promotion.current.set(rules)
    try:
        traced = trace(function, arguments)
    finally:
        promotion.current.reset(token)
    if out is not None:
        _check_out(out, traced.results)
    storage = Storage(out, room_bytes or sys.maxsize)
    planner = _Planner(traced.results, storage)
    steps = slabs.steps(planner.nests, planner.temporaries, storage.room_bytes)
    return Plan(
        steps=tuple(steps),
        results=tuple(planner.results),
        returns_tuple=traced.returns_tuple,
        temporaries=tuple(planner.temporaries),
        constants=tuple(storage.constants),
        guards=traced.guards,
        in_place=_in_place(steps) if len(traced.results) == 1 else frozenset(),
    )


def _check_out(out: Sequence[Array], results: Sequence[Tensor]) -> None:
    if len(out) != len(results):
        raise ValueError(f"out must hold one array for each of the {len(results)} results, got {len(out)}")
    for position, (array, result) in enumerate(zip(out, results, strict=True)):
        name = "out" if len(out) == 1 else f"out[{position}]"
        if array.shape != result.shape:
            raise ValueError(f"{name} must have shape {result.shape}, got {array.shape}")
        if array.dtype is not result.dtype:
            raise TypeError(f"{name} must have dtype {result.dtype}, got {array.dtype}")
        if result.size and any(n > 1 and not s for n, s in zip(array.shape, array.strides, strict=True)):
            raise ValueError(f"{name} must have a place for each element, got strides {array.strides}")


def _in_place(steps: Sequence[Step]) -> frozenset[str]:
    """The arguments of which no element is read once the result's element in the same place is written."""
    if not steps:
        return frozenset()
    last = steps[-1]
    forms = list(zip(last.workload.program.operands, last.workload.strides, strict=True))
    result = forms[-1]
    if not all(map(result[0].moves, range(last.workload.program.rank))):
        return frozenset()
    unsafe = {
        buffer
        for step in steps
        for buffer, stride in zip(step.buffers, step.slab_strides, strict=True)
        if step.slabs == last.slabs and stride != last.slab_strides[-1]
    }
    unsafe |= {buffer for buffer, form in zip(last.buffers, forms, strict=True) if form != result}
    return frozenset([str(b.key) for b in last.buffers if b.home == "argument" and b not in unsafe])


def _rounded_once(result: Expr) -> Expr:
    """Leave a last narrowing to the store, which goes from float64 to 16 bits in one rounding."""
    narrows = result.op == "cast" and result.dtype is DType.FLOAT32 and result.args[0].dtype is DType.FLOAT64
    return result.args[0] if narrows else result


@dataclass(eq=False)
class _Output:
    tensor: Tensor
    position: int | None  # among the results; None for a temporary


class _Planner:
    def __init__(self, results: Sequence[Tensor], storage: Storage) -> None:
        self.storage = storage
        self.nests: list[nest.Nest] = []
        self.temporaries: list[int] = []
        self.results = list(storage.out or [nest.dense(x.dtype, x.shape) for x in results])
        self._pending = [_Output(x, position) for position, x in enumerate(results) if x.size]
        while self._pending:
            self._add_nest(*self._next_group())

    def _ready(self) -> dict[_Output, Kernel]:
        """The outputs that could be made now. What the others wait for joins the list."""
        ready, wanted = {}, {output.tensor for output in self._pending if output.position is None}
        for output in self._pending:
            kernel = Kernel(self.storage.frame_for(output.tensor), [output.tensor], self.storage)
            if not kernel.missing:
                ready[output] = kernel
            for reduction in kernel.missing:
                if reduction not in wanted:
                    wanted.add(reduction)
                    self._pending.append(_Output(reduction, None))
        return ready

    def _next_group(self) -> tuple[list[_Output], Kernel]:
        """Reductions go first, and take along every output that fits their frame."""
        ready = self._ready()
        first = min(ready.values(), key=lambda kernel: kernel.frame.reduced is None)
        frame = first.frame
        group = [
            output
            for output, kernel in ready.items()
            if kernel.frame == frame
            or (kernel.frame.reduced is None and frame.place(output.tensor.shape) is not None)
        ]
        return group, first if len(group) == 1 else Kernel(frame, [o.tensor for o in group], self.storage)

    def _add_nest(self, group: list[_Output], kernel: Kernel) -> None:
        frame, inputs, out = kernel.frame, list(kernel.inputs), self.storage.out
        limits.ARRAYS.check(len(inputs) - len(self.temporaries))
        given = {
            output: View.of(Buffer("result", output.position), out[output.position], axes, frame)
            for output, axes in zip(group, kernel.places, strict=True)
            if out and output.position is not None
        }
        order = nest.axis_order(frame, inputs, list(given.values()))
        arrays = [self._array_for(*each, order) for each in zip(group, kernel.places, strict=True)]
        buffers = self._buffers_for(group)
        outputs = [View.of(*each, frame) for each in zip(buffers, arrays, kernel.places, strict=True)]
        results = tuple([_rounded_once(result) for result in kernel.results])
        scalars = tuple([name if number is None else number for name, _, number in kernel.scalars])
        made = nest.Nest(frame, tuple(order), tuple(inputs), tuple(outputs), results, scalars)

        if len(parts := made.runs(made.line)) > 1:
            # The longest run leaves the fewest partial results, which a temporary must hold.
            self._split(kernel, max(parts[::-1], key=lambda run: math.prod(frame.extents[a] for a in run)))
            return

        self.nests.append(made)
        for output, buffer, array in zip(group, buffers, arrays, strict=True):
            self._pending.remove(output)
            if output.position is None:
                self.storage.stored[output.tensor] = buffer, array
                self.temporaries.append(array.dtype.bytes * math.prod(array.shape))
            else:
                self.results[output.position] = array

    def _array_for(self, output: _Output, axes: tuple[int, ...], order: Sequence[int]) -> Array:
        x = output.tensor
        if output.position is None:
            return nest.dense(x.dtype.compute, x.shape, axes, order)
        out = self.storage.out
        return out[output.position] if out else nest.dense(x.dtype, x.shape, axes, order)

    def _buffers_for(self, group: Sequence[_Output]) -> list[Buffer]:
        free = iter(range(len(self.temporaries), len(self.temporaries) + len(group)))
        return [
            Buffer("temporary", next(free)) if o.position is None else Buffer("result", o.position)
            for o in group
        ]

    def _split(self, kernel: Kernel, first: nest.Run) -> None:
        """Have the reductions that wait for no other go over the `first` axes, and then the rest."""
        for tensor, expr in kernel.reductions.items():
            if any(below.is_reduction for below in walk(expr.args)):
                continue
            whole = self.storage.staged.get(tensor, tensor)
            term = whole.args[0]
            real = [axis for axis, n in enumerate(term.shape) if n != 1]
            partial = reduce(expr.op, tuple(sorted(real[axis] for axis in first)), term)
            self.storage.staged[tensor] = reduce(expr.op, whole.value, partial)
