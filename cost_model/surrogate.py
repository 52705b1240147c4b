"""The model of one search: boosted trees and a smoother, both correcting a prior from elsewhere."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cost_model.ensemble import MEMBERS, Ensemble
from cost_model.smoother import Smoother

#: How many standard deviations above its mean each model hopes, at a boldness of 1.
_TREE_OPTIMISM, _SMOOTHER_OPTIMISM = 2.0, 4.0
#: The smoother's cost is cubic in its trials.
_SMOOTHER_TRIALS = 128
#: The prior is trusted as if trials with this sum of squared deviations had borne it out.
_BELIEF = 0.05


@dataclass(frozen=True)
class Surrogate:
    """Reads records with the fields "features", "coordinates" (knobs, from 0 to 1) and "prior" (a speed)."""

    trees: Ensemble
    #: How many fits ago the trees were made, and each member's multiple of the prior.
    tree_age: int
    tree_trust: np.ndarray
    smoother: Smoother
    trust: float
    #: The standard deviation of the measured speeds.
    spread: float

    @classmethod
    def fit(
        cls,
        trials: np.ndarray,
        speeds: np.ndarray,
        random: np.random.Generator,
        previous: Surrogate | None = None,
    ) -> Surrogate:
        prior = trials["prior"]
        trust = _trust(prior, speeds)
        # The more trials there are, the dearer the trees are and the less that one more changes them.
        if previous and previous.tree_age <= len(trials) // 40:
            trees = previous.trees, previous.tree_age + 1, previous.tree_trust
        else:
            # From none of the prior to all of it, so that members disagree where it has not been tested.
            shares = np.linspace(0, trust, MEMBERS)[:, None]
            trees = Ensemble.fit(trials["features"], speeds - shares * prior, random), 0, shares
        kept = most_telling(speeds, _SMOOTHER_TRIALS)
        smoother = Smoother.fit(
            trials["coordinates"][kept],
            (speeds - trust * prior)[kept],
            previous.smoother if previous else None,
        )
        return cls(*trees, smoother, trust, float(speeds.std()))

    def hope(self, candidates: np.ndarray, boldness: float) -> np.ndarray:
        """An optimistic speed for each candidate: the mean of the two models' upper bounds."""
        prior = candidates["prior"]
        members = self.trees.predict(np.ascontiguousarray(candidates["features"])) + self.tree_trust * prior
        mean, deviation = self.smoother.predict(candidates["coordinates"])
        by_trees = members.mean(axis=0) + boldness * _TREE_OPTIMISM * members.std(axis=0)
        by_smoother = mean + self.trust * prior + boldness * _SMOOTHER_OPTIMISM * deviation
        return np.asarray((by_trees + by_smoother) / 2)


def _trust(prior: np.ndarray, speeds: np.ndarray) -> float:
    """The speeds' slope on the prior, drawn towards 1 while the trials say little about it."""
    deviations = prior - prior.mean()
    return max(0.0, float((deviations @ speeds + _BELIEF) / (deviations @ deviations + _BELIEF)))


def most_telling(speeds: np.ndarray, count: int) -> np.ndarray:
    """The places of up to `count` trials: the fastest, and the latest of the others."""
    fastest, others = np.split(np.argsort(-speeds, kind="stable"), [count // 2])
    return np.concatenate([fastest, np.sort(others)[-count // 2 :]])
