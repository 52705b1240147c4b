"""What the records of one workload, on one machine, have to say."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from autotune.log.record import OK, Record, Setting, winner
from autotune.model import store
from schedules import templates
from schedules.space import Space

#: Fewer timed trials than this cannot tell one knob's effect from another's.
LEAST_TRIALS = 8
_TREES = {"max_depth": 3, "eta": 0.2, "colsample_bynode": 0.6, "nthread": 1, "seed": 0}
_ROUNDS = 60


@dataclass(frozen=True)
class Findings:
    setting: Setting
    records: list[Record]  # oldest first

    @cached_property
    def winner(self) -> Record | None:
        return winner(self.records)

    @property
    def label(self) -> str:
        return self.records[-1].label

    @cached_property
    def trials(self) -> list[Record]:
        return [record for record in self.records if record.role == "trial"]

    @cached_property
    def failures(self) -> Counter[tuple[str, str]]:
        """How many candidates failed, by kind and cause."""
        return Counter((record.status, record.error or "") for record in self.records if record.status != OK)

    @cached_property
    def default_seconds(self) -> float | None:
        best = self.winner
        return best.timing.p50 * best.speedup if best and best.timing and best.speedup else None

    def seconds(self, trial: Record) -> float | None:
        """A trial's time, by way of its ratio to the default's, which cancels the machine's drift."""
        if trial.speedup and self.default_seconds:
            return self.default_seconds / trial.speedup
        return trial.timing.p50 if trial.timing else None

    @cached_property
    def knob_shares(self) -> dict[str, float]:
        """Each knob's share of the spread in log time that boosted trees explain, largest first."""
        import xgboost

        if len(self._timed) < LEAST_TRIALS:
            return {}
        points = np.array([self._space.point(trial.config) for trial, _ in self._timed])
        times = np.log([seconds for _, seconds in self._timed])
        matrix = xgboost.DMatrix(points, times, feature_names=list(self._space.knobs), nthread=1)
        scores = xgboost.train(_TREES, matrix, _ROUNDS).get_score(importance_type="total_gain")
        gains = Counter({name: float(np.sum(gain)) for name, gain in scores.items()})
        return {name: gain / math.fsum(gains.values()) for name, gain in gains.most_common()}

    @cached_property
    def predictions(self) -> list[tuple[float, float]]:
        """Predicted and measured seconds. The model gives ratios, and the default's time is their scale."""
        workload, target = self.setting.workload, self.setting.target
        if not self._timed or not self.default_seconds or not (model := store.current(workload, target)):
            return []
        configs = [templates.default(workload, target), *(trial.config for trial, _ in self._timed)]
        usual, *speeds = model.predict([templates.features(workload, target, each) for each in configs])
        return [
            (self.default_seconds * usual / speed, seconds)
            for speed, (_, seconds) in zip(speeds, self._timed, strict=True)
        ]

    @cached_property
    def _space(self) -> Space:
        return templates.space(self.setting.workload, self.setting.target)

    @cached_property
    def _timed(self) -> list[tuple[Record, float]]:
        """Only configs of today's space: a log may hold anything."""
        legal = [trial for trial in self.trials if trial.config in self._space]
        return [(trial, seconds) for trial in legal if (seconds := self.seconds(trial))]


def gather(records: Iterable[Record]) -> list[Findings]:
    """The greatest gain first. Lines that joined logs repeat count once."""
    by_setting: dict[Setting, list[Record]] = defaultdict(list)
    distinct = {record.to_line(): record for record in records}
    for record in sorted(distinct.values(), key=lambda record: record.time):
        by_setting[record.setting].append(record)
    found = [Findings(*pair) for pair in by_setting.items()]
    return sorted(found, key=lambda each: -((each.winner and each.winner.speedup) or 0))
