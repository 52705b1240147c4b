"""Trials of many workloads, as a model reads them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_LARGEST = float(np.finfo(np.float32).max)

#: One config's features, by name.
Row = Mapping[str, float]

#: Where rows have this feature, a rough time in any unit, the trees learn a correction to it.
ESTIMATE = "estimated_seconds_over_default"


@dataclass(frozen=True)
class Group:
    """Trials whose times compare with each other: one workload, on one machine, measured one way."""

    rows: Sequence[Row]
    #: None is a failure.
    seconds: Sequence[float | None]

    def __post_init__(self) -> None:
        if len(self.rows) != len(self.seconds):
            raise ValueError(f"expected a time for each of {len(self.rows)} rows, got {len(self.seconds)}")

    @property
    def speeds(self) -> np.ndarray:
        return speeds(self.seconds)

    @property
    def informative(self) -> bool:
        """Whether some trial did better than another."""
        return len(set(self.seconds)) > 1


def speeds(seconds: Sequence[float | None]) -> np.ndarray:
    """The best time over each trial's own, and 0 for a failure."""
    best = min((time for time in seconds if time is not None), default=0.0)
    return np.array([0.0 if time is None else best / time if time else 1.0 for time in seconds])


def feature_names(rows: Iterable[Row]) -> tuple[str, ...]:
    return tuple(sorted(set().union(*rows)))


def feature_matrix(rows: Sequence[Row], names: Sequence[str]) -> np.ndarray:
    """A column for each name. Where a row lacks one it has NaN, which xgboost reads as missing."""
    matrix = np.array([[row.get(name, np.nan) for name in names] for row in rows], float)
    return matrix.reshape(len(rows), len(names)).clip(-_LARGEST, _LARGEST).astype(np.float32)
