"""From the outcome of a race to a record."""

from __future__ import annotations

import itertools
import statistics
from datetime import UTC, datetime

import numpy as np

from autotune.log.record import OK, Record, Role, Setting, Timing
from autotune.measure.protocol import Failure, Rounds
from schedules.space import Config


def timed(
    setting: Setting, label: str, config: Config, role: Role, rounds: Rounds, speedup: float | None
) -> Record:
    percentiles = np.percentile(list(itertools.chain(*rounds)), (50, 90, 99))
    timing = Timing(*(float(f"{seconds:.5g}") for seconds in percentiles))
    return Record(setting, config, role, _now(), label, OK, timing, speedup)


def failed(setting: Setting, label: str, config: Config, role: Role, failure: Failure) -> Record:
    return Record(setting, config, role, _now(), label, failure.kind, error=failure.cause)


def speedup(rounds: Rounds, reference: Rounds) -> float:
    """Other work only ever adds time, so the quieter rounds say most: this compares lower quartiles."""
    ours, theirs = (sorted(map(statistics.median, each))[len(each) // 4] for each in (rounds, reference))
    return theirs / ours


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
