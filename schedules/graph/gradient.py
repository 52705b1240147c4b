"""Reverse-mode differentiation of a traced function."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from schedules.graph import softmax
from schedules.graph.functions import clip, erf, exp, log, sigmoid, where
from schedules.graph.primitives import as_tensor, broadcast_to, cast, constant, reduce, reshape
from schedules.graph.reductions import total, unbroadcast
from schedules.graph.tensor import Tensor, ancestors
from schedules.graph.trace import as_results, signature

#: (dy, y, *args) -> the gradient of one argument, before it is summed to that argument's shape.
Rule = Callable[..., Tensor]

_GATE_SATURATES = 1e4  # every gate is exactly 0 or 1 by here, and x times its slope must not be inf * 0


def _share(dy: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return where(ties, dy * 0.5, where(wins, dy, 0))


def _extreme(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Ties share the gradient equally. Where there is NaN, it is the NaNs that tie."""
    at = (x == y) | (x != x)
    return where(at, dy / reduce("sum", y.value, cast(at, dy.dtype)), 0)


def _base(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    lower = constant(b.value - 1, b.dtype) if b.op == "constant" else b - 1
    return where(b == 0, 0, dy * (b * a**lower))


def _exponent(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where((a == 0) & (b >= 0), 0, dy * (y * log(a)))


def _sigmoid_slope(x: Tensor) -> Tensor:
    """y * (1 - y) would lose every digit as y nears 1."""
    small = exp(-abs(x))
    return small / (1 + small) ** 2


def _silu(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    x = clip(x, -_GATE_SATURATES, _GATE_SATURATES)
    gate = sigmoid(x)
    return dy * (gate * (1 + x * (1 - gate)))


def _gelu(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    x = clip(x, -_GATE_SATURATES, _GATE_SATURATES)
    density = exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return dy * (0.5 + 0.5 * erf(x * math.sqrt(0.5)) + x * density)


def _gelu_tanh(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    x = clip(x, -_GATE_SATURATES, _GATE_SATURATES)
    linear, cubic = math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)
    gate = sigmoid(x * (linear + cubic * (x * x)))
    return dy * (gate * (1 + x * (1 - gate) * (linear + 3 * cubic * (x * x))))


def _normalising(pull_back: Callable[..., Tensor]) -> tuple[Rule, Rule]:
    """The rules for the scores and the temperature. The result depends on their ratio alone."""

    def scores(dy: Tensor, y: Tensor, x: Tensor, temperature: Tensor) -> Tensor:
        axes, keep = y.value
        return pull_back(dy, y, axes, temperature, keep)

    def temperature(dy: Tensor, y: Tensor, x: Tensor, temperature: Tensor) -> Tensor:
        dx = scores(dy, y, x, temperature)
        return -total(where(dx == 0, 0, dx * x), tuple(range(x.ndim))) / temperature

    return scores, temperature


#: For each operation, a rule for each argument; None where that is never a float.
RULES: dict[str, tuple[Rule | None, ...]] = {
    "cast": (lambda dy, y, x: dy,),
    "reshape": (lambda dy, y, x: reshape(dy, x.shape),),
    "negative": (lambda dy, y, x: -dy,),
    "add": (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy),
    "subtract": (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy),
    "multiply": (lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a),
    "divide": (lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -(dy / b) * y),
    "power": (_base, _exponent),
    "maximum": (
        lambda dy, y, a, b: _share(dy, ~(a < b), a == b),
        lambda dy, y, a, b: _share(dy, ~(b < a), a == b),
    ),
    "minimum": (
        lambda dy, y, a, b: _share(dy, ~(b < a), a == b),
        lambda dy, y, a, b: _share(dy, ~(a < b), a == b),
    ),
    "where": (None, lambda dy, y, c, a, b: where(c, dy, 0), lambda dy, y, c, a, b: where(c, 0, dy)),
    "abs": (lambda dy, y, x: where(x == 0, 0, where(x < 0, -dy, dy)),),
    "relu": (lambda dy, y, x: where(x <= 0, 0, dy),),
    "sqrt": (lambda dy, y, x: dy * 0.5 / y,),
    "rsqrt": (lambda dy, y, x: dy * -0.5 * y**3,),
    "exp": (lambda dy, y, x: dy * y,),
    "exp2": (lambda dy, y, x: dy * (y * math.log(2)),),
    "log": (lambda dy, y, x: dy / x,),
    "log1p": (lambda dy, y, x: dy / (1 + x),),
    "tanh": (lambda dy, y, x: dy * (4 * _sigmoid_slope(2 * x)),),
    "erf": (lambda dy, y, x: dy * (exp(-(x * x)) * (2 / math.sqrt(math.pi))),),
    "sigmoid": (lambda dy, y, x: dy * _sigmoid_slope(x),),
    "silu": (_silu,),
    "gelu": (_gelu,),
    "gelu_tanh": (_gelu_tanh,),
    "sum": (lambda dy, y, x: broadcast_to(dy, x.shape),),
    "max": (_extreme,),
    "min": (_extreme,),
    "softmax": _normalising(softmax.softmax_backward),
    "log_softmax": _normalising(softmax.log_softmax_backward),
    "logsumexp": (lambda dy, y, x: dy * softmax.softmax(x, y.value, softmax.UNIT_TEMPERATURE, None),),
}


def gradients(
    results: Sequence[Tensor], seeds: Sequence[Tensor | None], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """The gradient of each input, given that of each result."""
    order, varying = ancestors(results), set(inputs)
    for tensor in order:
        if tensor.dtype.is_float and any(arg in varying for arg in tensor.args):
            varying.add(tensor)

    found: dict[Tensor, Tensor] = {}

    def add(x: Tensor, dx: Tensor) -> None:
        dx = cast(unbroadcast(dx, x.shape), x.dtype)
        found[x] = found[x] + dx if x in found else dx

    for result, seed in zip(results, seeds, strict=True):
        if seed is not None and result in varying:
            add(result, seed)
    for y in reversed(order):
        if y in found and y.args:
            for arg, rule in zip(y.args, RULES[y.op], strict=True):
                if rule and arg in varying:
                    add(arg, rule(found[y], y, *y.args))
    return [found[x] if x in found else broadcast_to(constant(0, x.dtype), x.shape) for x in inputs]


def _seeds(dy: Any, name: str, results: Sequence[Tensor]) -> list[Tensor | None]:
    given = dy if isinstance(dy, tuple) else (dy,)
    if len(given) != len(results):
        raise ValueError(
            f"{name} must hold one gradient for each of the {len(results)} results, got {len(given)}"
        )
    seeds = [None if each is None else as_tensor(each) for each in given]
    for position, (seed, result) in enumerate(zip(seeds, results, strict=True)):
        if seed is not None and seed.shape != result.shape:
            which = f"{name}[{position}]" if isinstance(dy, tuple) else name
            raise ValueError(f"{which} must have its result's shape {result.shape}, got {seed.shape}")
    return seeds


@lru_cache(maxsize=256)
def backward(
    function: Callable[..., Any], wanted: tuple[str, ...] | None = None
) -> Callable[..., tuple[Tensor, ...]]:
    """The function (dy, *arguments) -> the gradient of each argument that is an array of floats.

    For a function with several results dy is a tuple, in which None stands for zeros. `wanted` names
    the arguments whose gradients to return, in that order, if not all are needed.
    """
    forward, name = signature(function), "dy"
    while name in forward.parameters:
        name += "_"
    kinds = [parameter.kind for parameter in forward.parameters.values()]
    first = inspect.Parameter(name, min([inspect.Parameter.POSITIONAL_OR_KEYWORD, *kinds]))

    def differentiated(dy: Any, /, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        given = [
            x for value in (*args, *kwargs.values()) for x in (value if type(value) is tuple else (value,))
        ]
        inputs = [x for x in given if isinstance(x, Tensor) and x.op == "argument" and x.dtype.is_float]
        if wanted is not None:
            inputs = [x for each in wanted for x in inputs if x.value.name == each]
        results = as_results(function(*args, **kwargs))
        return tuple(gradients(results, _seeds(dy, name, results), inputs))

    differentiated.__name__ = differentiated.__qualname__ = (
        f"{getattr(function, '__name__', 'function')}.backward"
    )
    differentiated.__signature__ = inspect.Signature([first, *forward.parameters.values()])  # type: ignore[attr-defined]
    return differentiated
