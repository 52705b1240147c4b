"""The model within one search: a few small boosters, each fitted to its own resample of the trials."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import xgboost

MEMBERS = 4
_ROUNDS = 16
_PARAMETERS = {
    "tree_method": "exact",  # quicker than building histograms for so few rows
    "max_depth": 3,
    "eta": 0.35,
    "lambda": 1.0,
    "min_child_weight": 0.5,
    "colsample_bylevel": 0.6,
    "nthread": 1,
    "validate_parameters": False,
}


@dataclass(frozen=True)
class Ensemble:
    """Where the members disagree, the trials so far have not settled the matter."""

    members: tuple[xgboost.Booster, ...]

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> Ensemble:
        """`labels` has a label for each row of `features`, or a row of such labels for each member."""
        members = []
        for own_labels in np.broadcast_to(labels, (MEMBERS, len(features))):
            rows = random.integers(len(features), size=len(features))
            matrix = xgboost.DMatrix(features[rows], label=own_labels[rows], nthread=1)
            parameters = {"base_score": float(own_labels.mean()), "seed": int(random.integers(2**31))}
            booster = xgboost.Booster(_PARAMETERS | parameters, [matrix])
            for iteration in range(_ROUNDS):
                booster.update(matrix, iteration)
            members.append(booster)
        return cls(tuple(members))

    def predict(self, features: np.ndarray) -> np.ndarray:
        """A row of predictions for each member."""
        return np.stack([member.inplace_predict(features) for member in self.members])
