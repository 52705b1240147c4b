"""The same call in other libraries, written as their users would write it."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Formula = Callable[..., Any]  # of a library's namespace, then the arrays
Peer = Callable[[Formula, Sequence[NDArray[Any]], str], Callable[[], object]]

_SYNTAX: dict[type[ast.AST], Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.Pow: operator.pow, ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.BitAnd: operator.and_, ast.BitOr: operator.or_},
}
_CONSTANTS = {"inf": math.inf, "pi": math.pi}


def formula(text: str, names: Sequence[str]) -> Formula:
    """An expression over the arrays `names`. It is turned into closures once, and never evaluated as text."""

    def build(node: ast.expr) -> Callable[[Any, Sequence[Any]], Any]:
        match node:
            case ast.Name(id=name) if name in names:
                position = names.index(name)
                return lambda _, arrays: arrays[position]
            case ast.Name(id=name):
                return lambda *_: _CONSTANTS[name]
            case ast.Constant(value=value):
                return lambda *_: value
            case ast.Tuple(elts=parts):
                return applied(lambda *values: values, *parts)
            case ast.UnaryOp(op=op, operand=operand):
                return applied(_SYNTAX[type(op)], operand)
            case (
                ast.BinOp(left=left, op=op, right=right)
                | ast.Compare(left=left, ops=[op], comparators=[right])
            ):
                return applied(_SYNTAX[type(op)], left, right)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
                values, options = list(map(build, args)), {str(k.arg): build(k.value) for k in keywords}
                return lambda *scope: getattr(scope[0], name)(
                    *[value(*scope) for value in values],
                    **{k: option(*scope) for k, option in options.items()},
                )
        raise NotImplementedError(f"other libraries have no form of {ast.unparse(node)}")

    def applied(function: Callable[..., Any], *nodes: ast.expr) -> Callable[[Any, Sequence[Any]], Any]:
        parts = list(map(build, nodes))
        return lambda *scope: function(*[part(*scope) for part in parts])

    return build(ast.parse(text, mode="eval").body)


def installed(device: str) -> dict[str, Peer]:
    """The peers that can run on a device, by name."""
    return {
        name: peer
        for name, (peer, module, kinds) in _PEERS.items()
        if device.partition(":")[0] in kinds and importlib.util.find_spec(module)
    }


def _library(base: Any, **own: Any) -> SimpleNamespace:
    """`base`'s functions, then ours that it lacks, in terms of them. Its `own` forms come before both."""
    softmax, log_softmax = own.pop("softmax"), own.pop("log_softmax")

    def normalise(form: Formula, x: Any, axis: Any = -1, temperature: float = 1, mask: Any = None) -> Any:
        x = x if temperature == 1 else x / temperature
        return form(x if mask is None else base.where(mask, x, -math.inf), axis)

    def pull_back(
        form: Formula, dy: Any, y: Any, axis: Any = -1, temperature: float = 1, mask: Any = None
    ) -> Any:
        dx = form(dy if mask is None else base.where(mask, dy, 0), y, axis)
        return dx if temperature == 1 else dx / temperature

    def sum_to(dy: Any, shape: tuple[int, ...]) -> Any:
        padded = (1,) * (dy.ndim - len(shape)) + shape
        return dy.sum(tuple(axis for axis, n in enumerate(padded) if n == 1)).reshape(shape)

    backward = own.pop("softmax_backward", lambda dy, y, axis: y * (dy - (dy * y).sum(axis, keepdims=True)))
    log_backward = own.pop(
        "log_softmax_backward", lambda dy, y, axis: dy - base.exp(y) * dy.sum(axis, keepdims=True)
    )
    derived = {
        "softmax": partial(normalise, softmax),
        "log_softmax": partial(normalise, log_softmax),
        "softmin": lambda x, *args, **options: normalise(softmax, -x, *args, **options),
        "softmax_backward": partial(pull_back, backward),
        "log_softmax_backward": partial(pull_back, log_backward),
        "softmin_backward": partial(pull_back, lambda *args: -backward(*args)),
        "sum_to": sum_to,
        "rsqrt": lambda x: 1 / base.sqrt(x),
        "relu": lambda x: base.maximum(x, 0),
    }
    return SimpleNamespace(**derived | {k: v for k, v in vars(base).items() if k not in derived} | own)


