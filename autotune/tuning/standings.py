"""How the trials of one workload stand. The log has them all, so only the few that matter are kept here."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from autotune.log.record import Record, winner

FINALISTS = 6
#: Over how many trials a recent gain is taken.
RECENT_TRIALS = 16


class Standings:
    def __init__(self, trials: Iterable[Record] = ()) -> None:
        self.count = 0
        #: The quickest, which is what the log offers until a winner is named.
        self.best: Record | None = None
        #: Those with the greatest speed-ups, best first.
        self.finalists: list[Record] = []
        self._best_speedups = deque([1.0], RECENT_TRIALS + 1)
        for trial in trials:
            self.add(trial)

    def add(self, trial: Record) -> None:
        self.count += 1
        self._best_speedups.append(max(self._best_speedups[-1], trial.speedup or 1))
        if trial.timing:
            self.best = winner(filter(None, (self.best, trial)))
            self.finalists = sorted([*self.finalists, trial], key=lambda own: own.cost or 0)[:FINALISTS]

    @property
    def recent_gain(self) -> float:
        """The share of a call's time that the latest trials took off."""
        return 1 - self._best_speedups[0] / self._best_speedups[-1]
