"""A broad, seeded series of calls to train on: every operator, dtype and axis, from tiny to beyond cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np

from autotune.arguments import Call, Function, Spec, graph_function
from autotune.measure.protocol import Job
from autotune.tuning.labels import label
from schedules.dtypes import DType
from schedules.graph.gradient import backward

Shape = tuple[int, ...]
Drawn = tuple[str, list[Any], dict[str, Any]]

#: The least, likeliest and most bytes of a call's first array, in doublings.
_SIZES = {"cpu": (9, 20, 27), "cuda": (16, 26, 28.5)}
_LONGEST_LINE_DOUBLINGS = 19
_FLOATS = ("float32",) * 6 + ("float16", "float16", "bfloat16", "float64")
_INTEGERS = ("int8", "uint8", "int16", "int32", "uint32", "int64")

#: Operators and expressions along an axis, by how many arrays they take.
_NORMALISERS = ("softmax",) * 4 + ("log_softmax", "log_softmax", "softmin")
_GRADIENTS = ("softmax_backward", "softmax_backward", "log_softmax_backward", "softmin_backward")
_REDUCERS = ("sum", "sum", "mean", "max", "min", "logsumexp", "logsumexp")
#: In these, `w` and `b` run along the reduced axis.
_FUSED = (
    "x * rsqrt(mean(x * x, {along}) + 1e-5) * w",
    "(x - mean(x, {along})) * rsqrt(mean((x - mean(x, {along})) ** 2, {along}) + 1e-5) * w + b",
    "sum(x * w + b, {along})",
    "x / sum(abs(x), {along}) * w",
    "logsumexp(x + w, {along})",
)
#: Each with its number of arrays.
_EXACT = (("add", 2), ("subtract", 2), ("multiply", 2), ("maximum", 2), ("minimum", 2), ("a * b + c", 3))
_ELEMENTWISE = (
    *_EXACT * 2,
    *(("divide", 2), ("power", 2), ("clip", 3), ("(a - b) * c", 3), ("where(a > b, a, c)", 3)),
    *(("gelu(a * b)", 2), ("sigmoid(a) * b", 2), ("tanh(a + b)", 2), ("exp(a - b) / c", 3)),
    *(("log1p(abs(a)) + b", 2), ("sqrt(a * a + b * b)", 2), ("relu(a + b)", 2), ("silu(a + b)", 2)),
)


def jobs(device: str, seed: int) -> Iterator[tuple[str, Job]]:
    """A label and a job for each kernel of each call, without end."""
    for number in itertools.count():
        random = Random(f"{seed} {number}")
        least, likeliest, most = _SIZES[device.partition(":")[0]]
        dtype = DType(random.choice(_FLOATS))
        elements = int(2 ** random.triangular(least, most, likeliest)) // dtype.bytes
        draw = random.choices((_softmax, _reduction, _fused, _elementwise, _sum_to), (8, 2, 2, 6, 3))[0]
        name, args, kwargs = draw(random, elements, dtype)
        call = Call.of(_function(name), args, kwargs)
        for step in call.plan.steps:
            yield label(name, args, kwargs), Job(step.workload, call.scalars(step), device, None, "warm")


def _function(name: str) -> Function:
    text = name.removeprefix("backward of ")
    return graph_function(text) if text == name else backward(graph_function(text))


def _softmax(random: Random, elements: int, dtype: DType) -> Drawn:
    shape, axis = _reduced_shape(random, elements)
    x, kwargs = _array(random, shape, dtype), dict[str, Any](axis=axis)
    if random.random() < 0.25:
        return random.choice(_GRADIENTS), [x, Spec(shape, dtype)], kwargs
    if random.random() < 0.2:
        kwargs["temperature"] = 3.0
    if random.random() < 0.15:
        kwargs["mask"] = Spec(random.choice([shape, _only(shape, axis)]), "bool")
    return random.choice(_NORMALISERS), [x], kwargs


def _reduction(random: Random, elements: int, dtype: DType) -> Drawn:
    shape, axis = _reduced_shape(random, elements)
    return random.choice(_REDUCERS), [_array(random, shape, dtype)], {"axis": axis}


def _fused(random: Random, elements: int, dtype: DType) -> Drawn:
    shape, axis = _reduced_shape(random, elements)
    text = random.choice(_FUSED).format(along=f"axis={axis}, keepdims=True")
    x, weights = Spec(shape, dtype), Spec(_only(shape, axis), dtype)
    arrays = [x, weights, weights] if "+ b" in text else [x, weights]
    if text.startswith("x") and random.random() < 0.3:
        return f"backward of {text}", [x, *arrays], {}
    return text, arrays, {}


def _elementwise(random: Random, elements: int, dtype: DType) -> Drawn:
    name, count = random.choice(_ELEMENTWISE)
    if (name, count) in _EXACT and random.random() < 0.2:
        dtype = DType(random.choice(_INTEGERS))
    shape = _shape(random, elements, random.choice((2, 2, 3)))
    first = _array(random, shape, dtype)
    others = [_collapsed(random, shape) if random.random() < 0.8 else shape for _ in range(count - 1)]
    if random.random() < 0.1:
        first = Spec([n if kept == 1 else 1 for n, kept in zip(shape, others[0], strict=True)], dtype)
    return name, [first, *(Spec(other, dtype) for other in others)], {}


def _sum_to(random: Random, elements: int, dtype: DType) -> Drawn:
    shape = _shape(random, elements, random.choice((2, 2, 3)))
    return "sum_to", [_array(random, shape, dtype)], {"shape": _collapsed(random, shape)}


def _reduced_shape(random: Random, elements: int) -> tuple[Shape, int]:
    kind = random.random()
    if kind < 0.06:
        return (random.randint(1, 4), _extent(random, elements // 8, elements // 2)), -1
    if kind < 0.7:
        return _shape(random, elements, 2), -1
    return _shape(random, elements, random.choice((2, 3))), -2


def _shape(random: Random, elements: int, rank: int) -> Shape:
    inner: list[int] = []
    for _ in range(rank - 1):
        longest = 2 ** random.choice((10, 13, _LONGEST_LINE_DOUBLINGS))
        inner.append(_extent(random, 2, min(elements // math.prod(inner) // 2, longest)))
    return (max(elements // math.prod(inner), 1), *reversed(inner))


def _extent(random: Random, least: int, most: int) -> int:
    """As in real models, about half are round numbers."""
    extent = int(2 ** random.uniform(math.log2(max(least, 2)), math.log2(max(most, 2) + 1)))
    dropped_bits = max(extent.bit_length() - random.choice((1, 2)), 0) if random.random() < 0.55 else 0
    return extent >> dropped_bits << dropped_bits


def _only(shape: Shape, axis: int) -> Shape:
    return tuple(n if each == axis else 1 for each, n in enumerate(shape, -len(shape)))


def _collapsed(random: Random, shape: Shape) -> Shape:
    """With 1 along one axis, or along all but one."""
    axis = -random.randint(1, len(shape))
    if random.random() < 0.5:
        return _only(shape, axis)
    return tuple(1 if each == axis else n for each, n in enumerate(shape, -len(shape)))


def _array(random: Random, shape: Sequence[int], dtype: DType) -> Any:
    """Now and then a slice or a transpose. Its memory is never touched."""
    kind = random.random()
    if kind < 0.05:
        return np.empty((*shape[:-1], shape[-1] + 3), dtype.numpy)[..., :-3]
    return np.empty(shape[::-1], dtype.numpy).T if kind < 0.08 else Spec(shape, dtype)
