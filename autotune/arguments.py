"""From the arguments of a call, whether arrays or Specs, to what the planner needs to know of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from autotune.runtime import devices
from autotune.runtime.devices import NUMPY, Arrays, Framework
from autotune.runtime.native.records import NOWHERE
from schedules.dtypes import DType
from schedules.graph import planner, promotion
from schedules.graph.functions import OPERATORS
from schedules.graph.planner import OPTIONS
from schedules.graph.primitives import as_dtype, suggestion
from schedules.graph.trace import signature
from schedules.plan import Array, Plan, Step

Function = Callable[..., Any]

_PLAIN_TYPES = frozenset({type(None), bool, int, float, str})
#: For each temporary. A GPU gets no slabs: its launches are dear, and would leave most of it idle.
_CPU_ROOM_BYTES = 256 << 10


@dataclass(frozen=True, init=False)
class Spec:
    """Stands for a dense, row-major array in `tune` and `load`, so that none has to exist yet."""

    shape: tuple[int, ...]
    dtype: DType
    device: str

    def __init__(
        self, shape: SupportsIndex | Sequence[SupportsIndex], dtype: Any = "float32", device: str = "cpu"
    ) -> None:
        try:
            extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        except TypeError:
            raise TypeError(f"shape must be an integer or a sequence of them, got {shape!r}") from None
        if min(extents, default=0) < 0:
            raise ValueError(f"shape must have no negative extent, got {extents}")
        vars(self).update(shape=extents, dtype=as_dtype(dtype), device=devices.canonical_name(device))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, dtype={self.dtype.value!r}, device={self.device!r})"

    @property
    def array(self) -> Array:
        strides = (self.dtype.bytes * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return Array(self.dtype, self.shape, tuple(strides))


class Leaf(NamedTuple):
    """One value among a call's arguments. A tuple of arrays has a leaf for each item: "dy[0]", "dy[1]"."""

    name: str
    position: int  # among the positional arguments and then the keyword ones
    item: int  # or NOWHERE
    value: Any
    is_array: bool

    @property
    def parameter(self) -> str:
        return self.name.partition("[")[0]

    @property
    def is_run_time_float(self) -> bool:
        return type(self.value) is float and self.name not in OPTIONS


def graph_function(operation: Function | str) -> Function:
    """The function on Tensors behind an operator or its name, an expression's text, or a plain function."""
    if isinstance(operation, str):
        from schedules.graph.parse import parse

        name = operation.strip()
        if name.isidentifier() and name not in OPERATORS and (hint := suggestion(name, OPERATORS)):
            raise ValueError(f"there is no operator {name!r}{hint}")  # as an expression, it would only copy
        return OPERATORS.get(name) or parse(operation)
    if not callable(operation):
        raise TypeError(f"expected an operator, an expression's text or a function, got {operation!r}")
    name = getattr(operation, "__name__", "")
    if name in OPERATORS and operation is getattr(np, name, None):
        return OPERATORS[name]
    function: Function = getattr(operation, "graph_function", operation)
    return function


def argument_names(function: Function, positional_count: int, keywords: Sequence[str]) -> list[str]:
    """The name that each of a call's arguments goes by. Missing and unknown ones are left to the planner."""
    names: list[str] = []
    for name, parameter in signature(function).parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            names += [f"{name}[{item}]" for item in range(positional_count - len(names))]
        elif parameter.kind < Parameter.VAR_POSITIONAL:
            names.append(name)
    if positional_count > len(names):
        raise TypeError(
            f"expected at most {len(names)} positional arguments, {names}, got {positional_count}"
        )
    for name in set(names[:positional_count]).intersection(keywords):
        raise TypeError(f"got two values for the argument {name!r}")
    return [*names[:positional_count], *keywords]


def leaves_of(names: Sequence[str], values: Sequence[Any]) -> tuple[list[Leaf], Arrays]:
    """A call's leaves, with everything array-like converted, and the library and device that they are of."""
    leaves = list(_flatten(names, values))
    arrays = _library(leaves)
    return [_converted(leaf, arrays) if leaf.is_array else leaf for leaf in leaves], arrays


def _library(leaves: Sequence[Leaf]) -> Arrays:
    owned = [(x, arrays) for x in leaves if x.is_array and (arrays := devices.foreign_arrays(x.value))]
    if any(arrays is not owned[0][1] for _, arrays in owned):
        found = ", ".join(f"{x.name}: {type(x.value).__name__} on {arrays.device}" for x, arrays in owned)
        raise TypeError(f"expected arrays of one library on one device, got {found}")
    return owned[0][1] if owned else NUMPY


