"""Random calls, and a check of each of their kernels under a random config. Any device can run them.

A runner takes (schedule, arrays, scalars), with NumPy arrays for the inputs and then the outputs, and runs
the schedule. Each array is a view of its own `base`, a run of bytes with a margin at both ends.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from schedules import reference, templates
from schedules.arithmetic import ceil_div
from schedules.dtypes import DType
from schedules.graph import functions as f
from schedules.graph.planner import plan
from schedules.plan import Array, Buffer
from tests.interpreter import visits

POISON = 0xFF  # NaN in every float type
MARGIN_BYTES = 256

FLOATS = [DType.FLOAT32, DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64]
EVERY_TYPE = [*FLOATS, *DType]


@dataclass(frozen=True)
class Case:
    function: Callable
    arguments: dict
    out: tuple | None = None

    def plan(self, room_bytes=None):
        arguments = {name: _described(value) for name, value in self.arguments.items()}
        return plan(
            self.function, arguments, self.out and tuple(map(_described, self.out)), room_bytes=room_bytes
        )


def _described(value):
    if not isinstance(value, np.ndarray):
        return value
    return Array(DType(value.dtype.name), value.shape, value.strides)


def placed(values, strides, offset_bytes=0):
    """A copy with these strides, whose first element lies `offset_bytes` past a multiple of 64."""
    reaches = [stride * max(extent - 1, 0) for extent, stride in zip(values.shape, strides, strict=True)]
    memory = np.full(sum(map(abs, reaches)) + 2 * MARGIN_BYTES + 128, POISON, np.uint8)
    first = MARGIN_BYTES - sum(reach for reach in reaches if reach < 0)
    first += (offset_bytes - memory.ctypes.data - first) % 64
    array = np.ndarray(values.shape, values.dtype, memory, first, strides)
    array[...] = values
    return array


class Draw:
    """The random parts of one case."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.shape, self.axis = self._shape()

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def _extent(self, most):
        extent = self.pick([self.random.integers(1, most + 1), 1 << self.random.integers(most.bit_length())])
        return int(extent)

    def _shape(self):
        limits = self.pick(
            [[70], [70, 70], [70, 70], [5, 9, 70], [3, 4, 5, 16], [9, 1100], [300, 9], [3, 9000], [2, 70_000]]
        )
        shape = [self._extent(most) for most in limits]
        if self.chance(0.3):
            shape[-1] += -shape[-1] % 8
        if self.chance(0.25):
            shape.reverse()
        axes = range(len(shape))
        some = tuple(axis for axis in axes if self.chance(0.6)) or None
        return tuple(shape), self.pick([-1, -1, int(np.argmax(shape)), self.pick(axes), some])

    def narrower(self):
        """A shape that broadcasts to the case's."""
        return tuple(n if self.chance(0.5) else 1 for n in self.shape[self.pick([0, 0, 1]) :])

    def values(self, dtype, shape):
        if dtype is DType.BOOL:
            return np.asarray(self.random.random(shape) < self.pick([0.02, 0.5, 0.98]))
        if not dtype.is_float:
            info = np.iinfo(dtype.numpy)
            return self.random.integers(info.min, info.max, shape, dtype.numpy, endpoint=True)
        values = np.asarray(self.random.normal(self.pick([0, 0, 3, -200]), self.pick([1, 1, 8]), shape))
        if self.chance(0.15):
            np.round(values, out=values)  # for ties
        if self.chance(0.1):
            values.reshape(-1).sort()  # a peak that keeps rising
        if self.chance(0.15):
            special = self.pick([-np.inf, -np.inf, np.inf, np.nan])
            values[self.random.random(shape) < self.pick([2 / max(values.size, 1), 0.5])] = special
        return values.astype(dtype.numpy)

    def array(self, dtype, shape=None):
        return self.laid_out(self.values(dtype, self.shape if shape is None else shape))

    def laid_out(self, values):
        """Dense, or else with its axes permuted, padded, stepped or reversed."""
        axes, plain = list(range(values.ndim)), self.chance(0.65)
        if not plain and self.chance(0.3):
            self.random.shuffle(axes)
        strides, stride = [0] * values.ndim, values.itemsize
        for axis in reversed(axes):
            step, padding = (1, 0) if plain else self.pick([(1, 0), (1, 1), (1, 8), (2, 0), (-1, 0)])
            strides[axis] = stride * step
            stride *= abs(step) * values.shape[axis] + padding
        return placed(values, strides)


def _softmax_options(draw):
    options = {"axis": draw.axis}
    if draw.chance(0.3):
        options["temperature"] = draw.pick([0.3, 8.0])
    if draw.chance(0.3):
        options["mask"] = draw.array(DType.BOOL, draw.narrower())
    if isinstance(draw.axis, int) and draw.chance(0.15):
        others = list(draw.shape)
        options["length"] = draw.laid_out(
            np.asarray(draw.random.integers(others.pop(draw.axis) + 1, size=others))
        )
    return options


