"""Cut a program into passes along one axis: a pass for each depth of reduction, then one that writes."""

from __future__ import annotations

from functools import lru_cache
from itertools import count
from typing import Literal, NamedTuple

from schedules.dtypes import DType
from schedules.expr import FOLLOWERS, Expr, walk
from schedules.workload import Program

#: Roughly how many instructions an operation takes, where that is not one.
COSTS = {
    **dict.fromkeys(("scalar", "constant"), 0),
    **dict.fromkeys(("divide", "sqrt"), 6),
    **dict.fromkeys(("exp2", "rsqrt"), 8),
    "exp": 10,
    **dict.fromkeys(("sigmoid", "silu", "gelu", "gelu_tanh"), 18),
    **dict.fromkeys(("log", "log1p", "tanh", "erf"), 22),
    "power": 70,
}

#: Which of a pass's values later passes read back from a buffer, where they could compute them again.
Keep = Literal["none", "costly", "all"]


class Pass(NamedTuple):
    """One walk along a line, that is, along the axis with every other index fixed."""

    reductions: tuple[Expr, ...]  # none in the pass that writes
    shared: tuple[Expr, ...]  # what it needs that is the same all along the line
    body: tuple[Expr, ...]  # what it computes for each element
    recalled: tuple[tuple[Expr, int], ...] = ()  # what it reads from the buffer, and from which slot
    kept: tuple[tuple[Expr, int], ...] = ()  # what it leaves there

    @property
    def cost(self) -> int:
        return len(self.reductions) + len(self.recalled) + sum(COSTS.get(expr.op, 1) for expr in self.body)


@lru_cache(maxsize=1024)
def moving(program: Program, axis: int) -> frozenset[Expr]:
    """The nodes whose value can change along an axis."""
    along_reduced = program.reduced_axis is not None and (axis - program.reduced_axis) % program.rank == 0
    found: set[Expr] = set()
    for expr in program.nodes:
        if expr.is_reduction:
            moves = not along_reduced
        elif expr.op == "load":
            moves = program.inputs[expr.index].moves(axis)
        else:
            moves = not found.isdisjoint(expr.args)
        if moves:
            found.add(expr)
    return frozenset(found)


@lru_cache(maxsize=1024)
def uniform(program: Program) -> tuple[Expr, ...]:
    """The nodes that have one value over the whole nest."""
    varying = frozenset[Expr]().union(*(moving(program, axis) for axis in range(program.rank)))
    return tuple(expr for expr in program.nodes if expr not in varying)


def is_long_function(expr: Expr) -> bool:
    return COSTS.get(expr.op, 1) >= COSTS["exp2"]


def follows_peak(program: Program, expr: Expr) -> bool:
    """Whether a reduction can run in its peak's pass, mended as the peak rises: online softmax."""
    return expr.op in FOLLOWERS and expr.args[1].op == "peak" and {*expr.args[2:]} <= {*uniform(program)}


def widest_bytes(program: Program) -> int:
    """The size of the widest value that differs from element to element."""
    constant = set(uniform(program))
    computed = [expr.dtype.bytes for expr in program.nodes if expr not in constant]
    return max(computed + [output.dtype.bytes for output in program.outputs])


@lru_cache(maxsize=1024)
def passes(
    program: Program, axis: int, online: bool = False, keep: Keep = "none", overlap: bool = False
) -> tuple[Pass, ...]:
    """With `overlap` the passes will run at once, on different lines, so that none may reuse a slot."""
    along = moving(program, axis)
    on_hand: set[Expr] = set()
    found: list[Pass] = []
    recalls: list[list[Expr]] = []
    offers: list[list[Expr]] = []
    for reductions, roots in _goals(program, axis, online):
        # In an online pass, what depends on the peak so far holds for one block of elements only.
        provisional = set(reductions)
        for expr in program.nodes:
            if not expr.is_reduction and not provisional.isdisjoint(expr.args):
                provisional.add(expr)
        fresh = (along | provisional) - on_hand - set(reductions)
        reached = walk(roots, stop=lambda expr, fresh=fresh: expr not in fresh)  # type: ignore[misc]
        body = tuple(expr for expr in reached if expr in fresh)
        shared = tuple(expr for expr in reached if expr not in along and expr not in provisional)
        found.append(Pass(reductions, shared, body))
        recalls.append([expr for expr in reached if expr in on_hand])
        offers.append([expr for expr in body if expr not in provisional and _worth_keeping(expr, keep)])
        on_hand.update(offers[-1])
    return _with_slots(found, offers, recalls, overlap)


def slot_count(sequence: tuple[Pass, ...]) -> int:
    return max((slot + 1 for one in sequence for _, slot in one.kept), default=0)


def _goals(program: Program, axis: int, online: bool) -> list[tuple[tuple[Expr, ...], list[Expr]]]:
    """Each pass's reductions, and the values that it needs of every element."""
    depth: dict[Expr, int] = {}
    for expr in program.nodes:
        if online and follows_peak(program, expr):
            depth[expr] = depth[expr.args[1]]
        else:
            depth[expr] = max((depth[arg] for arg in expr.args), default=0) + expr.is_reduction
    goals = []
    for level in range(1, max(depth.values()) + 1):
        reductions = tuple(expr for expr in program.nodes if expr.is_reduction and depth[expr] == level)
        goals.append((reductions, [reduction.args[0] for reduction in reductions]))
    written = [
        result for result, out in zip(program.results, program.outputs, strict=True) if out.moves(axis)
    ]
    return [*goals, ((), written)] if written else goals


def _worth_keeping(expr: Expr, keep: Keep) -> bool:
    if keep == "costly":
        return COSTS.get(expr.op, 1) > 1
    return keep == "all" and expr.dtype is not DType.BOOL


def _with_slots(
    sequence: list[Pass], offers: list[list[Expr]], recalls: list[list[Expr]], overlap: bool
) -> tuple[Pass, ...]:
    """Give each kept value a slot. A pass reads before it writes, so it may reuse one that it reads last."""
    slots: dict[Expr, int] = {}
    for number, one in enumerate(sequence):
        recalled = tuple((expr, slots[expr]) for expr in recalls[number])
        needed = {expr for later in recalls[number + 1 :] for expr in later}
        slots = {expr: slot for expr, slot in slots.items() if overlap or expr in needed}
        new = [expr for expr in offers[number] if expr in needed]
        for expr in new:
            slots[expr] = next(slot for slot in count() if slot not in slots.values())
        sequence[number] = one._replace(recalled=recalled, kept=tuple((expr, slots[expr]) for expr in new))
    return tuple(sequence)
