"""The reductions of one pass as (start, step, merge). Lanes, threads and parts only ever merge."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

from schedules.expr import FOLLOWERS, Expr, identity
from schedules.lowering.code import Code
from schedules.lowering.elements import maximum, minimum
from schedules.lowering.maths import FUNCTIONS
from schedules.lowering.site import Known, Site
from schedules.lowering.values import Value, where
from schedules.passes import Pass

T = TypeVar("T")

#: The partial result of each reduction.
State = dict[Expr, Value]


def tree(combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Combine in pairs, for short chains of dependence and of rounding."""
    if len(items) == 1:
        return items[0]
    middle = len(items) // 2
    return combine(tree(combine, items[:middle]), tree(combine, items[middle:]))


def _higher(a: Value, b: Value) -> Value:
    """One instruction everywhere. If `a` is NaN the result is `b`."""
    return a.intrinsic("maxnum", b) if a.code.isa.family in ("ptx", "neon") else where(a > b, a, b)


_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    **dict.fromkeys(("sum", *FOLLOWERS), operator.add),
    "max": maximum,
    "min": minimum,
    "peak": _higher,
}


class Reducer:
    """It takes the reductions of one pass, or of several that run side by side on different lines."""

    def __init__(self, code: Code, passes: Sequence[Pass], uniform: Known) -> None:
        self.code, self._uniform = code, uniform
        self.reductions = [r for one in passes for r in one.reductions]
        self._followers = [
            r for one in passes for r in one.reductions if r.op in FOLLOWERS and r.args[1] in one.reductions
        ]

    @property
    def rounds(self) -> bool:
        """Whether error grows with the number of steps."""
        return any(r.dtype.is_float and _COMBINE[r.op] is operator.add for r in self.reductions)

    def start(self, lanes: int) -> State:
        return {r: self.code.constant(identity(r.op, r.dtype), r.dtype, lanes) for r in self.reductions}

    def own(self, state: State) -> State:
        """Its part of a state that other reducers share."""
        return {r: state[r] for r in self.reductions}

    def step(self, state: State | None, block: Sequence[Site], lanes: int) -> State:
        """Take in a block of sites. With no state yet, nothing is spent on adding to zero."""
        new: State = {}
        for r in self.reductions:
            if r not in self._followers:
                new[r] = self._total(r, block, lanes)
                if state is not None or r.op == "peak":
                    new[r] = _COMBINE[r.op](new[r], (state or self.start(lanes))[r])
        if self._followers:
            provisional = [Site(site.frame, site.access, site.known | new) for site in block]
            carried = None if state is None else self._rebased(state, new)
            for r in self._followers:
                total = self._total(r, provisional, lanes)
                new[r] = total if carried is None else carried[r] + total
        return new

    def merge(self, a: State, b: State) -> State:
        new = {r: _COMBINE[r.op](a[r], b[r]) for r in self.reductions if r not in self._followers}
        a, b = self._rebased(a, new), self._rebased(b, new)
        return new | {r: a[r] + b[r] for r in self._followers}

    def _total(self, reduction: Expr, block: Sequence[Site], lanes: int) -> Value:
        combine, terms = _COMBINE[reduction.op], []
        for site in block:
            term = site[reduction.args[0]].spread(site.access.lanes)
            if term.lanes > lanes:
                term = tree(combine, [term.lane(lane) for lane in range(term.lanes)])
            mask = site.access.mask
            terms.append(term if mask is None else where(mask, term, identity(reduction.op, reduction.dtype)))
        return tree(combine, terms)

    def _rebased(self, state: State, peaks: State) -> State:
        """What the followers would hold had the peaks been known from the start."""
        rebased = dict(state)
        ties = {r.args[1]: r for r in self._followers if r.op == "ties"}
        for r in self._followers:
            old, new = state[r.args[1]], peaks[r.args[1]]
            if r.op == "ties":
                rebased[r] = where(old < new, 0, state[r])
                continue
            factor = FUNCTIONS["exp2"]((old - new) * self._uniform[r.args[2]])
            if r.op == "rest":  # the places at the old peak now count like any other
                rebased[r] = where(old < new, (state[r] + state[ties[r.args[1]]]) * factor, state[r])
            else:
                rebased[r] = state[r] * factor
        return rebased
