"""A reduction loop whose rounding error grows with the logarithm of its length.

Steps are taken in runs. A finished run goes on a stack, and merges with those of its own size as the
carries of a binary counter do. That is pairwise summation, and it needs only `merge`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from schedules.arithmetic import ceil_div
from schedules.dtypes import DType
from schedules.lowering.code import Pointer, Variable
from schedules.lowering.reducer import Reducer, State
from schedules.lowering.values import Index, Value, smaller, where
from schedules.phases import RUN_STEPS


class Steps(Protocol):
    @property
    def start(self) -> Index: ...
    @property
    def stop(self) -> Index: ...
    @property
    def step(self) -> int: ...
    @property
    def most(self) -> int:
        """A bound on their number."""


class _Accumulators:
    def __init__(self, states: Sequence[State]) -> None:
        self._variables = [{r: Variable(value) for r, value in state.items()} for state in states]

    def get(self) -> list[State]:
        return [{r: variable.get() for r, variable in track.items()} for track in self._variables]

    def set(self, states: Sequence[State]) -> None:
        for track, state in zip(self._variables, states, strict=True):
            for r, variable in track.items():
                variable.set(state[r])


def accumulate(
    reducer: Reducer, states: list[State], steps: Steps, advance: Callable[[list[State], Index], list[State]]
) -> list[State]:
    """Apply `advance` to the states, one for each track, at every step."""
    code, current = reducer.code, _Accumulators(states)

    def run(start: Index, stop: Index) -> None:
        for position in code.range(start, stop, steps.step):
            current.set(advance(current.get(), position))

    if not reducer.rounds or steps.most <= RUN_STEPS:
        run(steps.start, steps.stop)
        return current.get()

    sizes = [value.lanes * value.dtype.bytes for state in states for value in state.values()]
    cell = max(sizes)
    level_bytes = cell * len(sizes)
    stack = code.stack(level_bytes * (ceil_div(steps.most, RUN_STEPS) - 1).bit_length(), cell)

    def cells(level: Value) -> list[dict[object, Pointer]]:
        base, offsets = stack + level * level_bytes, iter(range(0, level_bytes, cell))
        return [{r: base + next(offsets) for r in state} for state in states]

    start, runs, depth = (Variable(code.index(first)) for first in (steps.start, 0, 0))
    with code.forever() as each_run:
        stop = start.get() + RUN_STEPS * steps.step
        run(start.get(), smaller(stop, steps.stop))
        is_last = stop >= steps.stop
        carries = Variable(where(is_last, -1, runs.get()))
        with code.forever() as each_carry:
            each_carry.leave_if(~(carries.get() & 1).cast(DType.BOOL) | depth.get().equals(0))
            carries.set(carries.get() >> 1)
            depth.set(depth.get() - 1)
            current.set(
                [
                    reducer.merge({r: at[r].load(v.dtype, v.lanes, cell) for r, v in state.items()}, state)
                    for at, state in zip(cells(depth.get()), current.get(), strict=True)
                ]
            )
        each_run.leave_if(is_last)
        for at, state in zip(cells(depth.get()), current.get(), strict=True):
            for r, value in state.items():
                at[r].store(value, cell)
        current.set([reducer.start(next(iter(state.values())).lanes) for state in states])
        depth.set(depth.get() + 1)
        runs.set(runs.get() + 1)
        start.set(stop)
    return current.get()
