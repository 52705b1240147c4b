"""One operation of a captured graph, as text for `fuse`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.fx.node import map_arg

from autotune.pytorch.tensors import DTYPES

NORMALISERS = ("softmax", "log_softmax")


def _function(name: str, input: str, inplace: bool = False) -> str | None:
    return None if inplace else f"{name}({input})"


def _sum(sign: str, input: str, other: str, *, alpha: object = 1) -> str:
    return f"({input} {sign} {other})" if alpha == 1 else f"({input} {sign} {alpha} * {other})"


def _normaliser(name: str, input: str, dim: object, *_: object, **__: object) -> str | None:
    return f"{name}({input}, axis={dim})" if isinstance(dim, int) else None


#: Each takes torch's parameters, with operands as text. A call that does not bind is left to PyTorch.
_SPELLINGS: dict[str, Callable[..., str | None]] = {
    **{name: partial(_normaliser, name) for name in NORMALISERS},
    **{name: partial(_function, name) for name in ("exp", "exp2", "log", "log1p", "sqrt", "rsqrt", "abs")},
    **{name: partial(_function, name) for name in ("tanh", "erf", "sigmoid", "silu", "relu")},
    "add": partial(_sum, "+"),
    "sub": partial(_sum, "-"),
    "mul": lambda input, other: f"({input} * {other})",
    "div": lambda input, other: f"({input} / {other})",
    "truediv": lambda input, other: f"({input} / {other})",
    "neg": lambda input: f"(-{input})",
    "pow": lambda input, exponent: f"(({input}) ** {exponent})",
    "square": lambda input: f"({input} ** 2)",
    "reciprocal": lambda input: f"(1 / {input})",
    "maximum": lambda input, other: f"maximum({input}, {other})",
    "minimum": lambda input, other: f"minimum({input}, {other})",
    "gelu": lambda input, approximate="none": f"gelu({input}, approximate={approximate!r})",
    "where": lambda condition, input, other: f"where({condition}, {input}, {other})",
    "masked_fill": lambda input, mask, value: f"where({mask}, {value}, {input})",
}
_MODULES = operator, torch, torch.nn.functional, torch.special


def example(node: Node) -> Any:
    """What a node gave when the graph was captured: a tensor with no contents, say, or a symbolic size."""
    return node.meta.get("example_value")


def operation(node: Node) -> str | None:
    """The name that PyTorch or Python has for what a node calls."""
    if node.op == "call_method":
        return str(node.target)
    name = getattr(node.target, "__name__", "")
    return name if any(getattr(module, name, None) is node.target for module in _MODULES) else None


def spell(node: Node, operand: Callable[[Node], str]) -> str | None:
    """A node's text, given that of its operands. None if `fuse` would not do just what PyTorch does."""
    name = operation(node)
    if name not in _SPELLINGS or node.target == "where" or not _is_plain(node):  # x.where has another order
        return None
    try:
        text = _SPELLINGS[name](*map_arg(node.args, operand), **map_arg(node.kwargs, operand))
    except TypeError:
        return None
    if text and name in NORMALISERS and example(node).dtype is not example(node.all_input_nodes[0]).dtype:
        return f"{text[:-1]}, dtype={DTYPES[example(node).dtype]})"
    return text


def _is_plain(node: Node) -> bool:
    """Whether a node makes a new float tensor from real numbers, masks, and tensors of the same type."""
    result = example(node)
    if "out" in node.kwargs or not (_is_dense(result) and result.is_floating_point()):
        return False

    def suits(argument: object) -> bool:
        value = example(argument) if isinstance(argument, Node) else argument
        if isinstance(value, torch.Tensor):
            converts = operation(node) in NORMALISERS
            typed = converts or value.dtype in (result.dtype, torch.bool)
            return typed and _is_dense(value) and value.device == result.device
        if isinstance(value, float):
            return type(value) is float and not math.isnan(value)
        return isinstance(value, int | str | torch.dtype | torch.SymInt | torch.SymFloat | None)

    return all(map(suits, [*node.args, *node.kwargs.values()]))


def _is_dense(value: object) -> bool:
    return (
        type(value) is FakeTensor
        and value.layout is torch.strided
        and value.dtype in DTYPES
        and value.device.type in ("cpu", "cuda")
    )
