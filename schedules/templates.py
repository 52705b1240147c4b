"""The templates' front door: a workload's space, its default config, and a config's schedule.

The CUDA templates are imported on first use, which spares a CPU's first call the time.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from schedules.cpu import default as cpu_default
from schedules.cpu import features as cpu_features
from schedules.cpu import space as cpu
from schedules.features import Features, beside_default
from schedules.schedule import Schedule
from schedules.space import Config, Space
from schedules.target import CpuTarget, Target
from schedules.workload import Workload

#: Raise this when a change to a template alters which of the existing configs are fastest.
REVISION = 1


def space(workload: Workload, target: Target) -> Space:
    if isinstance(target, CpuTarget):
        return cpu.space(workload, target)
    from schedules.cuda import space as cuda

    return cuda.space(workload, target)


def default(workload: Workload, target: Target) -> Config:
    """A legal config that needs no tuning. Neighbouring sizes share a few of them."""
    if isinstance(target, CpuTarget):
        return cpu_default.default(workload, target)
    from schedules.cuda import default as cuda_default

    return cuda_default.default(workload, target)


def features(workload: Workload, target: Target, config: Config) -> Features:
    """What a legal config does to a workload, for the cost model. A kind of device has one set of names."""
    own = _own_features(workload, target, config)
    return own | beside_default(own, config, *_default_features(workload, target))


def _own_features(workload: Workload, target: Target, config: Config) -> Features:
    if isinstance(target, CpuTarget):
        return cpu_features.features(workload, target, config)
    from schedules.cuda import features as cuda_features

    return cuda_features.features(workload, target, config)


@lru_cache(maxsize=256)
def _default_features(workload: Workload, target: Target) -> tuple[Features, Config]:
    config = default(workload, target)
    return _own_features(workload, target, config), config


def schedule(
    workload: Workload, target: Target, config: Config, *, specialised: bool, alignment: int = 16
) -> Schedule[Any]:
    """Apply a legal config.

    `specialised` compiles the inner extents in, which is for tuned workloads: other sizes share code.
    `alignment` promises a GPU that every array starts on a multiple of that many bytes, 16 at most.
    """
    if isinstance(target, CpuTarget):
        return cpu.schedule(workload, target, config, specialised)
    from schedules.cuda import space as cuda

    return cuda.schedule(workload, target, config, specialised, alignment)
