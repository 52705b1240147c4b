"""The seams between the shared run time, each device, and each array library."""

from __future__ import annotations

import importlib
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from schedules.dtypes import DType
from schedules.plan import Array
from schedules.schedule import Schedule
from schedules.target import Target

if TYPE_CHECKING:
    from autotune.arguments import Function, Leaf
    from schedules.graph.promotion import Promotion

#: Starts a schedule's launches, given their arguments as signed 64-bit integers: the address of each
#: input and output, the bits of each scalar, the address of the scratch space, then the parameters.
Launcher = Callable[[tuple[int, ...]], object]

#: For each array library but NumPy, the module whose `arrays(array)` returns the array's `Arrays`.
ADAPTERS = {"cupy": "autotune.runtime.cuda", "torch": "autotune.pytorch.tensors"}


class Device(Protocol):
    """What tuning needs of a processor."""

    def target(self, threads: int | None = None) -> Target: ...

    def bind(
        self, schedule: Schedule[Any], arrays: Sequence[Any], scalars: Sequence[float]
    ) -> Callable[[], None]:
        """Compile a candidate, without caching it, into a callable that runs it as a real call would.

        `arrays` are the inputs and then the outputs. Only their addresses are used.
        """


class Arrays(Protocol):
    """One library's arrays on one device.

    On every repeated call the native entry calls `signature` and `address` on each array, an allocator
    for each result, and a launcher for each step. No other Python runs, so these are best written in C:
    an `attrgetter` or a `partial`, say.
    """

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""

    @property
    def signature(self) -> Callable[[Any], Hashable]:
        """Gives equal values only for arrays of one dtype, shape, strides and device."""

    @property
    def address(self) -> Callable[[Any], int]:
        """Gives the address of an array's first element."""

    @property
    def launcher(self) -> Callable[[Schedule[Any]], Launcher] | None:
        """Loads a schedule. None on the CPU, where the native entry runs the launches itself."""

    def describe(self, array: Any) -> Array: ...

    def convert(self, value: Any) -> Any:
        """One of these arrays as it is; anything else as one of them, or a TypeError."""

    def copy(self, array: Any) -> Any: ...

    def allocator(self, array: Array) -> Callable[[], Any] | None:
        """A maker of uninitialised arrays with this dense layout, aligned to 64 bytes.

        None for NumPy, whose arrays the native entry makes itself.
        """


class Framework(ABC):
    """What `Arrays` adds for a library that differentiates, and does not follow NumPy's conventions."""

    @property
    @abstractmethod
    def promotion(self) -> Promotion: ...

    @abstractmethod
    def probes(self) -> Sequence[tuple[Callable[[Any], object], object]]:
        """Questions to an array, with their answers, for the part of a signature that DLPack leaves out."""

    @abstractmethod
    def mode_test(self) -> Callable[[], bool] | None:
        """Tells whether the library is still in its present mode. None if probes do not suffice in that."""

    @abstractmethod
    def planning(self) -> AbstractContextManager[object]:
        """The mode to trace a function in, in which a closed-over array cannot hide that it is tracked."""

    @abstractmethod
    def is_tracked(self, array: Any) -> bool:
        """Whether a call on this array must go through `track`. The array's signature must tell too."""

    @abstractmethod
    def track(self, run: Callable[[], Any], function: Function, leaves: Sequence[Leaf]) -> Any:
        """Return `run()`, during which no array is tracked, as the result of `function` on the leaves."""

    @abstractmethod
    def mark_written(self, array: Any) -> None:
        """Called on each `out` before a kernel writes to it."""

    @abstractmethod
    def apply_guard(self, check: Callable[[Any], None], array: Any) -> None:
        """Call `check` on an array's values, as a NumPy array."""


class _NumpyArrays:
    device = "cpu"
    signature = attrgetter("dtype", "shape", "strides")
    launcher = None

    def address(self, array: Any) -> int:
        """A NumPy scalar serves as a 0-d array: its value follows the object's header."""
        return id(array) + object.__basicsize__ if isinstance(array, np.generic) else int(array.ctypes.data)

    def describe(self, array: Any) -> Array:
        return Array(as_dtype(array.dtype), array.shape, array.strides)

    def convert(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(value, masked.MaskedArray):
            raise TypeError("expected a plain array, got a masked one: fill it, or use softmax's mask=")
        array = np.asarray(value)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def allocator(self, array: Array) -> None:
        return None


NUMPY: Arrays = _NumpyArrays()


def as_dtype(dtype: np.dtype[Any]) -> DType:
    try:
        return DType(dtype.name)
    except ValueError:
        raise TypeError(f"expected a bool, integer or float dtype of up to 64 bits, got {dtype}") from None


def device(name: str) -> Device:
    kind, _, index = canonical_name(name).partition(":")
    if kind == "cpu":
        from autotune.runtime import cpu

        return cpu
    gpu: Device = importlib.import_module("autotune.runtime.cuda").device(int(index))
    return gpu


def canonical_name(name: str) -> str:
    """A device's name as "cpu" or "cuda:N"."""
    match = re.fullmatch(r"(cpu)|cuda(?::(\d+))?", str(name).strip().lower())
    if not match:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {name!r}")
    return match[1] or f"cuda:{int(match[2] or 0)}"


def foreign_arrays(value: object) -> Arrays | None:
    """The library and device of an array that is not NumPy's. No library is imported to find out."""
    for kind in type(value).__mro__:
        adapter = ADAPTERS.get(kind.__module__.partition(".")[0])
        if adapter:
            arrays: Arrays | None = importlib.import_module(adapter).arrays(value)
            return arrays
    return None
