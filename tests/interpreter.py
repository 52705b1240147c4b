"""Carries out a plan with the reference in place of kernels, so that the front end is tested by itself."""

import inspect

import numpy as np
from numpy.lib.stride_tricks import as_strided

from schedules.dtypes import DType
from schedules.graph.planner import plan
from schedules.plan import Array
from schedules.records import workload_from_json, workload_to_json
from schedules.reference import bounds


def described(value):
    is_array = isinstance(value, np.ndarray)
    return Array(DType(value.dtype.name), value.shape, value.strides) if is_array else value


def _arguments(function, args, kwargs):
    arguments = {}
    for name, value in inspect.signature(function).bind(*args, **kwargs).arguments.items():
        if isinstance(value, tuple) and any(isinstance(item, np.ndarray) for item in value):
            arguments |= {f"{name}[{position}]": item for position, item in enumerate(value)}
        else:
            arguments[name] = value
    return arguments


def plan_of(function, *args, out=None, **kwargs):
    arguments = {name: described(value) for name, value in _arguments(function, args, kwargs).items()}
    return plan(function, arguments, None if out is None else (described(out),))


def _view(array, operand, extents, strides):
    if array.dtype != operand.dtype.numpy:
        array = array.view(operand.dtype.numpy)
    return as_strided(array, [n if operand.moves(axis) else 1 for axis, n in enumerate(extents)], strides)


def _middle(allowed):
    with np.errstate(all="ignore"):
        low, high = allowed.low, allowed.high
        return np.where(low == high, low, low + (high - low) / 2) if low.dtype.kind in "fV" else low


def run(function, *args, out=None, **kwargs):
    arguments, planned = _arguments(function, args, kwargs), plan_of(function, *args, out=out, **kwargs)
    for guard in planned.guards:
        guard.check(arguments[guard.parameter])
    fresh = [as_strided(np.zeros(r.shape, r.dtype.numpy), r.shape, r.strides) for r in planned.results]
    homes = {
        "argument": arguments,
        "result": fresh if out is None else [out],
        "constant": planned.constants,
        "temporary": [np.zeros(size, np.uint8) for size in planned.temporaries],
    }
    for step in planned.steps:
        workload, program = step.workload, step.workload.program
        assert workload_from_json(workload_to_json(workload)) == workload
        views = [
            _view(homes[buffer.home][buffer.key], operand, workload.extents, strides)
            for buffer, operand, strides in zip(step.buffers, program.operands, workload.strides, strict=True)
        ]
        scalars = [arguments[each] if isinstance(each, str) else each for each in step.scalars]
        count = len(program.inputs)
        results = [_middle(each) for each in bounds(program, views[:count], scalars, workload.extents)]
        for view, result in zip(views[count:], results, strict=True):
            view[...] = result
    return tuple(homes["result"]) if planned.returns_tuple else homes["result"][0]


def scrambled(values, random):
    """The same values, with their axes permuted, stepped, padded or reversed in memory."""
    order = random.permutation(values.ndim) if random.random() < 0.5 else np.arange(values.ndim)
    steps = random.choice([1, 1, 1, 2, -1], values.ndim)
    extents = [values.shape[axis] for axis in order]
    room = np.zeros(
        [n * abs(s) + random.integers(2) for n, s in zip(extents, steps, strict=True)], values.dtype
    )
    array = room[(*(slice(None, None, step) for step in steps), ...)][(*map(slice, extents), ...)]
    array = array.transpose(np.argsort(order))
    array[...] = values
    return array