def _flatten(names: Sequence[str], values: Sequence[Any]) -> Iterator[Leaf]:
    for position, (name, value) in enumerate(zip(names, values, strict=True)):
        if name in OPTIONS and not _is_data(value):
            listed = isinstance(value, list | np.ndarray)
            yield Leaf(name, position, NOWHERE, _frozen(value) if listed else value, False)
        elif isinstance(value, tuple) and any(item is None or _is_array(item) for item in value):
            for number, item in enumerate(value):
                yield Leaf(f"{name}[{number}]", position, number, item, _is_array_like(item))
        else:
            yield Leaf(name, position, NOWHERE, value, _is_array_like(value))


def _is_data(value: Any) -> bool:
    """Whether an argument that has an option's name is an operand all the same, as in "x * shape"."""
    return isinstance(value, np.ndarray) and (value.ndim > 1 or value.dtype.kind not in "iub")


def _frozen(option: Any) -> object:
    return tuple(option) if np.iterable(option) else option[()]


def _is_array(value: object) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic | type)


def _is_array_like(value: object) -> bool:
    return not (type(value) in _PLAIN_TYPES or callable(value) or isinstance(value, np.dtype))


def _converted(leaf: Leaf, arrays: Arrays) -> Leaf:
    value = leaf.value
    if isinstance(value, Spec):
        return leaf
    try:
        if arrays is not NUMPY and isinstance(value, np.ndarray) and value.ndim:
            raise TypeError(f"expected an array like the others, on {arrays.device}, got a NumPy array")
        converted = arrays.convert(value)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{leaf.name}: {error}") from None
    if leaf.parameter == "out" and (converted is not value or isinstance(value, np.generic)):
        if type(converted) is type(value) and arrays is not NUMPY:
            raise TypeError(f"{leaf.name} must hold its own values, got a lazily negated view")
        if not isinstance(value, np.ndarray) or arrays is not NUMPY:
            raise TypeError(f"{leaf.name} must be an array like the inputs, got {type(value).__name__}")
        if not value.dtype.isnative:
            raise TypeError(f"{leaf.name} must have this machine's byte order, got dtype {value.dtype}")
    return leaf if converted is value else leaf._replace(value=converted)


@dataclass(frozen=True)
class Call:
    """A call with the contents of its arrays left out."""

    function: Function
    arguments: Mapping[str, object]  # by leaf name, in the order of the signature; an array is an Array
    out: tuple[Array, ...] | None
    device: str
    rules: promotion.Promotion = promotion.NUMPY

    @classmethod
    def of(cls, operation: Function | str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        function = graph_function(operation)
        names = argument_names(function, len(args), list(kwargs))
        return cls.from_leaves(function, *leaves_of(names, [*args, *kwargs.values()]))

    @classmethod
    def from_leaves(cls, function: Function, leaves: Sequence[Leaf], arrays: Arrays) -> Call:
        order = {name: number for number, name in enumerate(signature(function).parameters)}
        arguments: dict[str, object] = {}
        out: list[Array] = []
        for leaf in sorted(leaves, key=lambda leaf: order.get(leaf.parameter, len(order))):
            if leaf.parameter != "out":
                arguments[leaf.name] = _described(leaf, arrays) if leaf.is_array else leaf.value
            elif leaf.is_array:
                out.append(_described(leaf, arrays))
            elif leaf.value is not None:
                raise TypeError(f"{leaf.name} must be an array, got {type(leaf.value).__name__}")
        rules = arrays.promotion if isinstance(arrays, Framework) else promotion.NUMPY
        return cls(function, arguments, tuple(out) or None, _device(leaves, arrays), rules)

    @cached_property
    def plan(self) -> Plan:
        room_bytes = _CPU_ROOM_BYTES if self.device == "cpu" else None
        return planner.plan(self.function, self.arguments, self.out, self.rules, room_bytes)

    def check_options(self) -> None:
        """Apply the guards on everything but the arrays."""
        for guard in self.plan.guards:
            if not isinstance(value := self.arguments[guard.parameter], Array):
                guard.check(value)

    def scalars(self, step: Step) -> tuple[float, ...]:
        """The values of a step's run-time scalars in this call, once they have passed their guards."""
        self.check_options()
        values: Mapping[str, Any] = self.arguments
        return tuple(values[scalar] if isinstance(scalar, str) else scalar for scalar in step.scalars)


def _described(leaf: Leaf, arrays: Arrays) -> Array:
    try:
        return leaf.value.array if isinstance(leaf.value, Spec) else arrays.describe(leaf.value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{leaf.name}: {error}") from None


def _device(leaves: Sequence[Leaf], arrays: Arrays) -> str:
    places = {
        leaf.name: leaf.value.device if isinstance(leaf.value, Spec) else arrays.device
        for leaf in leaves
        if leaf.is_array and (isinstance(leaf.value, Spec) or leaf.value.shape)
    }
    if len(set(places.values())) > 1:
        found = ", ".join(f"{name} on {device}" for name, device in places.items())
        raise TypeError(f"expected every array on one device, got {found}")
    return next(iter(places.values()), arrays.device)
