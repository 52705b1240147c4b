"""The CPU as a device."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from autotune.runtime import cache, jit, memory
from autotune.runtime.devices import NUMPY
from autotune.runtime.host import MAX_THREADS, cpu_target
from autotune.runtime.native import library, pool, records
from autotune.runtime.native.records import ARENA_SLOT, ZERO_SLOT, Word
from schedules.schedule import CpuLaunch, Schedule

target = cpu_target

Compile = Callable[[Schedule[Any]], bytes]


def bind(schedule: Schedule[Any], arrays: Sequence[Any], scalars: Sequence[float]) -> Callable[[], None]:
    """A callable that runs a schedule on these arrays, through the entry and the pool as a real call does."""
    code, launches = load(schedule, cache.compile_schedule)
    constants = [*map(NUMPY.address, arrays), *map(records.bits, scalars)]
    words = [*(Word(ZERO_SLOT, constant) for constant in constants), Word(ARENA_SLOT, 0)]
    words += [Word(ZERO_SLOT, parameter) for parameter in schedule.parameters]
    once = records.Loop(0, 1, [records.Stage(words, None, launches)])
    call = records.PreparedCall(loops=[once], releases_gil=True, owned=(code, tuple(arrays)))
    memory.reserve_arena(call, schedule.scratch_bytes, NUMPY)
    library.start_workers(call.threads)
    return library.new_entry([(records.pack(call),), None])


def load(
    schedule: Schedule[CpuLaunch], compile: Compile = cache.compiled
) -> tuple[jit.Library, list[records.Launch]]:
    """A schedule's linked code, and its launches, which hold for as long as that code is kept."""
    sizeless = dataclasses.replace(schedule, parameters=(), launches=(), scratch_bytes=0)
    code = _link(sizeless, frozenset(launch.function for launch in schedule.launches), compile)
    return code, [
        pool.launch_record(launch, code[launch.function], min(launch.threads, MAX_THREADS))
        for launch in schedule.launches
    ]


@lru_cache(maxsize=1024)
def _link(schedule: Schedule[Any], functions: frozenset[str], compile: Compile) -> jit.Library:
    return jit.link(compile(schedule), functions)
