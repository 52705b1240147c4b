"""Measuring as the tuner sees it: ask for times, and get them or a named Failure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autotune.measure.process import Process
from autotune.measure.protocol import Effort, Failure, Job, Rounds
from schedules.space import Config

#: A request may take this long for each config in it, and a second more for so many elements.
LIMIT_SECONDS, _ELEMENTS_A_SECOND = 10.0, 5e6
_PREPARE_SECONDS = 60.0
#: LLVM never frees all that it allocates, so a child retires after this many requests.
_REQUESTS_A_CHILD = 256


class TuningError(RuntimeError):
    """Nothing could be measured."""


class Measurer:
    """Keeps one child, which it replaces whenever a candidate may have damaged it."""

    def __init__(self) -> None:
        self._process: Process | None = None
        self._job: Job | None = None
        self._is_preparing = False
        self._requests = 0

    def prepare(self, job: Job) -> None:
        """Have the child start on a job's arrays and reference, without waiting for it."""
        if self._requests >= _REQUESTS_A_CHILD or (self._is_preparing and job != self._job):
            self.close()
        if job != self._job:
            self._process = self._process or Process()
            self._process.send(_PREPARE_SECONDS + _limit_seconds(job), do="prepare", job=job.to_json())
            self._job, self._is_preparing = job, True

    def admit(self, job: Job, config: Config) -> None:
        """Compile and check one config, so that its failure in a race is not laid at another's door."""
        self._ask(job, _limit_seconds(job), do="admit", config=config)

    def compile(self, job: Job, configs: Sequence[Config]) -> None:
        """Compile configs for the next race and run none, so that another child may use a GPU meanwhile."""
        self._ask(job, LIMIT_SECONDS * len(configs), do="compile", configs=configs)

    def race(self, job: Job, configs: Sequence[Config], effort: Effort) -> list[Rounds]:
        """Time configs in turn. Each is compiled and checked first, if this child has not done so."""
        limit_seconds = _limit_seconds(job) * max(len(configs) - 1, effort.least_rounds // 3, 1)
        reply = self._ask(job, limit_seconds, do="race", configs=configs, effort=effort.to_json())
        samples: list[Rounds] = reply["samples"]
        return samples

    def close(self) -> None:
        if self._process:
            self._process.kill()
        self._process, self._job, self._is_preparing, self._requests = None, None, False, 0

    def _ask(self, job: Job, limit_seconds: float, **request: Any) -> dict[str, Any]:
        try:
            process = self._ready(job)
        except TuningError:  # once may be bad luck, such as the kernel's choice of a process to kill
            process = self._ready(job)
        self._requests += 1
        process.send(limit_seconds, **request)
        try:
            return process.receive()
        except Failure as failure:
            if failure.kind != "compile_error" or not process.is_alive:
                self.close()
            raise

    def _ready(self, job: Job) -> Process:
        self.prepare(job)
        assert self._process
        if self._is_preparing:
            try:
                self._process.receive()
            except Failure as failure:
                self.close()
                raise TuningError(f"the measuring process could not start: {failure.cause}") from None
            self._is_preparing = False
        return self._process


def _limit_seconds(job: Job) -> float:
    return LIMIT_SECONDS + job.workload.elements / _ELEMENTS_A_SECOND
