"""Conditions on values: checked now where planning knows the value, and else before every run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from schedules.graph.tensor import Tensor, ancestors

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op) for op in ("add", "subtract", "multiply", "divide", "power", "negative", "abs")},
    **{op: getattr(np, op) for op in ("maximum", "minimum", "where", "sqrt", "exp", "exp2", "log", "log1p")},
    **{op: getattr(np, op) for op in ("less", "less_equal", "equal", "not_equal", "logical_not")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def require(x: Tensor, role: str, check: Callable[[Any], None]) -> None:
    """Have `check` see the value of `x`, as a number or a NumPy or CuPy array, before any kernel does."""
    steps = ancestors([x])
    unknown = {t.value for t in steps if t.op in ("argument", "scalar") and t.number is None}
    if len(unknown) > 1 or any(t.args and t.op not in (*_OPERATIONS, "cast", "reshape") for t in steps):
        raise TypeError(
            f"{role} is checked before the kernel runs, so it must be an argument, or plain arithmetic on "
            "one argument; compute it outside the fused function"
        )
    if unknown:
        unknown.pop().checks.append((lambda given: check(_evaluate(steps, given))) if x.args else check)
    else:
        check(_evaluate(steps, None) if x.number is None else x.number)


def _evaluate(steps: list[Tensor], given: Any) -> Any:
    values: dict[Tensor, Any] = {}
    with np.errstate(all="ignore"):
        for step in steps:
            args = [values[arg] for arg in step.args]
            if step.op == "cast":
                value = args[0].astype(step.dtype.compute.numpy)
            elif step.op == "reshape":
                value = args[0].reshape(step.shape)
            elif args:
                value = _OPERATIONS[step.op](*args)
            elif step.number is not None:
                value = step.dtype.compute.numpy.type(step.number)
            else:
                value = step.value if step.op == "array" else given
            values[step] = np.float64(value) if isinstance(value, float) else value
    return values[steps[-1]]


def extremes(value: Any) -> tuple[int, ...]:
    """The least and the greatest of some integers; nothing, if there are none."""
    if isinstance(value, int):
        return (value,)
    return (int(value.min()), int(value.max())) if value.size else ()
