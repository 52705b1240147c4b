"""What the tuner and its child say to each other: one line of JSON for each request and each reply."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from autotune.log.record import Cache
from schedules.records import workload_from_json, workload_to_json
from schedules.workload import Workload

#: Starts a reply. Anything else that the child prints is kept to explain a crash.
REPLY = "reply "

Kind = Literal["compile_error", "crash", "timeout", "wrong_result"]

#: For each round of a race, the seconds a call took in each batch.
Rounds = list[list[float]]


class Failure(Exception):
    """A candidate failed. `kind` becomes the trial's status in the log."""

    def __init__(self, kind: Kind, cause: str) -> None:
        super().__init__(f"{kind}: {cause}")
        self.kind, self.cause = kind, cause


@dataclass(frozen=True)
class Job:
    """A workload, and the conditions to measure it under."""

    workload: Workload
    scalars: tuple[float, ...]
    device: str
    threads: int | None
    cache: Cache

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"workload": workload_to_json(self.workload)}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Job:
        workload, scalars = workload_from_json(fields["workload"]), tuple(fields["scalars"])
        return Job(workload, scalars, fields["device"], fields["threads"], fields["cache"])


@dataclass(frozen=True)
class Effort:
    """How long a race goes on: `most_rounds`, or `least_rounds` if those take more than `seconds`."""

    least_rounds: int
    most_rounds: int
    seconds: float
    #: It ends early if the first kernel's speed-up over the last stays below this.
    hopeless_speedup: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
