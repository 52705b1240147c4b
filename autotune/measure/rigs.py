"""All that measuring needs to know about a kind of device. The rest is written against NumPy's API."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from autotune.arguments import Call, Spec
from autotune.runtime import devices, host
from autotune.runtime.native.records import LAG_BYTES
from schedules import templates
from schedules.target import PAGE_BYTES

if TYPE_CHECKING:
    from autotune.measure.cuda_rig import CudaRig


class CpuRig:
    """Arrays on a rig hold only bit patterns, as unsigned integers, so it needs no bfloat16."""

    arrays = np
    #: How many elements to fill or compare at one go. This many stay in the cache.
    block_elements = 1 << 17
    #: After how many periods of the inputs' rows the outputs repeat bit for bit.
    periods_a_cycle = 1

    def __init__(self, device: str, threads: int | None) -> None:
        self.device = devices.device(device)
        self.target = self.device.target(threads)

    def allocate(self, size: int, is_output: bool) -> Any:
        """`size` bytes. An output lies behind the inputs in its page, as a call's result does."""
        memory = np.empty(size + PAGE_BYTES, np.uint8)
        return memory[-(memory.ctypes.data + is_output * LAG_BYTES) % PAGE_BYTES :][:size]

    def view(
        self, memory: Any, offset: int, bits: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        return np.ndarray(shape, f"uint{bits}", memory, offset, strides)

    def upload(self, array: NDArray[Any]) -> Any:
        return array

    def download(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def seconds(self, kernel: Callable[[], object], calls: int) -> float:
        """How long so many calls take in all."""
        repeats = itertools.repeat(None, calls)
        start = time.perf_counter()
        for _ in repeats:
            kernel()
        return time.perf_counter() - start

    def flush(self) -> None:
        """Push the workload's data out of every cache."""
        self._sweep()

    @cached_property
    def _sweep(self) -> Callable[[], None]:
        """A kernel over more memory than the caches hold. Unlike NumPy, it reaches every core's own cache."""
        target = host.cpu_target(getattr(self.target, "threads", None))
        size = max(2 * target.l3_bytes, 8 * target.threads * target.l2_bytes)
        columns = 1024
        ballast = np.ones((size // (4 * columns), columns), np.float32)
        (step,) = Call.of("sum(x, axis=-1)", [Spec(ballast.shape)], {}).plan.steps
        config = templates.default(step.workload, target)
        schedule = templates.schedule(step.workload, target, config, specialised=False)
        return self.device.bind(schedule, [ballast, np.empty(len(ballast), np.float32)], [])


Rig: TypeAlias = "CpuRig | CudaRig"


def rig_for(device: str, threads: int | None = None) -> Rig:
    if device == "cpu":
        return CpuRig(device, threads)
    from autotune.measure.cuda_rig import CudaRig

    return CudaRig(device, threads)


def memory_bytes(device: str) -> int:
    if device == "cpu":
        return host.memory_bytes()
    from autotune.measure import cuda_rig

    return cuda_rig.memory_bytes(device)
