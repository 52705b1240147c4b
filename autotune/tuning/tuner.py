"""The tuning of one workload: trials one at a time, then a final that names the winner."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from autotune.log import reading, writing
from autotune.log.index import index
from autotune.log.lookup import borrow
from autotune.log.record import OK, Record, Role, Setting, logged_target, winner
from autotune.measure.measurer import Measurer, TuningError
from autotune.measure.protocol import Effort, Failure, Job, Rounds
from autotune.measure.timing import median_interval, speedups
from autotune.runtime import devices
from autotune.tuning import verdicts
from autotune.tuning.standings import FINALISTS, Standings
from schedules import templates
from schedules.schedule import CpuLaunch
from schedules.space import Config

if TYPE_CHECKING:
    from autotune.search import Search

_TRIAL = Effort(least_rounds=3, most_rounds=7, seconds=0.05)
_HEAT = Effort(least_rounds=5, most_rounds=21, seconds=0.5)
_DUEL = Effort(least_rounds=11, most_rounds=41, seconds=0.3)
#: A trial is dropped early when it is this much slower than the last that would make the final.
_HOPELESS = 1.1
#: What twice the threads must gain in the final: they take cores from other work, and suffer from it.
_DOUBLING_THREADS = 1.1
#: What the pool adds to a call when the other cores are busy, as they seldom are while tuning.
_BUSY_POOL_SECONDS = 1.2e-6
#: How many neighbours' winners open the search, and how much further off than a look-up would borrow.
_SEEDS, _SEED_REACH = 4, 3
#: After so many failures and no success, the fault is not the configs'.
_PATIENCE = 6


class Tuner:
    """Every config is timed in turn with the default one, and judged by its speed-up over that.

    So times stay comparable while the machine's speed drifts, and from one run to the next.
    """

    def __init__(
        self, job: Job, label: str, log: reading.LogPath, measurer: Measurer, strategy: str, seed: int | None
    ) -> None:
        self.job, self.label = job, label
        self._log, self._measurer, self._strategy, self._seed = log, measurer, strategy, seed
        self._target = target = devices.device(job.device).target(job.threads)
        self._setting = Setting(job.workload, logged_target(target), templates.REVISION, job.cache)
        self._space = templates.space(job.workload, target)
        self.default = templates.default(job.workload, target)
        # Configs are rebuilt from the space's own values. Sorting makes the lines' order of no account.
        earlier = [
            replace(record, config=self._space.closest(record.config))
            for record in sorted(reading.read(log, job.workload).records, key=lambda record: record.time)
            if record.setting == self._setting and record.config in self._space
        ]
        trials = [record for record in earlier if record.role == "trial"]
        self._history = [(record.config, record.cost) for record in trials]
        self._named = named = winner(record for record in earlier if record.role == "winner")
        self._is_settled = named is not None and all(trial.time < named.time for trial in trials)
        #: Of every trial of this workload under these conditions.
        self.standings = Standings(trials)
        #: How many of this run's trials ended in each way.
        self.statuses = Counter[str]()
        self.is_exhausted = False
        self._first_failure: Record | None = None
        self._trial_seconds = 0.0

    @property
    def final_seconds(self) -> float:
        """Roughly how long `finish` will take."""
        return self._trial_seconds * min(2 * self.standings.count, FINALISTS + 3)

    def trial(self) -> Record | None:
        """Measure and log one more config, unless none is left."""
        self._measurer.prepare(self.job)  # the child gets ready while optuna and xgboost are imported
        config = self._search.ask()
        if config is None:
            self.is_exhausted = True
            return None
        start = time.monotonic()
        record = self._measure(config)
        seconds = time.monotonic() - start
        self._trial_seconds = min(self._trial_seconds or seconds, seconds)
        writing.append(self._log, [record])
        self.standings.add(record)
        self.statuses[record.status] += 1
        self._search.tell(config, record.cost)
        if self.statuses.total() >= _PATIENCE and not self.standings.best:
            raise self._all_failed(self.statuses)
        return record

    def finish(self) -> Record:
        """Name the winner. Unless a config is surely faster than the default, that is the default."""
        if self._named and self._is_settled and not self.statuses:
            return self._named
        configs = [self.default]
        for record in (self._named, self.standings.best, *self.standings.finalists):
            if record and record.config not in configs:
                configs.append(record.config)
        try:
            return self._final(configs)
        except Failure:  # it struck in mid-race, so nobody knows whose it was
            try:
                return self._final(configs)
            except Failure as failure:
                raise TuningError(f"the final of {self.label} failed twice, with {failure}") from None

    @cached_property
    def _search(self) -> Search:
        from autotune.search import Search

        seeds = borrow(index(self._log), self.job.workload, self._target, _SEED_REACH)
        return Search(
            self._space,
            strategy=self._strategy,
            seed=self._seed,
            history=self._history,
            keeps_study=False,
            first=[self.default, *itertools.islice(seeds, _SEEDS)],
            **(self._guidance() if self._strategy == "xgboost" else {}),
        )

    def _guidance(self) -> dict[str, Any]:
        from autotune.model.prior import guidance, prior_model

        workload = self.job.workload
        return guidance(workload, self._target, prior_model(workload, self._target, self._log))

    @cached_property
    def _default_works(self) -> bool:
        try:
            self._measurer.admit(self.job, self.default)
        except Failure:
            return False
        return True

    def _measure(self, config: Config) -> Record:
        try:
            if config == self.default or not self._default_works:
                (rounds,) = self._measurer.race(self.job, [config], _TRIAL)
                return self._timed(config, "trial", rounds, 1.0 if config == self.default else None)
            bar = min((record.speedup or 0 for record in self.standings.finalists), default=0)
            effort = replace(_TRIAL, hopeless_speedup=bar / _HOPELESS)
            rounds, reference = self._measurer.race(self.job, [config, self.default], effort)
        except Failure as failure:
            return self._failed(config, "trial", failure)
        return self._timed(config, "trial", rounds, verdicts.speedup(rounds, reference))

    def _final(self, configs: list[Config]) -> Record:
        """A heat picks the challenger. Its luck there would bias the verdict, so a fresh duel gives that."""
        failures = []
        for config in configs:
            try:
                self._measurer.admit(self.job, config)
            except Failure as failure:
                failures.append(self._failed(config, "finalist", failure))
        writing.append(self._log, failures)
        configs = [config for config in configs if all(config != record.config for record in failures)]
        if not configs:
            kinds = Counter({kind: count for kind, count in self.statuses.items() if kind != OK})
            raise self._all_failed(kinds or Counter(record.status for record in failures))

        heat = list(zip(configs, self._measurer.race(self.job, configs, _HEAT), strict=True))
        reference = heat[0][1] if configs[0] == self.default else None
        records = [
            self._timed(
                config, "finalist", rounds, verdicts.speedup(rounds, reference) if reference else None
            )
            for config, rounds in heat
        ]
        best = min(records, key=self._price)
        if best.config == self.default:
            best = replace(best, interval=(1.0, 1.0))
        elif reference:
            rounds, reference = self._measurer.race(self.job, [best.config, self.default], _DUEL)
            ratios = speedups(rounds, reference)
            interval = median_interval(ratios)
            best = replace(
                self._timed(best.config, "finalist", rounds, statistics.median(ratios)), interval=interval
            )
            if interval[0] <= 1:
                records.append(best)
                best = replace(self._timed(self.default, "finalist", reference, 1.0), interval=(1.0, 1.0))
        best = replace(best, role="winner")
        writing.append(self._log, [*records, best])
        return best

    def _price(self, record: Record) -> float:
        launches = templates.schedule(
            self.job.workload, self._target, record.config, specialised=True
        ).launches
        threads = max((launch.threads for launch in launches if isinstance(launch, CpuLaunch)), default=1)
        if record.cost is None or record.timing is None:
            return math.inf
        handing_over = (threads > 1) * _BUSY_POOL_SECONDS / record.timing.p50
        return record.cost * (1 + handing_over) * math.pow(_DOUBLING_THREADS, math.log2(threads))

    def _timed(self, config: Config, role: Role, rounds: Rounds, speedup: float | None) -> Record:
        return verdicts.timed(self._setting, self.label, config, role, rounds, speedup)

    def _failed(self, config: Config, role: Role, failure: Failure) -> Record:
        record = verdicts.failed(self._setting, self.label, config, role, failure)
        self._first_failure = self._first_failure or record
        return record

    def _all_failed(self, kinds: Counter[str]) -> TuningError:
        assert self._first_failure
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        cause = self._first_failure.error
        return TuningError(f"every candidate for {self.label} failed ({counts}); the first cause: {cause}")
