"""What a kernel computes: a small immutable graph, with no shapes in it."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from schedules.dtypes import DType

LEAVES = (
    "load",  # the element of input number `value`, widened to its compute type
    "scalar",  # run-time scalar number `value`: 64 bits, read as float64, int64 or uint64
    "constant",  # the number `value`
)

COMPARISONS = ("less", "less_equal", "equal", "not_equal")

#: Each element-wise operation and its number of arguments. They have NumPy's meaning. Arguments have the
#: result's type, except those of `cast` and the comparisons, and the condition of `where`.
ELEMENTWISE = {
    **dict.fromkeys(("cast", "negative", "abs", "logical_not", "sqrt", "rsqrt"), 1),
    **dict.fromkeys(("exp", "exp2", "log", "log1p", "tanh", "erf"), 1),
    **dict.fromkeys(("sigmoid", "silu", "gelu", "gelu_tanh"), 1),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"), 2),
    **dict.fromkeys(COMPARISONS, 2),
    "where": 3,
    "fma": 3,  # a * b + c, rounded once or twice; it never stands for a user's own operators
}

#: Each reduction and its number of arguments. It folds its first argument along the reduced axis. The
#: others tell an online schedule how to mend a partial result when the peak moves.
REDUCTIONS = {
    "sum": 1,
    "max": 1,
    "min": 1,
    "peak": 1,  # a maximum that is never below the lowest finite number, and may skip NaN
    "mass": 3,  # (term, peak, rate): a sum of terms 2 ** ((x - peak) * rate)
    "ties": 2,  # (term, peak): a count of the places at the peak
    "rest": 3,  # a mass that leaves those places out
}

#: The sums that are taken relative to a peak.
FOLLOWERS = ("mass", "ties", "rest")


def identity(op: str, dtype: DType) -> float:
    """What a reduction gives over nothing."""
    if op == "peak":
        return float(np.finfo(dtype.compute.numpy).min)
    if op not in ("max", "min"):
        return 0
    if dtype.is_float:
        return -math.inf if op == "max" else math.inf
    if dtype is DType.BOOL:
        return op == "min"
    return np.iinfo(dtype.numpy).min if op == "max" else np.iinfo(dtype.numpy).max


@dataclass(frozen=True, eq=False)
class Expr:
    """A node. Make it with `node`, so that equal expressions are one object."""

    op: str
    dtype: DType  # always a compute type
    args: tuple[Expr, ...]
    value: float | None

    @property
    def is_reduction(self) -> bool:
        return self.op in REDUCTIONS

    @property
    def is_under_peak(self) -> bool:
        """Whether it is one of softmax's exponentials, which are 1 at most in a line without NaN."""
        match self:
            case Expr("exp2", _, (Expr("multiply", _, (Expr("subtract", _, (_, Expr("peak"))), _)),)):
                return True
        return False

    @property
    def index(self) -> int:
        """Which input or scalar a leaf reads."""
        assert isinstance(self.value, int)
        return self.value


_nodes: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()
_nodes_lock = threading.Lock()


def node(op: str, dtype: DType, *args: Expr, value: float | None = None) -> Expr:
    key = (op, dtype, args, repr(value))  # repr tells -0.0 from 0.0, and finds NaN equal to itself
    with _nodes_lock:
        return _nodes.setdefault(key, Expr(op, dtype, args, value))


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """Every node under `roots`, once, arguments first. A node where `stop` holds counts as a leaf."""
    order: dict[Expr, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        expr, expanded = pending.pop()
        if expr in order:
            continue
        if expanded or stop(expr):
            order[expr] = None
        else:
            pending += [(expr, True), *((arg, False) for arg in reversed(expr.args))]
    return list(order)


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    new = dict(replacements)
    for expr in walk(roots, stop=replacements.__contains__):
        if expr not in new:
            new[expr] = node(expr.op, expr.dtype, *[new[arg] for arg in expr.args], value=expr.value)
    return tuple([new[root] for root in roots])
