"""What measuring needs to know about a GPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from autotune.runtime import cuda


class CudaRig:
    """Times come from CUDA events, so they cover the gaps between launches as well as the kernels."""

    arrays = cuda.cupy
    block_elements = 1 << 26
    periods_a_cycle = 8  # a row's order of summation depends on where it starts in a 16-byte access

    def __init__(self, device: str, threads: int | None) -> None:
        index = _index(device)
        self.device = cuda.device(index)
        self.target = self.device.target()
        self.arrays.cuda.Device(index).use()
        self._start, self._stop = self.arrays.cuda.Event(), self.arrays.cuda.Event()
        self._is_flushed = False

    def allocate(self, size: int, is_output: bool) -> Any:
        return self.arrays.empty(size, "uint8")

    def view(
        self, memory: Any, offset: int, bits: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        return self.arrays.ndarray(shape, f"uint{bits}", memory.data + offset, strides)

    def upload(self, array: NDArray[Any]) -> Any:
        return self.arrays.asarray(array)

    def download(self, array: Any) -> NDArray[Any]:
        host: NDArray[Any] = array.get()
        return host

    def seconds(self, kernel: Callable[[], object], calls: int) -> float:
        if not self._is_flushed:
            kernel()  # like a flush, this keeps the GPU busy while the first timed call is queued
        self._is_flushed = False
        self._start.record()
        for _ in range(calls):
            kernel()
        self._stop.record()
        self._stop.synchronize()
        return float(self.arrays.cuda.get_elapsed_time(self._start, self._stop)) / 1000

    def flush(self) -> None:
        """Read twice the L2 cache's size. Writing would leave lines that the next kernel must write back."""
        self._ballast.max()
        self._is_flushed = True

    @cached_property
    def _ballast(self) -> Any:
        return self.arrays.ones(self.target.l2_bytes // 2, "float32")


def memory_bytes(device: str) -> int:
    cuda.device(_index(device))  # it says what is wrong if there is no such GPU
    return int(cuda.cupy.cuda.runtime.getDeviceProperties(_index(device))["totalGlobalMem"])


def _index(device: str) -> int:
    return int(device.partition(":")[2])
