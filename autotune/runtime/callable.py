"""The cheapest Python object that both calls the native entry and has attributes."""

from __future__ import annotations

import ctypes
import sys
from functools import partial
from typing import Any, Self

from autotune.runtime.dispatch import Dispatcher, Policy

_HAVE_VECTORCALL = 1 << 11
_FLAGS_OFFSET_WORDS = 21  # of tp_flags in a type, on Python 3.11


class NativeCallable(partial[Any]):
    """Calling one runs no Python unless the native entry misses."""

    def __new__(cls, policy: Policy) -> Self:
        return super().__new__(cls, Dispatcher(policy).entry)

    def __init_subclass__(cls) -> None:
        # From Python 3.12 a subclass inherits this flag. Without it, each call builds a tuple and a dict.
        if sys.version_info < (3, 12) and "__call__" not in vars(cls):
            flags = ctypes.c_ulong.from_address(id(cls) + 8 * _FLAGS_OFFSET_WORDS)
            if flags.value == cls.__flags__:
                flags.value |= _HAVE_VECTORCALL

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """As an attribute of a class, it stays a plain function like NumPy's, and takes no `self`."""
        return self

    def __deepcopy__(self, memo: object = None) -> Self:
        """It is as immutable as a function, so a copy of a model may share it."""
        return self

    __copy__ = __deepcopy__
