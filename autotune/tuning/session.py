"""A run of the tuner over some calls, from checking the log to naming the winners."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from autotune.log import reading, writing
from autotune.log.record import OK, Cache, Record
from autotune.measure.layout import check_memory
from autotune.measure.measurer import Measurer, TuningError
from autotune.measure.protocol import Job
from autotune.operators import forget_plans
from autotune.tuning.budget import Budget, turns
from autotune.tuning.interrupts import interruptible
from autotune.tuning.tuner import Tuner
from autotune.work import Work
from schedules import templates
from schedules.space import Config


@dataclass(frozen=True)
class Task:
    """A call to tune, and how often the user's program makes it."""

    label: str
    work: Work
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
    bytes_per_second: float  # the least traffic that its kernels need, over that time
    speedup: float  # over the default schedule; NaN if that failed
    interval: tuple[float, float]  # holds the speed-up with 95% confidence
    default_won: bool  # no config could be told from the default, or all were slower
    trials: int  # measured in this run
    failures: dict[str, int]  # how many of them failed, by kind
    winners: tuple[Record, ...] = field(repr=False)  # one for each kernel of the call

    @property
    def default_seconds(self) -> float:
        return self.seconds * self.speedup


@dataclass(frozen=True)
class Outcome:
    """How the tuning of one workload ended."""

    winner: Record
    statuses: Counter[str]  # of the trials of this run


@dataclass(frozen=True)
class Session:
    """What there is to do, here or on a cluster."""

    labels: dict[Job, str]
    calls: dict[Job, float]
    budget: Budget
    strategy: str
    seed: int | None
    log: Path


Report = Callable[[Progress], object]
Runner = Callable[[Session, Report], dict[Job, Outcome | TuningError]]


def run_here(session: Session, progress: Report) -> dict[Job, Outcome | TuningError]:
    """A workload that cannot be measured drops out, and the others get its share of the budget."""
    start, budget = time.monotonic(), session.budget
    for job, label in session.labels.items():
        check_memory(job.workload, label, job.device)
    outcomes: dict[Job, Outcome | TuningError] = {}
    with closing(Measurer()) as measurer:
        calls = {
            Tuner(job, label, session.log, measurer, session.strategy, session.seed): session.calls[job]
            for job, label in session.labels.items()
        }
        for tuner in turns(calls, budget, start):
            try:
                trial = tuner.trial()
            except TuningError as error:
                outcomes[tuner.job], tuner.is_exhausted = error, True
                continue
            if trial:
                done = sum(other.statuses.total() for other in calls)
                progress(Progress(trial, tuner.standings.best, done, budget.total_trials(len(calls))))
        for tuner in [tuner for tuner in calls if tuner.job not in outcomes]:
            try:
                outcomes[tuner.job] = Outcome(tuner.finish(), tuner.statuses)
            except TuningError as error:
                outcomes[tuner.job] = error
    return outcomes


def tune_tasks(
    tasks: Sequence[Task],
    budget: Budget,
    *,
    strategy: str,
    seed: int | None,
    log: reading.LogPath | None,
    threads: int | None,
    cache: Cache,
    progress: Report | None,
    run: Runner = run_here,
) -> list[TuneResult | TuningError]:
    """Tune every workload of the tasks, once however many share it, and say how each task ended."""
    if cache not in get_args(Cache):
        raise ValueError(f"cache must be 'warm' or 'cold', got {cache!r}")
    session = Session({}, {}, budget, strategy, seed, reading.locate(log))
    distinct: dict[Job, Job] = {}
    runs: list[Counter[Job]] = []  # how often one call of each task runs each kernel
    for task in tasks:
        work = task.work
        if not work.pieces:
            raise ValueError(f"{task.label} has an empty result, so there is nothing to tune")
        runs.append(Counter())
        for piece in work.pieces:
            job = Job(piece.workload, piece.scalars, work.device, work.threads or threads, cache)
            job = distinct.setdefault(replace(job, scalars=()), job)
            runs[-1][job] += piece.slabs
            session.labels.setdefault(job, task.label)
            session.calls[job] = session.calls.get(job, 0) + task.calls * piece.slabs
    try:
        with interruptible(progress or (lambda _: None)) as report:
            writing.append(session.log, [])  # a log that cannot be written should cost no budget
            outcomes = run(session, report)
    finally:
        forget_plans()
    return [_result(own, outcomes) for own in runs]


def _result(runs: Counter[Job], outcomes: dict[Job, Outcome | TuningError]) -> TuneResult | TuningError:
    found: dict[Job, Outcome] = {}
    for job in runs:
        if isinstance(outcome := outcomes[job], TuningError):
            return outcome
        found[job] = outcome
    records = tuple(found[job].winner for job in runs)
    times = [r.timing.p50 * count for r, count in zip(records, runs.values(), strict=True) if r.timing]

    def overall(speedups: list[float]) -> float:
        return sum(seconds * speedup for seconds, speedup in zip(times, speedups, strict=True)) / sum(times)

    intervals = [record.interval or (math.nan, math.nan) for record in records]
    statuses = sum((outcome.statuses for outcome in found.values()), Counter[str]())
    return TuneResult(
        config=dict(records[times.index(max(times))].config),
        seconds=sum(times),
        bytes_per_second=sum(job.workload.bytes_moved * count for job, count in runs.items()) / sum(times),
        speedup=overall([record.speedup or math.nan for record in records]),
        interval=(overall([low for low, _ in intervals]), overall([high for _, high in intervals])),
        default_won=all(r.config == templates.default(r.setting.workload, r.setting.target) for r in records),
        trials=statuses.total(),
        failures={kind: count for kind, count in statuses.items() if kind != OK},
        winners=records,
    )
