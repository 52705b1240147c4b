"""The xgboost strategy: fit a model to the trials so far, and measure what it is most hopeful about."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from autotune.search.candidates import Candidates
from autotune.search.ledger import Features, Ledger, Prior
from cost_model.ensemble import MEMBERS, Ensemble
from schedules.space import Point

#: Maps candidates' rows to their promise, on the labels' scale.
Score = Callable[[np.ndarray], np.ndarray]

_OPENING_TRIALS = 8
_OPENING_TRIALS_WITH_PRIOR = 4
_POOL = 768
_FRESH = 96
#: Draws allowed for each legal point wanted, which bounds a trial's cost where few are legal.
_EFFORT = 12
_OPTIMISM = 1.5
_NOVELTY = 0.1
_POWER = 2


def guided(ledger: Ledger, features: Features | None, prior: Prior | None) -> Iterator[Point | None]:
    """Yields an open point, or None to leave the choice to chance."""
    guide = _Guide(ledger, Candidates(ledger.space, features, prior))
    if prior:
        for _ in range(3):
            guide.climb(guide.prior)
    opening_trials = _OPENING_TRIALS_WITH_PRIOR if prior else _OPENING_TRIALS
    while len(ledger.seconds) < opening_trials or not any(ledger.seconds.values()):
        yield guide.pick(guide.pool, guide.prior(guide.pool))
    while True:
        yield from guide.round()


class _Guide:
    def __init__(self, ledger: Ledger, candidates: Candidates) -> None:
        self.ledger, self.candidates = ledger, candidates
        #: The rows of the most promising candidates so far, anywhere in the space.
        self.pool = candidates.rows(ledger.draw(_POOL, _POOL * _EFFORT))

    def prior(self, rows: np.ndarray) -> np.ndarray:
        return self.candidates.matrix[rows, -1] ** _POWER

    def round(self) -> Iterator[Point | None]:
        """One fit, then picks in turn from the whole space and from around the best config so far."""
        score = self.fit()
        scores = self.climb(score)
        # The more trials there are, the dearer a fit is and the less that one more changes it.
        for _ in range(1 + len(self.ledger.seconds) // 100):
            yield self.pick(self.pool, scores)
            nearby = self.near_best()
            yield self.pick(nearby, score(nearby))

    def fit(self) -> Score:
        rows = self.candidates.rows(self.ledger.seconds)
        labels = speeds(list(self.ledger.seconds.values())) ** _POWER
        # The members start from differing amounts of the prior, and learn what it gets wrong.
        trust = np.linspace(0, 1, MEMBERS)[:, None] * _trust(self.prior(rows), labels)
        model = Ensemble.fit(
            self.candidates.matrix[rows], labels - trust * self.prior(rows), self.ledger.random
        )

        def score(rows: np.ndarray) -> np.ndarray:
            if not len(rows):
                return np.empty(0)
            predictions = model.predict(self.candidates.matrix[rows]) + trust * self.prior(rows)
            return np.asarray(predictions.mean(axis=0) + _OPTIMISM * predictions.std(axis=0))

        return score

    def climb(self, score: Score) -> np.ndarray:
        """Renew the pool with random points and with the neighbours of its leaders; return its scores."""
        ledger, space = self.ledger, self.ledger.space
        rows = np.union1d(self.pool, self.candidates.rows(ledger.draw(_FRESH, _FRESH * _EFFORT)))
        scores = score(rows)
        leaders = [self.candidates.points[row] for row in rows[np.argsort(-scores)[:2]]]
        around = np.setdiff1d(self.candidates.rows(itertools.chain(*map(space.around, leaders))), rows)
        rows, scores = np.concatenate([rows, around]), np.concatenate([scores, score(around)])
        kept = np.argsort(-scores)[:_POOL]
        self.pool = rows[kept]
        return scores[kept]

    def near_best(self) -> np.ndarray:
        """The open neighbours of the fastest config that has any."""
        ledger, space = self.ledger, self.ledger.space
        timed = sorted((seconds, point) for point, seconds in ledger.seconds.items() if seconds is not None)
        for _, point in timed[:8]:
            rows = self.candidates.rows(other for other in space.around(point) if other not in ledger.taken)
            if len(rows):
                return rows
        return self.pool

    def pick(self, rows: np.ndarray, scores: np.ndarray) -> Point | None:
        """The open candidate with the best score, after a bonus for knob values that have had few trials."""
        ledger = self.ledger
        taken = np.array(list(ledger.taken), np.intp).reshape(len(ledger.taken), len(ledger.space.shape))
        bonus = ledger.random.random(len(rows)) * 1e-4  # trees give many ties
        for axis, size in enumerate(ledger.space.shape):
            counts = np.bincount(taken[:, axis], minlength=size)
            bonus += _NOVELTY / np.sqrt(1 + counts[self.candidates.positions[rows, axis]])
        points = (self.candidates.points[row] for row in rows[np.argsort(-scores - bonus)])
        return next((point for point in points if point not in ledger.taken), None)


def speeds(seconds: list[float | None]) -> np.ndarray:
    """The best time over each one's own: 1 for the best, and 0 for a failure."""
    best = min(time for time in seconds if time is not None)
    return np.array([0.0 if time is None else best / time if time else 1.0 for time in seconds])


def _trust(prior: np.ndarray, labels: np.ndarray) -> float:
    """The labels' slope on the prior, drawn towards 1 while the trials say little about it."""
    deviations, belief = prior - prior.mean(), 0.1
    return max(0.0, float((deviations @ labels + belief) / (deviations @ deviations + belief)))
