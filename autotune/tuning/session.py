"""A run of the tuner over some calls, from checking the log to naming the winners."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import get_args

from autotune.arguments import Call
from autotune.log import reading, writing
from autotune.log.record import OK, Cache, Record
from autotune.measure.layout import check_memory
from autotune.measure.measurer import Measurer
from autotune.measure.protocol import Job
from autotune.operators import forget_plans
from autotune.tuning.budget import Budget, turns
from autotune.tuning.tuner import Tuner
from schedules.space import Config
from schedules.workload import Workload


@dataclass(frozen=True)
class Task:
    """A call to tune, and how often the user's program makes it."""

    label: str
    call: Call
    calls: float = 1


@dataclass(frozen=True)
class Progress:
    """Reported after each trial."""

    trial: Record
    best: Record | None  # of the same workload, so far
    done: int
    total: int | None  # None when only time limits the run


@dataclass(frozen=True)
class TuneResult:
    """What tuning found. In a call of several kernels, times add up and `config` is the slowest one's."""

    config: Config
    seconds: float  # the median time of a call
    speedup: float  # over the default schedule; NaN if that failed
    interval: tuple[float, float]  # holds the speed-up with 95% confidence
    default_won: bool  # no config could be told from the default, or all were slower
    trials: int  # measured in this run
    failures: dict[str, int]  # how many of them failed, by kind
    winners: tuple[Record, ...] = field(repr=False)  # one for each kernel of the call

    @property
    def default_seconds(self) -> float:
        return self.seconds * self.speedup

    @property
    def bytes_per_second(self) -> float:
        """The least traffic that the call needs, over its time."""
        return sum(record.setting.workload.bytes_moved for record in self.winners) / self.seconds


def tune_tasks(
    tasks: Sequence[Task],
    budget: Budget,
    *,
    strategy: str,
    seed: int | None,
    log: reading.LogPath | None,
    threads: int | None,
    cache: Cache,
    progress: Callable[[Progress], object] | None,
) -> list[TuneResult]:
    """Tune every workload of the tasks, once however many share it, and give a result for each task."""
    start = time.monotonic()
    if cache not in get_args(Cache):
        raise ValueError(f"cache must be 'warm' or 'cold', got {cache!r}")
    for task in tasks:
        if not task.call.plan.steps:
            raise ValueError(f"{task.label} has an empty result, so there is nothing to tune")
        for step in task.call.plan.steps:
            check_memory(step.workload, task.label, task.call.device)
    path = reading.locate(log)
    writing.append(path, [])  # a log that cannot be written should cost no budget

    with closing(Measurer()) as measurer:
        tuners: dict[tuple[Workload, str], Tuner] = {}
        calls: dict[Tuner, float] = {}
        for task in tasks:
            for step in task.call.plan.steps:
                key = step.workload, task.call.device
                if key not in tuners:
                    job = Job(step.workload, task.call.scalars(step), task.call.device, threads, cache)
                    tuners[key] = Tuner(job, task.label, path, measurer, strategy, seed)
                calls[tuners[key]] = calls.get(tuners[key], 0) + task.calls
        try:
            for tuner in turns(calls, budget, start):
                if (trial := tuner.trial()) and progress:
                    done = sum(len(other.new_trials) for other in calls)
                    progress(Progress(trial, tuner.best, done, budget.total_trials(len(calls))))
            winners = {tuner: tuner.finish() for tuner in calls}
        finally:
            forget_plans()
    return [
        _result([tuners[step.workload, task.call.device] for step in task.call.plan.steps], winners)
        for task in tasks
    ]


def _result(tuners: list[Tuner], winners: dict[Tuner, Record]) -> TuneResult:
    records = tuple(winners[tuner] for tuner in tuners)
    times = [record.timing.p50 for record in records if record.timing]

    def overall(speedups: list[float]) -> float:
        return sum(seconds * speedup for seconds, speedup in zip(times, speedups, strict=True)) / sum(times)

    intervals = [record.interval or (math.nan, math.nan) for record in records]
    trials = [trial for tuner in dict.fromkeys(tuners) for trial in tuner.new_trials]
    return TuneResult(
        config=dict(records[times.index(max(times))].config),
        seconds=sum(times),
        speedup=overall([record.speedup or math.nan for record in records]),
        interval=(overall([low for low, _ in intervals]), overall([high for _, high in intervals])),
        default_won=all(winners[tuner].config == tuner.default for tuner in tuners),
        trials=len(trials),
        failures=dict(Counter(trial.status for trial in trials if trial.status != OK)),
        winners=records,
    )
