"""The xgboost strategy: fit models to the trials so far, and measure what they are most hopeful about."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from threadpoolctl import ThreadpoolController

from autotune.search.candidates import Candidates
from autotune.search.ledger import Features, Ledger, Prior
from cost_model.dataset import speeds
from cost_model.surrogate import Surrogate, most_telling
from schedules.space import Point

#: Trials spread over the space, or led by the prior, before the first fit.
_OPENING_TRIALS = 6
_OPENING_TRIALS_WITH_PRIOR = 2
#: Candidates kept from trial to trial, and drawn afresh for each pick from the whole space.
_POOL, _FRESH = 512, 64
#: Past this many candidates, all but the pool are forgotten, to bound memory.
_REMEMBERED = 4000
#: The models learn from so many trials at most, to bound memory and the cost of a trial.
_LESSONS = 384
#: Draws allowed for each legal point wanted, which bounds a trial's cost where few are legal.
_EFFORT = 12
#: Bonuses for each knob, in standard deviations of the measured speeds: for a value that has had few
#: trials, and for a power of two, which fades after the first trials.
_NOVELTY, _ROUNDNESS, _ROUNDNESS_TRIALS = 0.2, 0.2, 8
#: A prior already knows much of what the bonuses stand in for, so beside one they count this much.
_BONUS_WITH_PRIOR = 0.25
#: The deviation that stands in until there is a fit.
_OPENING_SPREAD = 0.2


def guided(ledger: Ledger, features: Features | None, prior: Prior | None) -> Iterator[Point | None]:
    """Yields an open point, or None to leave the choice to chance."""
    if ledger.space.combinations == 1:
        return
    guide = _Guide(ledger, Candidates(ledger.space, features, prior), _BONUS_WITH_PRIOR if prior else 1)
    if prior:
        for _ in range(4):
            guide.explore()
        yield guide.pick(guide.pool, bonus=False)
    opening_trials = _OPENING_TRIALS_WITH_PRIOR if prior else _OPENING_TRIALS
    while len(ledger.seconds) < opening_trials or len(set(ledger.seconds.values())) < 2:
        yield guide.pick(guide.explore())
    libraries = ThreadpoolController()
    # Optimism finds the right hill but is slow to reach its top, so one turn in six is cautious.
    wide = [(guide.explore, 1.0)] * 2
    for find, boldness in itertools.cycle([*wide, (guide.near_best, 1.0), *wide, (guide.near_best, 0.25)]):
        # BLAS's threads would go on spinning while the next config is being timed.
        with libraries.limit(limits=1, user_api="blas"):
            guide.fit(boldness)
            point = guide.pick(find())
        yield point


class _Guide:
    def __init__(self, ledger: Ledger, candidates: Candidates, bonus_share: float) -> None:
        self.ledger, self.candidates, self._bonus_share = ledger, candidates, bonus_share
        self.model: Surrogate | None = None
        #: The rows of the most promising candidates so far, anywhere in the space.
        self.pool = candidates.rows(ledger.draw(2 * _POOL, 2 * _POOL * _EFFORT))
        self._boldness = 1.0
        self._scores: dict[int, float] = {}

    def fit(self, boldness: float) -> None:
        self._boldness = boldness
        if len(self.candidates.points) > _REMEMBERED:
            self.pool = self.candidates.keep_only(self.pool)
        points, measured = list(self.ledger.seconds), speeds(list(self.ledger.seconds.values()))
        kept = np.sort(most_telling(measured, _LESSONS))
        trials = self.candidates[self.candidates.rows(points[number] for number in kept)]
        self.model = Surrogate.fit(trials, measured[kept], self.ledger.random, self.model)
        self._scores.clear()

    def score(self, rows: np.ndarray) -> np.ndarray:
        """The speed that each candidate may hope for."""
        if new := [row for row in rows.tolist() if row not in self._scores]:
            candidates = self.candidates[np.array(new)]
            scores = self.model.hope(candidates, self._boldness) if self.model else candidates["prior"]
            self._scores.update(zip(new, scores.tolist(), strict=True))
        return np.array([self._scores[row] for row in rows.tolist()])

    def best_first(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(-self.score(rows), kind="stable")]

    def explore(self) -> np.ndarray:
        """Renew the pool with random points and with its leaders' neighbours, so that it climbs the model."""
        ledger, candidates = self.ledger, self.candidates
        rows = np.union1d(self.pool, candidates.rows(ledger.draw(_FRESH, _FRESH * _EFFORT)))
        leaders = [candidates.points[row] for row in self.best_first(rows)[:2]]
        rows = np.union1d(rows, candidates.rows(itertools.chain(*map(ledger.space.around, leaders))))
        self.pool = self.best_first(rows)[:_POOL]
        return rows

    def near_best(self) -> np.ndarray:
        """The open neighbours of the fastest config that has any."""
        ledger = self.ledger
        timed = sorted((seconds, point) for point, seconds in ledger.seconds.items() if seconds is not None)
        for _, point in timed[:8]:
            rows = self.candidates.rows(set(ledger.space.around(point)) - ledger.taken)
            if len(rows):
                return rows
        return self.explore()

    def pick(self, rows: np.ndarray, bonus: bool = True) -> Point | None:
        if not len(rows):
            return None
        scores = self.score(rows) + (self.bonus(self.candidates[rows]) if bonus else 0)
        points = (self.candidates.points[row] for row in rows[np.argsort(-scores)])
        return next((point for point in points if point not in self.ledger.taken), None)

    def bonus(self, candidates: np.ndarray) -> np.ndarray:
        taken, shape = self.ledger.taken, self.ledger.space.shape
        bonus = self.ledger.random.random(len(candidates)) * 1e-3  # breaks ties
        bonus -= _ROUNDNESS * min(1, _ROUNDNESS_TRIALS / (1 + len(taken))) * candidates["odd_sizes"]
        tried = np.array(list(taken), np.intp).reshape(len(taken), len(shape))
        for size, past, positions in zip(shape, tried.T, candidates["positions"].T, strict=True):
            bonus += _NOVELTY / np.sqrt(1 + np.bincount(past, minlength=size)[positions])
        return np.asarray(bonus * self._bonus_share * (self.model.spread if self.model else _OPENING_SPREAD))
