"""A call in a few words, for the log and for tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np


def label(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
    """For example, "softmax: float32[8, 128], axis=0". No array's contents enter it."""
    words = [*map(_spell, args), *(f"{key}={_spell(value)}" for key, value in kwargs.items())]
    return f"{name}: {', '.join(words)}"


def _spell(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_spell, value))})"
    if isinstance(value, list):
        return f"list{list(np.shape(value))}"
    if not isinstance(value, type) and hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return str(getattr(value, "__name__", value))
