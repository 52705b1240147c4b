"""The mathematical functions, as straight-line vector code that calls no library.

They take float32 or float64 at any power of two lanes up to 32, and on one instruction set give the same
bits at every width. docs/accuracy.md has their errors.
"""

from __future__ import annotations

from collections.abc import Callable

from schedules.lowering.maths.activations import erf, gelu, gelu_tanh, sigmoid, silu
from schedules.lowering.maths.exponential import exp, exp2, tanh
from schedules.lowering.maths.logarithm import log, log1p
from schedules.lowering.maths.power import power
from schedules.lowering.maths.primitives import fma
from schedules.lowering.values import Value

#: What emits each of these `Expr` operations. `power` and `fma` take integers too.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "exp": exp,
    "exp2": exp2,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "erf": erf,
    "sigmoid": sigmoid,
    "silu": silu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "power": power,
    "fma": fma,
}
