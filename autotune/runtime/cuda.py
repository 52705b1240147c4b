"""A GPU as a device. CuPy owns the memory, loads the PTX, and launches it on its current stream."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from autotune.runtime import cache as disk
from autotune.runtime.devices import Launcher
from autotune.runtime.native.records import bits
from schedules.dtypes import DType
from schedules.plan import Array
from schedules.schedule import CudaLaunch, Schedule, Variant
from schedules.target import CudaTarget

try:
    import cupy
except ImportError as error:
    raise RuntimeError('CUDA needs CuPy: run `pip install ".[cuda]"` in the autotune folder') from error

__all__ = ["Gpu", "arrays", "cupy", "device"]

OLDEST_CAPABILITY = 75


@cache
def device(index: int) -> Gpu:
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"CUDA needs an NVIDIA GPU and its driver: install the driver ({error})"
        ) from error
    if index >= count:
        raise ValueError(f"device must be cuda:0 to cuda:{count - 1}, got cuda:{index}")
    return Gpu(index)


def arrays(array: Any) -> Gpu:
    return device(array.data.device_id)


class _Parameters(threading.local):
    """A launch's words, and the table of their addresses that the driver reads. Each thread has its own."""

    def __init__(self, count: int) -> None:
        cupy.cuda.runtime.memGetInfo()  # a new thread has no context until it has used the runtime
        self.words = (ctypes.c_int64 * count)()
        self.table = ctypes.addressof(self.words) + 8 * np.arange(count, dtype=np.uint64)
        self.address = self.table.ctypes.data


def _cupy_stream() -> int:
    handle: int = cupy.cuda.get_current_stream().ptr
    return handle


class Gpu:
    """Both the device and its CuPy arrays."""

    signature = attrgetter("dtype", "shape", "strides", "data.device_id")
    address = attrgetter("data.ptr")

    def __init__(self, index: int) -> None:
        self.device, self._index = f"cuda:{index}", index
        facts = cupy.cuda.runtime.getDeviceProperties(index)
        name, capability = facts["name"].decode(), 10 * facts["major"] + facts["minor"]
        if capability < OLDEST_CAPABILITY:
            raise RuntimeError(
                f"kernels need compute capability 7.5 or later, but {name} has {capability / 10}"
            )
        sizes = (facts[key] for key in ("multiProcessorCount", "sharedMemPerBlockOptin", "l2CacheSize"))
        self._target = CudaTarget(name, capability, *sizes)
        self._modules: dict[Variant[Any], Any] = {}
        self._load = lru_cache(maxsize=8)(self._load_ptx)

    def target(self, threads: int | None = None) -> CudaTarget:
        return self._target

    def bind(
        self, schedule: Schedule[Any], arrays: Sequence[Any], scalars: Sequence[float]
    ) -> Callable[[], None]:
        launch = self._launcher(schedule, self._load(disk.compile_schedule(schedule)))
        scratch = self._on_device(cupy.empty)(schedule.scratch_bytes, np.uint8)
        words = (*map(self.address, arrays), *map(bits, scalars), self.address(scratch), *schedule.parameters)

        def run(alive: object = (arrays, scratch)) -> None:
            launch(words)

        return run

    def launcher(self, schedule: Schedule[Any], stream: Callable[[], int] = _cupy_stream) -> Launcher:
        """`stream` gives the handle of another library's current stream, to use in place of CuPy's."""
        if schedule.variant not in self._modules:
            self._modules[schedule.variant] = self._load_ptx(disk.compiled(schedule))
        return self._launcher(schedule, self._modules[schedule.variant], stream)

    def describe(self, array: Any) -> Array:
        return Array(DType(array.dtype.name), array.shape, array.strides)

    def convert(self, value: Any) -> Any:
        if not isinstance(value, cupy.ndarray):
            return self._on_device(cupy.asarray)(value)
        if value.data.device_id != self._index:
            raise TypeError(f"expected an array on {self.device}, got one on cuda:{value.data.device_id}")
        return value

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def allocator(self, array: Array) -> Callable[[], Any]:
        order = sorted(range(len(array.shape)), key=lambda axis: -array.strides[axis])
        empty = partial(cupy.ndarray, tuple(array.shape[axis] for axis in order), array.dtype.numpy)
        if order == sorted(order) or not math.prod(array.shape):
            return self._on_device(partial(cupy.ndarray, array.shape, array.dtype.numpy))
        back = np.argsort(order).tolist()
        return self._on_device(lambda: empty().transpose(back))

    def _load_ptx(self, ptx: bytes) -> Any:
        module = cupy.cuda.Module()
        self._on_device(module.load)(ptx)
        return module

    def _launcher(
        self, schedule: Schedule[CudaLaunch], module: Any, stream: Callable[[], int] = _cupy_stream
    ) -> Launcher:
        """It goes round CuPy's kernel objects, which would make an object of every word at every launch."""
        calls = []
        for launch in schedule.launches:
            function = module.get_function(launch.function)
            if launch.shared_bytes:  # one kernel serves many lengths, so let it have all that it could need
                self._on_device(self._allow_all_shared_memory)(function)
            geometry = launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes
            calls.append(partial(cupy.cuda.driver.launchKernel, function.ptr, *geometry))
        program = schedule.variant.program
        count = len(program.operands) + program.scalar_count + 1 + len(schedule.parameters)
        parameters, pack = self._on_device(_Parameters)(count), struct.Struct(f"{count}q").pack_into

        def launch_all(words: tuple[int, ...], alive: object = module) -> None:
            pack(parameters.words, 0, *words)
            handle = stream()
            for call in calls:
                call(handle, parameters.address, 0)

        return self._on_device(launch_all)

    def _allow_all_shared_memory(self, function: Any) -> None:
        driver = cupy.cuda.driver
        static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
        most = self._target.shared_bytes - static
        driver.funcSetAttribute(function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most)

    def _on_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """CuPy works on its current device, which with several GPUs need not be this one."""
        if cupy.cuda.runtime.getDeviceCount() == 1:
            return function

        def switched(*arguments: Any) -> Any:
            with cupy.cuda.Device(self._index):
                return function(*arguments)

        return switched
