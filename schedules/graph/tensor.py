"""A traced array: what a function sees in place of its arguments while it is being planned."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from schedules.dtypes import DType
from schedules.graph import limits

Shape = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Parameter:
    """What an "argument" or "scalar" leaf stands for."""

    name: str
    strides: tuple[int, ...] = ()  # an array's, in bytes
    number: float | None = None  # a scalar's, if the plan is for that value alone
    checks: list[Callable[[Any], None]] = field(default_factory=list)  # these become the plan's guards


@cache
def _syntax() -> ModuleType:
    return import_module("schedules.graph.syntax")  # it builds on this module


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Tensor]:
    def method(*operands: object) -> Tensor:
        result: Tensor = _syntax().operate(name, *(operands[::-1] if reflected else operands))
        return result

    return method


def _method(name: str) -> Callable[..., Tensor]:
    def method(*args: object, **kwargs: object) -> Tensor:
        result: Tensor = _syntax().call(name, args, kwargs)
        return result

    return method


class Tensor:
    """An array with a shape and a dtype, but no contents.

    `op` is an Expr operation, a leaf or a composite. The leaves are "argument" and "scalar" (`value` is
    a Parameter), "array" (one that the function closed over), "constant" (a number) and "out". A
    reduction keeps its axes, which `value` lists, at size 1. A composite is computed as its `definition`
    and differentiated as `op` on `args`.

    `dtype` is the type that the user sees: float16 stays float16, though it is computed in float32. A
    `weak` tensor stands for a Python number, and takes the type of the array beside it.
    """

    __slots__ = ("args", "definition", "depth", "dtype", "op", "shape", "value", "weak")

    def __init__(
        self,
        op: str,
        dtype: DType,
        shape: Shape,
        args: tuple[Tensor, ...] = (),
        value: Any = None,
        *,
        weak: bool = False,
        definition: Tensor | None = None,
    ) -> None:
        self.op, self.dtype, self.shape, self.args, self.value = op, dtype, shape, args, value
        self.weak, self.definition = weak, definition
        self.depth: int = 0
        for source in args if definition is None else (definition,):
            if source.depth >= self.depth:
                self.depth = source.depth + 1
        limits.DEPTH.check(self.depth)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def number(self) -> float | None:
        """The value of a constant, or of a scalar that planning knows."""
        number: float | None = self.value.number if self.op == "scalar" else None
        return self.value if self.op == "constant" else number

    def __repr__(self) -> str:
        name = f"{self.value.name}: " if isinstance(self.value, Parameter) else ""
        return f"<traced {name}{self.dtype} {self.shape}>"

    def _refuse(self, use: str) -> NoReturn:
        raise TypeError(f"{self!r} has no value until the kernel runs, so it cannot {use}")

    def __bool__(self) -> bool:
        if not isinstance(self.number, int):
            self._refuse("steer `if`, `and`, `or` or `not`; use where(condition, a, b)")
        return bool(self.number)

    def __index__(self) -> int:
        if not isinstance(self.number, int):
            self._refuse("become a Python number")
        return int(self.number)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        self._refuse("become a NumPy array")

    def __iter__(self) -> NoReturn:
        self._refuse("be iterated over")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: object, **kwargs: object) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _syntax().call(name, args, kwargs)

    def __array_function__(
        self, function: Any, types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Any:
        return _syntax().call(function.__name__, args, kwargs)

    __hash__ = object.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __neg__, __pos__, __abs__ = _operator("negative"), _method("positive"), _method("abs")
    __and__ = __rand__ = _method("bitwise_and")
    __or__ = __ror__ = _method("bitwise_or")
    __invert__, __getitem__ = _method("invert"), _method("getitem")
    sum, mean, max, min, clip = map(_method, ("sum", "mean", "max", "min", "clip"))


def ancestors(roots: Iterable[Tensor]) -> list[Tensor]:
    """Every tensor that `roots` were made from, once, arguments first."""
    order: dict[Tensor, None] = {}

    def visit(tensor: Tensor) -> None:
        for arg in tensor.args:
            if arg not in order:
                visit(arg)
        order[tensor] = None

    for root in roots:
        visit(root)
    return list(order)
