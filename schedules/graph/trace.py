"""Run a function on Tensors that stand for its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from schedules.dtypes import DType
from schedules.graph import limits
from schedules.graph.primitives import PYTHON_TYPES, as_tensor, cast, scalar, suggestion
from schedules.graph.tensor import Parameter, Tensor
from schedules.plan import Array, Guard

#: The parameters whose values shape the plan. They reach the function as they are.
OPTIONS = frozenset({"axis", "keepdims", "shape", "dtype", "accumulate", "approximate"})

signature = lru_cache(maxsize=256)(inspect.signature)


class Trace(NamedTuple):
    results: tuple[Tensor, ...]
    returns_tuple: bool
    guards: tuple[Guard, ...]


def as_results(returned: object) -> tuple[Tensor, ...]:
    """What a function returned, as arrays."""
    if returned is None:
        raise TypeError("a fused function must return an array or a tuple of arrays, got None")
    tensors = map(as_tensor, returned if isinstance(returned, tuple | list) else (returned,))
    return tuple([cast(x, x.dtype) for x in tensors])


def _stand_in(name: str, value: object, *, given: bool) -> object:
    if isinstance(value, Array):
        return Tensor("argument", value.dtype, value.shape, value=Parameter(name, value.strides))
    if name in OPTIONS:
        return value
    if given and isinstance(value, float):
        return Tensor("scalar", DType.FLOAT64, (), value=Parameter(name), weak=type(value) is float)
    return scalar(name, value) if isinstance(value, int | float) and type(value) in PYTHON_TYPES else value


def trace(function: Callable[..., Any], arguments: Mapping[str, object]) -> Trace:
    """The members of a tuple come as arguments of their own: "dy[0]", "dy[1]" and so on."""
    limits.ARRAYS.check(sum(isinstance(value, Array) for value in arguments.values()))
    stand_ins = {name: _stand_in(name, value, given=True) for name, value in arguments.items()}
    values: dict[str, Any] = {}
    for key, value in stand_ins.items():
        name, bracket, _ = key.partition("[")
        values[name] = (*values.get(name, ()), value) if bracket else value

    parameters = signature(function).parameters
    args: list[object] = []
    kwargs: dict[str, object] = {}
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            args += values.pop(name, ())
        elif parameter.kind is parameter.VAR_KEYWORD:
            kwargs, values = kwargs | values, {}
        elif name not in values and parameter.default is parameter.empty:
            raise TypeError(f"missing the argument {name!r}")
        else:
            default = parameter.default
            # A flag that was left alone is no argument, and `is True` must still find it.
            unused = default if isinstance(default, bool) else _stand_in(name, default, given=False)
            value = values.pop(name, unused)
            if parameter.kind is parameter.KEYWORD_ONLY:
                kwargs[name] = value
            else:
                args.append(value)
    for name in values:
        raise TypeError(f"there is no parameter {name!r}{suggestion(name, parameters)}")

    returned = function(*args, **kwargs)
    leaves = [x.value for x in stand_ins.values() if isinstance(x, Tensor)]
    guards = tuple([Guard(leaf.name, check) for leaf in leaves for check in leaf.checks])
    return Trace(as_results(returned), isinstance(returned, tuple | list), guards)
