"""The templates' front door: a workload's space, its default config, and a config's schedule."""

from __future__ import annotations

from typing import Any

from schedules.schedule import Schedule
from schedules.space import Config, Space
from schedules.target import Target
from schedules.workload import Workload

#: Raise this when a change to a template alters what a config's time would be.
REVISION = 1


def space(workload: Workload, target: Target) -> Space:
    raise NotImplementedError


def default(workload: Workload, target: Target) -> Config:
    """A legal config that needs no tuning. Neighbouring sizes share a few of them."""
    raise NotImplementedError


def schedule(
    workload: Workload, target: Target, config: Config, *, specialised: bool, aligned: bool = True
) -> Schedule[Any]:
    """Apply a legal config.

    `specialised` compiles the inner extents in, which is for tuned workloads: other sizes share code.
    `aligned` promises a GPU that every array starts on a multiple of 16 bytes.
    """
    raise NotImplementedError
