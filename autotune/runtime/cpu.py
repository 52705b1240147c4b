"""The CPU as a device."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.runtime import cache, jit
from autotune.runtime.host import cpu_target
from schedules.schedule import Schedule

target = cpu_target


def bind(schedule: Schedule[Any], arrays: Sequence[Any], scalars: Sequence[float]) -> Callable[[], None]:
    library = jit.link(cache.compile_schedule(schedule), {launch.function for launch in schedule.launches})
    scratch = np.empty(schedule.scratch_bytes + 64, np.uint8)
    bits = [struct.unpack("q", struct.pack("d", s))[0] if isinstance(s, float) else s for s in scalars]
    words = [
        *(a.ctypes.data for a in arrays),
        *bits,
        -(-scratch.ctypes.data // 64) * 64,
        *schedule.parameters,
    ]
    block = (ctypes.c_int64 * len(words))(*words)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)

    def run(keep: object = (arrays, scratch)) -> None:
        for launch in schedule.launches:
            signature(library[launch.function])(block, 0, launch.tasks, 0)

    return run