def _softmax(draw):
    options = _softmax_options(draw) | ({"dtype": draw.pick(FLOATS).numpy} if draw.chance(0.1) else {})
    function = draw.pick([f.softmax, f.softmax, f.log_softmax, f.softmin])
    return Case(function, {"x": draw.array(draw.pick([*FLOATS, *FLOATS, DType.INT8])), **options})


def _softmax_backward(draw):
    dtype, function = draw.pick(FLOATS), draw.pick([f.softmax_backward, f.log_softmax_backward])
    y = draw.random.uniform(0.01, 1, draw.shape)
    y = (y if function is f.softmax_backward else np.log(y)).astype(dtype.numpy)
    return Case(function, {"dy": draw.array(dtype), "y": draw.laid_out(y), **_softmax_options(draw)})


def _logsumexp(draw):
    return Case(f.logsumexp, {"x": draw.array(draw.pick(FLOATS)), "axis": draw.axis})


def _sum_to(draw):
    dtype, shape = draw.pick(FLOATS), draw.narrower()
    arguments = {"dy": draw.array(dtype), "shape": shape}
    if draw.chance(0.2):
        return Case(f.sum_to, arguments | {"accumulate": True}, (draw.array(dtype, shape),))
    return Case(f.sum_to, arguments)


def _reduction(draw):
    function, shape = draw.pick([f.sum, f.mean, f.max, f.min]), list(draw.shape)
    if function is f.sum and isinstance(draw.axis, int) and draw.chance(0.15):
        shape[draw.axis] = 0
    return Case(function, {"x": draw.array(draw.pick(EVERY_TYPE), tuple(shape)), "axis": draw.axis})


def layer_norm(x, w, axis):
    centred = x - f.mean(x, axis, keepdims=True)
    return centred * f.rsqrt(f.mean(centred * centred, axis, keepdims=True) + 1e-5) * w


def residual_rms_norm(x, w, axis):
    total = x + w
    return total, total * f.rsqrt(f.mean(total * total, axis, keepdims=True) + 1e-5)


def softmax_and_logsumexp(x, w, axis):
    scores = x + w
    return f.softmax(scores, axis), f.logsumexp(scores, axis, keepdims=True)


def rescale(x, w, axis):
    lowest = f.min(x, axis, keepdims=True)
    return (x - lowest) / (f.max(x, axis, keepdims=True) - lowest) + w


def expected_deviation(x, w, axis):
    weights = f.softmax(x, axis)
    return weights * (w - f.sum(weights * w, axis, keepdims=True))


def _fused(draw):
    dtype = draw.pick(FLOATS)
    function = draw.pick([layer_norm, residual_rms_norm, softmax_and_logsumexp, rescale, expected_deviation])
    w = draw.array(dtype, draw.pick([draw.shape, draw.narrower()]))
    return Case(function, {"x": draw.array(dtype), "w": w, "axis": draw.axis})


def _binary(draw):
    function = draw.pick([f.add, f.multiply, f.divide, f.maximum, f.minimum])
    dtype = draw.pick(EVERY_TYPE)
    other = DType.FLOAT32 if draw.chance(0.2) else dtype
    a = draw.array(dtype, draw.pick([draw.shape, draw.shape, draw.narrower()]))
    return Case(function, {"a": a, "b": draw.array(other, draw.narrower())})


def scale_shift_relu(x, a, b):
    return f.maximum(x * a + b, 0)


def gated(x, a, b):
    return f.gelu(x + a) * f.sigmoid(b) + f.exp(a)


def select(x, a, b):
    return f.where(x > a, f.tanh(x), b), x < b


def _chain(draw):
    dtype, function = draw.pick(FLOATS), draw.pick([scale_shift_relu, gated, select])
    b = 0.7 if draw.chance(0.3) else draw.array(dtype, draw.narrower())
    return Case(function, {"x": draw.array(dtype), "a": draw.array(dtype, draw.narrower()), "b": b})


FAMILIES = [_softmax, _softmax_backward, _logsumexp, _sum_to, _reduction, _fused, _binary, _chain, _softmax]


def draw_case(draw, family):
    case = family(draw)
    if case.out is None and draw.chance(0.15):
        out = tuple(draw.array(result.dtype, result.shape) for result in case.plan().results)
        return Case(case.function, case.arguments, out)
    return case


