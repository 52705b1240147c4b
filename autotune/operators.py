"""The operators, and `fuse`, which makes more of them."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from autotune.arguments import Call, Function, argument_names, graph_function
from autotune.log.lookup import choose
from autotune.runtime import devices
from autotune.runtime.callable import NativeCallable
from autotune.runtime.dispatch import forget_prepared_calls
from schedules import templates
from schedules.graph import functions
from schedules.graph.trace import signature
from schedules.plan import Array
from schedules.schedule import Schedule


@dataclass(frozen=True)
class Plain:
    """The policy of a plain call: each workload gets the best config that the default log can offer."""

    graph_function: Function
    is_gradient: bool
    bound: dict[str, Any] = field(default_factory=dict)

    @property
    def loaded(self) -> None:
        return None

    def names(self, positional_count: int, keywords: Sequence[str]) -> list[str]:
        return argument_names(self.graph_function, positional_count, keywords)

    def schedules(self, call: Call, alignment: int) -> list[Schedule[Any]]:
        target = devices.device(call.device).target()
        return [
            templates.schedule(
                step.workload,
                target,
                choice.config,
                specialised=choice.is_specialised,
                alignment=alignment,
            )
            for step in call.plan.steps
            for choice in [choose(step.workload, target, None, "nearest")]
        ]

    def returned(self, call: Call) -> Sequence[int | None]:
        """A gradient has an item for each array but the first, which is None for bools and integers."""
        if not self.is_gradient:
            return range(len(call.plan.results))
        dy = next(iter(signature(self.graph_function).parameters))
        results = iter(range(len(call.plan.results)))
        return [
            next(results) if argument.dtype.is_float else None
            for name, argument in call.arguments.items()
            if isinstance(argument, Array) and name.partition("[")[0] != dy
        ]


class Operator(NativeCallable):
    """A function of arrays that runs as generated kernels. It also takes `out=`."""

    policy: Plain
    __name__: str
    __signature__: inspect.Signature
    _source: Function | str | Operator

    def __new__(cls, source: Function | str, *, is_gradient: bool = False) -> Self:
        """With `is_gradient`, the backward of the operator `source`."""
        function = graph_function(source)
        if is_gradient:
            from schedules.graph.gradient import backward

            function = backward(function)
        policy = Plain(function, is_gradient)
        self = super().__new__(cls, policy)
        self.policy, self._source = policy, source
        self.__name__ = getattr(function, "__name__", "fused")
        self.__doc__, self.__signature__ = function.__doc__, _with_out(signature(function))
        return self

    @property
    def graph_function(self) -> Function:
        return self.policy.graph_function

    @cached_property
    def backward(self) -> Operator:
        """Takes `dy` and then this operator's arguments, and returns a gradient for each array among them.

        Each gradient has its array's shape. That of a bool or integer array is None.
        """
        return Operator(self, is_gradient=True)

    def __repr__(self) -> str:
        return f"<autotune operator {self.__name__}{self.__signature__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        source: Any = self._source
        if self.policy.is_gradient:
            return getattr, (source, "backward")
        if globals().get(self.__name__) is self:
            return pkgutil.resolve_name, (f"{__name__}:{self.__name__}",)
        with suppress(AttributeError, ImportError, ValueError):
            # A decorated function cannot be pickled itself, as this operator has taken its name.
            path = f"{source.__module__}:{source.__qualname__}"
            if pkgutil.resolve_name(path) is self:
                return pkgutil.resolve_name, (path,)
        return fuse, (source,)


def _with_out(own: inspect.Signature) -> inspect.Signature:
    if "out" in own.parameters:
        raise ValueError("`out` names the array that the result goes into: give the argument another name")
    out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in own.parameters.values()]
    return inspect.Signature(sorted([*bare, out], key=lambda parameter: parameter.kind))


def fuse(expression: Function | str) -> Operator:
    """Make one kernel of an expression, given as text or as a function. It works as a decorator too.

    Text is parsed, never evaluated, and its arguments come in order of first appearance:
    `fuse("gelu(x + b)")(x, b)`. A function is traced once for each kind of call, and may return a tuple.
    The result's `backward` computes the gradients.
    """
    return expression if isinstance(expression, Operator) else Operator(expression)


def forget_plans() -> None:
    """Have later calls look in the log again."""
    forget_prepared_calls()


softmax = Operator(functions.softmax)
log_softmax = Operator(functions.log_softmax)
softmin = Operator(functions.softmin)
softmax_backward = Operator(functions.softmax_backward)
log_softmax_backward = Operator(functions.log_softmax_backward)
softmin_backward = Operator(functions.softmin_backward)
logsumexp = Operator(functions.logsumexp)
sum_to = Operator(functions.sum_to)
sum = Operator(functions.sum)
mean = Operator(functions.mean)
max = Operator(functions.max)
min = Operator(functions.min)
add = Operator(functions.add)
subtract = Operator(functions.subtract)
multiply = Operator(functions.multiply)
divide = Operator(functions.divide)
maximum = Operator(functions.maximum)
minimum = Operator(functions.minimum)
sqrt = Operator(functions.sqrt)
rsqrt = Operator(functions.rsqrt)
exp = Operator(functions.exp)
exp2 = Operator(functions.exp2)
log = Operator(functions.log)
log1p = Operator(functions.log1p)
tanh = Operator(functions.tanh)
erf = Operator(functions.erf)
sigmoid = Operator(functions.sigmoid)
silu = Operator(functions.silu)
power = Operator(functions.power)
where = Operator(functions.where)
clip = Operator(functions.clip)
abs = Operator(functions.abs)
relu = Operator(functions.relu)
gelu = Operator(functions.gelu)