def _scipy_library(arrays: Any, special: Any) -> SimpleNamespace:
    def gelu(x: Any, approximate: str = "none") -> Any:
        if approximate == "tanh":
            return 0.5 * x * (1 + arrays.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + special.erf(x * math.sqrt(0.5)))

    forms = {name: getattr(special, name) for name in ("softmax", "log_softmax", "logsumexp", "erf")}
    return _library(arrays, **forms, sigmoid=special.expit, silu=lambda x: x * special.expit(x), gelu=gelu)


def _numpy(formula: Formula, arrays: Sequence[NDArray[Any]], device: str) -> Callable[[], object]:
    def log_softmax(x: Any, axis: Any) -> Any:
        shifted = x - x.max(axis, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))

    def softmax(x: Any, axis: Any) -> Any:
        weights = np.exp(x - x.max(axis, keepdims=True))
        return weights / weights.sum(axis, keepdims=True)

    if importlib.util.find_spec("scipy"):
        return partial(formula, _scipy_library(np, importlib.import_module("scipy.special")), arrays)
    return partial(formula, _library(np, softmax=softmax, log_softmax=log_softmax), arrays)


def _cupy(formula: Formula, arrays: Sequence[NDArray[Any]], device: str) -> Callable[[], object]:
    cupy, special = map(importlib.import_module, ("cupy", "cupyx.scipy.special"))
    return partial(formula, _scipy_library(cupy, special), list(map(cupy.asarray, arrays)))


def pytorch(formula: Formula, arrays: Sequence[NDArray[Any]], device: str) -> partial[object]:
    torch = importlib.import_module("torch")

    def tensor(array: NDArray[Any]) -> Any:
        return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, array.dtype.name))

    def extreme(of_tensors: Formula, bound: str) -> Formula:
        return lambda a, b: of_tensors(a, b) if torch.is_tensor(b) else a.clamp(**{bound: b})

    library = _library(
        torch,
        softmax=torch.softmax,
        log_softmax=torch.log_softmax,
        softmax_backward=lambda dy, y, axis: torch.ops.aten._softmax_backward_data(dy, y, axis, y.dtype),
        log_softmax_backward=lambda dy, y, axis: torch.ops.aten._log_softmax_backward_data(
            dy, y, axis, y.dtype
        ),
        logsumexp=lambda x, axis=None, keepdims=False: x.logsumexp(
            tuple(range(x.ndim)) if axis is None else axis, keepdims
        ),
        maximum=extreme(torch.maximum, "min"),
        minimum=extreme(torch.minimum, "max"),
        **{name: getattr(torch, name) for name in ("rsqrt", "relu")},
        **{name: getattr(torch.nn.functional, name) for name in ("gelu", "silu")},
        **{"max": torch.amax, "min": torch.amin, "power": torch.pow},
    )
    return partial(formula, library, [tensor(array).to(device) for array in arrays])


def _jax(formula: Formula, arrays: Sequence[NDArray[Any]], device: str) -> Callable[[], object]:
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    library = _library(
        jax.numpy,
        **{
            name: getattr(jax.nn, name) for name in ("softmax", "log_softmax", "logsumexp", "sigmoid", "silu")
        },
        erf=jax.lax.erf,
        gelu=lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    )
    compiled, placed = jax.jit(partial(formula, library)), jax.device_put(list(arrays), jax.devices("cpu")[0])
    return lambda: jax.block_until_ready(compiled(placed))


_PEERS: Mapping[str, tuple[Peer, str, tuple[str, ...]]] = {
    "NumPy/SciPy": (_numpy, "numpy", ("cpu",)),
    "CuPy": (_cupy, "cupy", ("cuda",)),
    "PyTorch": (pytorch, "torch", ("cpu", "cuda")),
    "JAX": (_jax, "jax", ("cpu",)),
}
