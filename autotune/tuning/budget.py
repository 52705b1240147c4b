"""Spending one budget of trials and seconds on several workloads."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from autotune.tuning.standings import RECENT_TRIALS, Standings
from autotune.tuning.tuner import Tuner

#: Trials in a row for one workload. Moving to another means making its arrays and reference.
_FIRST_SLICE, _SLICE = 8, RECENT_TRIALS


@dataclass(frozen=True)
class Budget:
    """Limits on a run; None is no limit. Whatever they are, each workload gets its first trial."""

    trials: int | None
    seconds: float | None
    #: Whether `trials` is for each workload, or for them all together.
    is_shared: bool = False

    def __post_init__(self) -> None:
        trials, seconds = self.trials, self.seconds
        if trials is not None and (
            isinstance(trials, bool) or not isinstance(trials, numbers.Integral) or trials < 1
        ):
            raise ValueError(f"trials must be a whole number, 1 or more, got {trials!r}")
        if seconds is not None and not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf):
            raise ValueError(f"seconds must be a finite number above 0, got {seconds!r}")
        if trials is None and seconds is None:
            raise ValueError("give trials or seconds: with neither, tuning would not end")

    def total_trials(self, workloads: int) -> int | None:
        if self.trials is None:
            return None
        return max(self.trials, workloads) if self.is_shared else self.trials * workloads


def turns(calls: Mapping[Tuner, float], budget: Budget, start: float) -> Iterator[Tuner]:
    """Whose turn it is to make a trial, until the budget is spent. `calls` says how often each one runs."""
    total = budget.total_trials(len(calls)) or math.inf

    def may_go_on(tuner: Tuner) -> bool:
        if tuner.is_exhausted or not tuner.standings.count:
            return not tuner.is_exhausted
        spent = sum(other.statuses.total() + (not other.standings.count) for other in calls)
        finals_seconds = sum(other.final_seconds for other in calls)
        return (
            spent < total
            and (budget.is_shared or tuner.statuses.total() < (budget.trials or math.inf))
            and time.monotonic() - start + finals_seconds < (budget.seconds or math.inf)
        )

    first_slice = min(_FIRST_SLICE, max(total // len(calls), 1))
    for tuner in sorted(calls, key=lambda tuner: -calls[tuner] * tuner.job.workload.bytes_moved):
        while tuner.standings.count < first_slice and may_go_on(tuner):
            yield tuner
    while waiting := list(filter(may_go_on, calls)):
        tuner = max(waiting, key=lambda tuner: calls[tuner] * _promise_seconds(tuner.standings))
        for _ in range(_SLICE):
            if may_go_on(tuner):
                yield tuner


def _promise_seconds(standings: Standings) -> float:
    """The time that one more trial may be expected to take off a call.

    What is left to gain after n trials falls about as 1/n, so one more gains about 1/n². A workload whose
    last slice gained much is likely to go on so.
    """
    best, count = standings.best, standings.count
    if best is None or best.timing is None:
        return math.inf  # it works soon, or it fails soon
    return best.timing.p50 * (1 / count**2 + standings.recent_gain / count / 4)
