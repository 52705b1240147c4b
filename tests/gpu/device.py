"""The emulator as the device "cuda:0", so that whole calls go through the run time as CuPy's would."""

import sys
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest

from autotune.runtime import devices
from autotune.runtime.host import named_target
from schedules.dtypes import DType
from schedules.plan import Array
from tests.gpu import emulator
from tests.gpu.machine import POISON


class EmulatedArray:
    """A NumPy array, `host`, that the run time takes for one on a GPU. The two share their memory."""

    def __init__(self, host):
        self.host, self.dtype, self.shape, self.strides = host, host.dtype, host.shape, host.strides
        self.size, self.min, self.max = host.size, host.min, host.max

    def get(self):
        return self.host


class EmulatedGpu:
    """Both the device and its arrays."""

    device = "cuda:0"
    signature = attrgetter("dtype", "shape", "strides")
    address = attrgetter("host.ctypes.data")

    def target(self, threads=None):
        return named_target("sm_80")  # the last with no clusters

    def bind(self, schedule, arrays, scalars):
        return partial(emulator.run, schedule, [array.host for array in arrays], scalars)

    def launcher(self, schedule):
        return partial(emulator.kernels(schedule).run, schedule)

    def describe(self, array):
        return Array(DType(array.dtype.name), array.shape, array.strides)

    def convert(self, value):
        return value if isinstance(value, EmulatedArray) else EmulatedArray(np.asarray(value))

    def copy(self, array):
        return EmulatedArray(array.host.copy(order="K"))

    def allocator(self, array):
        def allocate():
            memory = np.full(int(np.prod(array.shape)) * array.dtype.bytes + 64, POISON, np.uint8)
            first = -memory.ctypes.data % 64
            return EmulatedArray(np.ndarray(array.shape, array.dtype.numpy, memory, first, array.strides))

        return allocate


_GPU = EmulatedGpu()


@contextmanager
def emulated_gpu():
    """Put the emulator in CuPy's place. What this yields turns a NumPy array into an emulated one."""
    with pytest.MonkeyPatch.context() as patch:
        adapter = SimpleNamespace(device=lambda index: _GPU, arrays=lambda array: _GPU)
        patch.setitem(sys.modules, devices.ADAPTERS["cupy"], adapter)
        patch.setitem(devices.ADAPTERS, __name__.partition(".")[0], devices.ADAPTERS["cupy"])
        yield EmulatedArray
