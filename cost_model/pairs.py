"""The objective of the transfer model: of two configs of one workload, say which is faster."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

#: A score is the logarithm of a speed in these units. Two times this far apart are taken to be
#: in the right order about three times in four, so a near tie teaches little.
UNIT = 0.05
#: The loss is taken again with a unit this many times as large, so that wide gaps keep their size.
_COARSE = 6
#: Each trial is compared with so many others of its workload.
_PARTNERS = 24
#: A failure counts as this fast.
_SLOWEST = 1e-3
#: Keeps a step finite where every pair is already far apart.
_LEAST_CURVATURE = 0.02


class PairwiseLoss:
    """RankNet's loss with soft labels, as xgboost takes an objective. `speeds` has an array a workload."""

    def __init__(self, speeds: Sequence[np.ndarray], seed: int) -> None:
        random, sizes = np.random.default_rng(seed), np.array(list(map(len, speeds)))
        own = np.concatenate(speeds).clip(_SLOWEST)
        starts, counts = (np.repeat(each, sizes * _PARTNERS) for each in (sizes.cumsum() - sizes, sizes))
        self._first = np.repeat(np.arange(len(own)), _PARTNERS)
        self._second = starts + (self._first - starts + random.integers(1, counts)) % counts
        gaps = np.log(own[self._first] / own[self._second]) / UNIT
        self._labels = _sigmoid(gaps), _sigmoid(gaps / _COARSE)
        # A workload with many trials counts for more than one with few, but does not drown it.
        self._weights = counts**-0.5 / np.mean(counts**-0.5) / _PARTNERS

    def __call__(self, scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        gaps = scores[self._first] - scores[self._second]
        fine, coarse = _sigmoid(gaps), _sigmoid(gaps / _COARSE)
        slopes = self._weights * (fine + coarse - sum(self._labels))
        curvatures = fine * (1 - fine) + coarse * (1 - coarse) / _COARSE
        curvatures = self._weights * np.maximum(curvatures, _LEAST_CURVATURE)

        def total(values: np.ndarray, sign: int) -> np.ndarray:
            first, second = (np.bincount(rows, values, len(scores)) for rows in (self._first, self._second))
            return np.asarray(first + sign * second)

        return total(slopes, -1), total(curvatures, 1)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))
