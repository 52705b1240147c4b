"""The kernels that a call would run, here or on named hardware."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.cli.cases import Case
from autotune.log.lookup import Choice, choose
from autotune.runtime import devices
from autotune.runtime.host import named_target
from schedules import templates
from schedules.records import describe
from schedules.schedule import Schedule
from schedules.target import Target
from schedules.workload import Workload


@dataclass(frozen=True)
class Kernel:
    workload: Workload
    target: Target
    choice: Choice

    @property
    def schedule(self) -> Schedule[Any]:
        is_tuned = self.choice.origin == "tuned"
        return templates.schedule(self.workload, self.target, self.choice.config, specialised=is_tuned)

    def to_json(self) -> dict[str, Any]:
        return {
            "workload": describe(self.workload),
            "target": self.target.name,
            "origin": self.choice.origin,
            "config": self.choice.config,
        }


def kernels(case: Case, target_name: str | None, log: Path | None, missing: str) -> list[Kernel]:
    target = named_target(target_name) if target_name else devices.device(case.call.device).target()
    workloads = [step.workload for step in case.call.plan.steps]
    return [Kernel(workload, target, choose(workload, target, log, missing)) for workload in workloads]
