"""The element types that kernels read, compute in and write."""

from __future__ import annotations

import importlib
from enum import StrEnum
from typing import Any

import numpy as np


class DType(StrEnum):
    """An element type, under NumPy's name for it."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    def __init__(self, name: str) -> None:
        family = name.rstrip("0123456789")
        self.bits = int(name.removeprefix(family) or 8)
        self.bytes = self.bits // 8
        self.is_float = family.endswith("float")
        self.is_signed = family == "int"

    @property
    def compute(self) -> DType:
        """The type that arithmetic on this one is done in."""
        return DType.FLOAT32 if self.is_float and self.bits == 16 else self

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BFLOAT16:
            importlib.import_module("ml_dtypes")  # which teaches NumPy the name
        return np.dtype(self.value)
