"""Carries out a plan with the reference in place of kernels, so that the front end is tested by itself."""

import inspect
import itertools

import numpy as np
from numpy.lib.array_utils import byte_bounds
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


def plan_of(function, *args, out=None, room_bytes=None, **kwargs):
    arguments = {name: described(value) for name, value in _arguments(function, args, kwargs).items()}
    return plan(function, arguments, None if out is None else (described(out),), room_bytes=room_bytes)


def visits(planned, homes):
    """Each run of a step, in order, with a view of each of its operands."""
    for slabs, steps in planned.loops:
        for slab, step in itertools.product(slabs, steps):
            yield step, [_view(homes[b.home][b.key], step, n, slab) for n, b in enumerate(step.buffers)]


def _view(array, step, number, slab):
    workload = step.workload
    operand = workload.program.operands[number]
    if array.dtype != operand.dtype.numpy:
        array = array.view(operand.dtype.numpy)
    shape = [extent if operand.moves(axis) else 1 for axis, extent in enumerate(workload.extents)]
    view = as_strided(array, [slab + 1, *shape], [step.slab_strides[number], *workload.strides[number]])[slab]
    (low, high), (lowest, highest) = map(byte_bounds, (view, array))
    assert lowest <= low and high <= highest
    return view


def _middle(allowed):
    with np.errstate(all="ignore"):
        low, high = allowed.low, allowed.high
        return np.where(low == high, low, low + (high - low) / 2) if low.dtype.kind in "fV" else low


def run(function, *args, out=None, room_bytes=None, **kwargs):
    arguments = _arguments(function, args, kwargs)
    planned = plan_of(function, *args, out=out, room_bytes=room_bytes, **kwargs)
    for guard in planned.guards:
        guard.check(arguments[guard.parameter])
    fresh = [as_strided(np.zeros(r.shape, r.dtype.numpy), r.shape, r.strides) for r in planned.results]
    homes = {
        "argument": arguments,
        "result": fresh if out is None else [out],
        "constant": planned.constants,
        "temporary": [np.zeros(size, np.uint8) for size in planned.temporaries],
    }
    for step, views in visits(planned, homes):
        workload, program = step.workload, step.workload.program
        assert workload_from_json(workload_to_json(workload)) == workload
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
