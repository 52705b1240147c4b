"""The kernels that a call would run, here or on named hardware."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autotune.cli.cases import Case
from autotune.cli.other_runs import Run
from autotune.kernel import loaded_config
from autotune.log.lookup import Choice, choose
from autotune.runtime import devices
from autotune.runtime.host import named_target
from schedules import templates
from schedules.records import describe
from schedules.schedule import Schedule
from schedules.target import CpuTarget, Target
from schedules.workload import Workload


@dataclass(frozen=True)
class Kernel:
    workload: Workload
    target: Target
    choice: Choice

    @property
    def schedule(self) -> Schedule[Any]:
        config, specialised = self.choice.config, self.choice.is_specialised
        return templates.schedule(self.workload, self.target, config, specialised=specialised)

    def to_json(self) -> dict[str, Any]:
        return {
            "workload": describe(self.workload),
            "target": self.target.name,
            "origin": self.choice.origin,
            "config": self.choice.config,
        }


def kernels(case: Case, target_name: str | None, log: Path | None, missing: str) -> list[Kernel]:
    target = _target(case, target_name)
    return [Kernel(each, target, choose(each, target, log, missing)) for each in case.work.workloads]


def schedules(case: Case, found: list[Kernel], log: Path | None) -> Iterator[Schedule[Any]]:
    """All the code that an entry needs, at each of its sizes. `found` is its own kernels."""
    yield from (kernel.schedule for kernel in found)
    kept = [(kernel.workload, kernel.choice) for kernel in found if case.is_loaded]
    for run in (Run(case.work.workloads), *case.others) if found else ():
        for number, workload in enumerate(run.workloads):
            target = found[0].target
            config, specialised = loaded_config(workload, target, kept, number, log)
            yield templates.schedule(
                workload, target, config, specialised=specialised, alignment=run.alignment
            )


def _target(case: Case, name: str | None) -> Target:
    work = case.work
    if not name:
        return devices.device(work.device).target(work.threads)
    target = named_target(name)
    if isinstance(target, CpuTarget) and work.threads:
        return replace(target, threads=min(target.threads, work.threads))
    return target
