"""Software pipelining over rows: one loop runs every pass, each a bundle behind the pass before it.

By itself a softmax loads with idle multipliers, computes with idle memory, and then stores. Overlapped, it
keeps both busy. While the pipeline fills and drains, the passes with no rows of their own repeat a
neighbour's, and only their writes are held back.
"""

from __future__ import annotations

from collections.abc import Sequence

from schedules.cpu.rows import Rows
from schedules.cpu.task import Task
from schedules.lowering.code import Variable
from schedules.lowering.reducer import Reducer, State
from schedules.lowering.site import Site, write
from schedules.lowering.sweep import Sweep, Walker, fold
from schedules.lowering.values import Index, Value, smaller, where


def run(sweep: Sweep, task: Task) -> None:
    """Sweep the task's whole bundles."""
    code, height, (first, last) = task.frame.code, task.knobs.tracks, task.lines
    stop, lag = code.index(last - (last - first) % height), (len(sweep.passes) - 1) * height
    reducer = Reducer(code, sweep.passes, sweep.uniform)
    #: For each pass, what the passes before it found in its rows.
    found = [
        {
            r: Variable(code.constant(1, r.dtype, height))
            for one in sweep.passes[:number]
            for r in one.reductions
        }
        for number in range(len(sweep.passes))
    ]
    for lead in code.range(first, where(stop > first, stop + lag, first), height):
        rows = (code.index(lead) - number * height for number in range(len(sweep.passes)))
        bundles = [Rows(task, smaller(where(row < first, first, row), stop - height), height) for row in rows]
        lines = [
            Site(task.frame, bundle.lines[0][0], {**sweep.uniform, **{r: v.get() for r, v in known.items()}})
            for bundle, known in zip(bundles, found, strict=True)
        ]
        is_full = code.index(lead) - lag >= first
        (totals,) = bundles[0].combine(reducer, _walk(sweep, reducer, bundles, lines, is_full))
        for one, line in zip(sweep.passes, lines, strict=True):
            line.known |= {r: totals[r] for r in one.reductions}
        for line, known in zip(lines, found[1:], strict=False):
            for r, variable in known.items():
                variable.set(line[r])
        with code.when(is_full):
            write(lines[-1:], sweep.outputs(moving=False))


def _walk(
    sweep: Sweep, reducer: Reducer, bundles: Sequence[Rows], lines: Sequence[Site], is_full: Value
) -> list[State]:
    stages = [
        (one, Walker(sweep, one, bundle, [line], {}))
        for one, bundle, line in zip(sweep.passes, bundles, lines, strict=True)
    ]

    def advance(states: Sequence[State | None], segment: int, position: Index) -> list[State]:
        new: list[State] = [{} for _ in states]
        for one, walker in reversed(stages):  # so that a kept value is read before the next takes its place
            if one.reductions:
                new = [a | b for a, b in zip(new, walker.step(states, segment, position), strict=True)]
            else:
                with reducer.code.when(is_full, likely=True):
                    walker.write(segment, position)
        return new

    return fold(reducer, bundles[0], stages[0][1].tracks, advance)
