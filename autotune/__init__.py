"""Softmax and broadcast kernels, generated and tuned for your CPU or GPU.

    import autotune as at

    y = at.softmax(x)                     # works with no tuning
    at.tune(at.softmax, x)                # finds a faster schedule, and logs it
    kernel = at.load(at.softmax, x)       # the winner, compiled and ready

Names are imported on first use, so that each program pays only for the parts that it needs.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autotune.arguments import Spec
    from autotune.kernel import Kernel, load
    from autotune.log.lookup import NotTunedError
    from autotune.operators import (
        Operator,
        abs,
        add,
        clip,
        divide,
        erf,
        exp,
        exp2,
        fuse,
        gelu,
        log,
        log1p,
        log_softmax,
        log_softmax_backward,
        logsumexp,
        max,
        maximum,
        mean,
        min,
        minimum,
        multiply,
        power,
        relu,
        rsqrt,
        sigmoid,
        silu,
        softmax,
        softmax_backward,
        softmin,
        softmin_backward,
        sqrt,
        subtract,
        sum,
        sum_to,
        tanh,
        where,
    )
    from autotune.search import SearchResult, search
    from autotune.tuning import TuneResult, TuningError, tune
    from schedules.space import Space

__all__ = [
    "Kernel",
    "NotTunedError",
    "Operator",
    "SearchResult",
    "Space",
    "Spec",
    "TuneResult",
    "TuningError",
    "abs",
    "add",
    "clip",
    "divide",
    "erf",
    "exp",
    "exp2",
    "fuse",
    "gelu",
    "load",
    "log",
    "log1p",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "power",
    "relu",
    "rsqrt",
    "search",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_backward",
    "softmin",
    "softmin_backward",
    "sqrt",
    "subtract",
    "sum",
    "sum_to",
    "tanh",
    "tune",
    "where",
]

#: Where each name lives that is not in `autotune.operators`.
_HOMES = {
    "Kernel": "autotune.kernel",
    "NotTunedError": "autotune.log.lookup",
    "SearchResult": "autotune.search",
    "Space": "schedules.space",
    "Spec": "autotune.arguments",
    "TuneResult": "autotune.tuning",
    "TuningError": "autotune.tuning",
    "load": "autotune.kernel",
    "search": "autotune.search",
    "tune": "autotune.tuning",
}


def _import_name(name: str) -> object:
    if name not in __all__:
        raise AttributeError(
            f"module 'autotune' has no attribute {name!r}", name=name, obj=sys.modules[__name__]
        )
    value = globals()[name] = getattr(importlib.import_module(_HOMES.get(name, "autotune.operators")), name)
    return value


if not TYPE_CHECKING:  # where it would make every misspelt name look right
    __getattr__ = _import_name


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Importing the subpackage `autotune.search` would put it in the place of the function."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
