"""Carry a kernel's reductions on from one slab of its lines to the next."""

from __future__ import annotations

import math

from schedules.dtypes import DType
from schedules.expr import Expr, identity, node, substitute, walk
from schedules.graph.kernel import Frame, View
from schedules.graph.nest import Nest, dense
from schedules.graph.reductions import without
from schedules.plan import Buffer

_MERGES = {"sum": "add", "max": "maximum", "peak": "maximum", "min": "minimum"}


def is_possible(nest: Nest, axis: int) -> bool:
    """Whether one pass along the reduced `axis` is enough: no element needs a finished reduction."""
    each_element = [result for view, result in _outputs(nest) if view.strides[axis]]
    each_element += [arg for expr in walk(nest.results) if expr.is_reduction for arg in expr.args]
    return not any(expr.is_reduction for expr in walk(each_element))


def through_slabs(nest: Nest, axis: int, temporaries: list[int]) -> tuple[Nest, Nest, Nest]:
    """Kernels to start the running totals, to take a slab into them, and to finish with the last slab.

    The totals are new temporaries, whose sizes are added to the list.
    """
    frame = nest.frame
    shape = without(frame.extents, frame.reduced or ())
    carried: dict[View, Expr] = {}  # with what each starts as

    def carry(dtype: DType, first: float) -> Expr:
        buffer, array = Buffer("temporary", len(temporaries)), dense(dtype, shape, frame.kept, nest.order)
        temporaries.append(dtype.bytes * math.prod(shape))
        carried[View.of(buffer, array, frame.kept, frame)] = node("constant", dtype, value=first)
        return node("load", dtype, value=len(nest.inputs) + len(carried) - 1)

    totals: dict[Expr, Expr] = {}
    updates: list[Expr] = []
    for reduction in [expr for expr in walk(nest.results) if expr.is_reduction]:
        op, dtype = reduction.op, reduction.dtype
        so_far = carry(dtype, float(identity(op, dtype)) if dtype.is_float else identity(op, dtype))
        if op == "sum" and dtype.is_float:
            update = _compensated_sum(so_far, carry(dtype, 0.0), reduction)
        else:
            update = [node(_MERGES[op], dtype, so_far, reduction)]
        totals[reduction] = update[0]
        updates += update

    kept = tuple([each for each in nest.order if each in frame.kept])
    start = Nest(Frame(frame.extents), kept, (), tuple(carried), tuple(carried.values()))
    final = nest._replace(inputs=(*nest.inputs, *carried), results=substitute(nest.results, totals))
    written = {view: result for view, result in _outputs(nest) if view.strides[axis]}
    middle = final._replace(outputs=(*written, *carried), results=(*written.values(), *updates))
    return start, middle, final


def _outputs(nest: Nest) -> list[tuple[View, Expr]]:
    return list(zip(nest.outputs, nest.results, strict=True))


def _compensated_sum(total: Expr, lost: Expr, term: Expr) -> list[Expr]:
    """The next total, and what its rounding lost. This is Kahan's sum, whose error does not grow."""
    dtype = total.dtype
    term = node("add", dtype, term, lost)
    new = node("add", dtype, total, term)
    lost = node("subtract", dtype, term, node("subtract", dtype, new, total))
    is_finite = node("less", DType.BOOL, node("abs", dtype, lost), node("constant", dtype, value=math.inf))
    return [new, node("where", dtype, is_finite, lost, node("constant", dtype, value=0.0))]
