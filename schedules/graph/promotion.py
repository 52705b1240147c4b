"""Which dtype a result has. NumPy and PyTorch disagree, and each one's users expect its own answer."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, reduce
from typing import Protocol

import numpy as np

from schedules.dtypes import DType
from schedules.graph.tensor import Tensor

Kind = DType | type  # a Python number's kind is its class


class Promotion(Protocol):
    @property
    def default_float(self) -> DType:
        """The type of a real function of integers."""

    @property
    def unsigned_sum(self) -> DType: ...

    def result(self, op: str, operands: Sequence[Tensor]) -> DType: ...


@dataclass(frozen=True)
class NumpyPromotion:
    default_float = DType.FLOAT64
    unsigned_sum = DType.UINT64

    def result(self, op: str, operands: Sequence[Tensor]) -> DType:
        return _resolve(op, tuple(map(_kind, operands)))


@dataclass(frozen=True)
class TorchPromotion:
    """Tensors with axes outrank those with none, which outrank numbers, unless they are of a lower class."""

    default_float: DType
    unsigned_sum = DType.INT64

    def result(self, op: str, operands: Sequence[Tensor]) -> DType:
        if all(x.weak for x in operands):
            return NUMPY.result(op, operands)
        top = max(_class(x.dtype) for x in operands)
        leaders = [x for x in operands if _class(x.dtype) == top]
        tensors = [x for x in leaders if not x.weak]
        dtypes = [x.dtype for x in [x for x in tensors if x.shape] or tensors]
        number = self.default_float if leaders[0].dtype.is_float else leaders[0].dtype
        dtype = reduce(lambda a, b: _resolve("maximum", (a, b)), dtypes) if dtypes else number
        if op == "divide" and not dtype.is_float:
            return self.default_float
        if dtype is DType.BOOL:  # for NumPy's refusal to subtract or negate them
            return _resolve(op, (dtype,) * len(operands))
        return dtype


NUMPY = NumpyPromotion()

#: The rules of the function that is being traced.
current: ContextVar[Promotion] = ContextVar("promotion", default=NUMPY)


def _class(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype is not DType.BOOL)


@cache
def _resolve(op: str, kinds: tuple[Kind, ...]) -> DType:
    """The type that NumPy computes `op` in. bfloat16 stands where float16 does."""
    spelt = [
        kind if isinstance(kind, type) else (DType.FLOAT16 if kind is DType.BFLOAT16 else kind).numpy
        for kind in kinds
    ]
    dtype = DType(getattr(np, op).resolve_dtypes((*spelt, None))[-1].name)
    if dtype is DType.FLOAT16 and DType.BFLOAT16 in kinds:
        return DType.FLOAT32 if DType.FLOAT16 in kinds else DType.BFLOAT16
    return dtype


def _kind(x: Tensor) -> Kind:
    if not x.weak or x.dtype is DType.BOOL:
        return x.dtype
    return float if x.dtype.is_float else int
