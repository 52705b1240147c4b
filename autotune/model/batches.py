"""Time many configs of one workload in one short race, so that they share the default's turns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

from autotune.log.record import Record, Role, Setting, logged_target
from autotune.measure.measurer import Measurer, TuningError
from autotune.measure.protocol import Effort, Failure, Job
from autotune.tuning import verdicts
from schedules import templates
from schedules.space import Config
from schedules.target import Target

_BRIEF = Effort(least_rounds=2, most_rounds=3, seconds=0.6)


class Batches:
    """`turn()` is held while kernels are timed, and not while they are compiled."""

    def __init__(
        self,
        job: Job,
        label: str,
        target: Target,
        measurer: Measurer,
        turn: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.job, self.label = job, label
        self._measurer, self._turn = measurer, turn
        self._setting = Setting(job.workload, logged_target(target), templates.REVISION, job.cache)
        self.default = templates.default(job.workload, target)
        self.records: list[Record] = []

    def is_new(self, config: Config) -> bool:
        return config != self.default and all(config != record.config for record in self.records)

    def fastest(self, count: int) -> list[Config]:
        trials = [record for record in self.records if record.role == "trial" and record.timing]
        return [record.config for record in sorted(trials, key=lambda record: record.cost or 0)[:count]]

    def measure(self, configs: Sequence[Config], *, twice: bool = False, effort: Effort = _BRIEF) -> None:
        """Make a trial of each new config. `twice` then times them all again, as finalists."""
        new = [
            config for n, config in enumerate(configs) if self.is_new(config) and config not in configs[:n]
        ]
        try:
            self._measurer.admit(self.job, self.default)  # on a GPU, the first check compiles CuPy's kernels
            try:
                self.race(new, "trial", effort)
            except Failure:  # nobody knows whose it was
                new = list(filter(self._admit, new))
                self.race(new, "trial", effort)
        except Failure as failure:
            raise TuningError(f"{self.label} failed with {failure}") from None
        if twice:
            with suppress(Failure):
                self.race(new, "finalist", effort)

    def race(self, configs: Sequence[Config], role: Role, effort: Effort) -> None:
        """Time configs in turn with the default, which is recorded once in each role."""
        runners = [*configs, self.default]
        self._measurer.compile(self.job, runners)
        with self._turn():
            samples = self._measurer.race(self.job, runners, effort)
        has_default = any(record.role == role and record.config == self.default for record in self.records)
        self.records += [
            verdicts.timed(
                self._setting, self.label, config, role, rounds, verdicts.speedup(rounds, samples[-1])
            )
            for config, rounds in zip(configs if has_default else runners, samples, strict=False)
        ]

    def _admit(self, config: Config) -> bool:
        try:
            self._measurer.admit(self.job, config)
        except Failure as failure:
            self.records.append(verdicts.failed(self._setting, self.label, config, "trial", failure))
            return False
        return True