def check(seed, target, runner, suits=lambda config: True):
    """Run one random case, kernel by kernel, under configs that suit where there are any."""
    draw = Draw(seed)
    case = draw_case(draw, FAMILIES[seed % len(FAMILIES)])
    planned = case.plan()
    if planned.temporaries and draw.chance(0.5):
        planned = case.plan(room_bytes=ceil_div(max(planned.temporaries), 2))
    results = case.out or [placed(np.zeros(r.shape, r.dtype.numpy), r.strides) for r in planned.results]
    homes = {
        "argument": case.arguments,
        "result": results,
        "constant": planned.constants,
        "temporary": [np.zeros(size, np.uint8) for size in planned.temporaries],
    }
    for step, views in visits(planned, homes):
        workload = step.workload
        space, default = templates.space(workload, target), templates.default(workload, target)
        assert default in space, f"the default {default} is not legal for {workload}"
        drawn = space.sample(40, draw.random)
        config = default if draw.chance(0.2) and suits(default) else next(filter(suits, drawn), drawn[0])
        scalars = [case.arguments[s] if isinstance(s, str) else s for s in step.scalars]
        kernel = Kernel(workload, target, config, draw.chance(0.5), runner)
        try:
            _check_kernel(draw, kernel, views, scalars, _in_place(step, planned) if draw.chance(0.7) else {})
        except Exception as error:
            layouts = [f"{operand.dtype}:{operand.layout}" for operand in workload.program.operands]
            error.add_note(
                f"seed {seed}: {case.function.__name__}, {workload.program.kind} {workload.extents} "
                f"{layouts} on {target.name}, {config}, specialised={kernel.specialised}"
            )
            raise


def _in_place(step, planned):
    """For each output that may share an input's memory, that input."""
    count = len(step.workload.program.inputs)
    same = {Buffer("argument", name): Buffer("result", 0) for name in planned.in_place}
    inputs = {same.get(buffer, buffer): number for number, buffer in enumerate(step.buffers[:count])}
    return {number: inputs[b] for number, b in enumerate(step.buffers) if number >= count and b in inputs}


@dataclass(frozen=True)
class Kernel:
    workload: object
    target: object
    config: dict
    specialised: bool
    runner: Callable

    def run(self, views, scalars, offsets, in_place):
        """The outputs, from copies of the inputs. `in_place` has the input that an output overwrites."""
        inputs, strides = len(self.workload.program.inputs), self.workload.strides
        arrays = [placed(*each) for each in zip(views, strides, offsets, strict=True)]
        for output in arrays[inputs:]:
            output.base[:] = POISON
        for output, overwritten in in_place.items():
            arrays[output] = arrays[overwritten]
        before = [array.base.copy() for array in arrays]
        alignment = math.gcd(16, *(array.ctypes.data for array in arrays))
        schedule = templates.schedule(
            self.workload, self.target, self.config, specialised=self.specialised, alignment=alignment
        )
        self.runner(schedule, arrays, scalars)
        outputs = [array.copy() for array in arrays[inputs:]]
        for array, old in zip(arrays[inputs:], before[inputs:], strict=True):
            first = array.ctypes.data - array.base.ctypes.data
            array[...] = np.ndarray(array.shape, array.dtype, old, first, array.strides)
        for number, (array, old) in enumerate(zip(arrays, before, strict=True)):
            assert np.array_equal(array.base, old), f"a stray write in or around operand {number}"
        return outputs


def _check_kernel(draw, kernel, views, scalars, in_place):
    """The results are within the contract, and have the same bits at another alignment, in place or not."""
    inputs = views[: len(kernel.workload.program.inputs)]
    outputs = kernel.run(views, scalars, [0] * len(views), {})
    _assert_within_bounds(kernel.workload, inputs, scalars, outputs)
    unit = draw.pick([None, None, 8, 1])
    offsets = [(unit or view.itemsize) * draw.pick(range(8)) for view in views]
    for first, again in zip(outputs, kernel.run(views, scalars, offsets, in_place), strict=True):
        np.testing.assert_array_equal(_bits(again), _bits(first), f"offsets {offsets}, in place {in_place}")
    for view, output in zip(views[len(inputs) :], outputs, strict=True):
        view[...] = output


def _bits(array):
    """All NaNs count as one."""
    return np.where(array != array, 1, array.view(f"u{array.itemsize}"))


def _assert_within_bounds(workload, inputs, scalars, outputs):
    allowed = reference.bounds(workload.program, inputs, scalars, workload.extents)
    for number, (bounds, output) in enumerate(zip(allowed, outputs, strict=True)):
        wrong = [tuple(place) for place in np.argwhere(bounds.wrong(output)).tolist()]
        assert not wrong, (
            f"output {number} is wrong in {len(wrong)} places: at {wrong[0]} it is {output[wrong[0]]}, "
            f"not {bounds.low[wrong[0]]} to {bounds.high[wrong[0]]}"
        )
