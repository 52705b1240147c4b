"""The model that carries what was measured on some workloads over to others."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xgboost

from cost_model.dataset import Group, Row, feature_matrix, feature_names

_RETRAIN = "run `autotune model train` to make a new one"
_PARAMETERS = {
    # Speeds lie between 0 and 1, and under a logistic link slow-downs with separate causes add up.
    "objective": "reg:logistic",
    "max_depth": 6,
    "min_child_weight": 0.5,
    "subsample": 0.8,
    "colsample_bynode": 0.3,
    "nthread": 1,
}
#: The learning rate times the rounds, so that a quick model takes longer steps; and the longest step.
_TRAVEL, _LONGEST_STEP = 30, 0.3
#: A few trials should nudge a model, not overrule it.
_REFINING = _PARAMETERS | {"eta": 0.15, "max_depth": 5, "lambda": 5.0, "max_bin": 64}


class ModelError(ValueError):
    """A model cannot be trained, read, or used on these features."""


@dataclass(frozen=True)
class TransferModel:
    """Predicts a config's speed, the best time of its workload over its own, from named features."""

    booster: xgboost.Booster
    names: tuple[str, ...]
    #: The caller's label for what the features mean, for when that changes and their names do not.
    revision: str
    #: The caller's names for the hardware that the trials ran on.
    machines: frozenset[str] = frozenset()

    @classmethod
    def train(
        cls,
        groups: Iterable[Group],
        *,
        revision: str = "",
        machines: Iterable[str] = (),
        rounds: int = 500,
        seed: int = 0,
    ) -> TransferModel:
        useful = [group for group in groups if group.informative]
        names, machines = feature_names(row for group in useful for row in group.rows), sorted(machines)
        if not names:
            raise ModelError("nothing to learn from: no workload has two trials with different times")
        parameters = _PARAMETERS | {"eta": min(_TRAVEL / rounds, _LONGEST_STEP), "seed": seed}
        booster = xgboost.train(parameters, _matrix(useful, names), rounds)
        booster.set_attr(features=json.dumps(names), revision=revision, machines=json.dumps(machines))
        return cls(booster, names, revision, frozenset(machines))

    def refined(self, groups: Iterable[Group], *, rounds: int) -> TransferModel:
        """A model with a few more trees, which correct this one on further trials."""
        matrix = _matrix(list(groups), self.names)
        return replace(self, booster=xgboost.train(_REFINING, matrix, rounds, xgb_model=self.booster))

    def predict(self, rows: Sequence[Row]) -> np.ndarray:
        """Each row's speed. Rows may lack features, as when training; one never seen is a ModelError."""
        if unknown := sorted(set(feature_names(rows)) - set(self.names)):
            raise ModelError(
                f"the model was trained on other features, without {', '.join(unknown)}; {_RETRAIN}"
            )
        return self.predict_matrix(feature_matrix(rows, self.names))

    def predict_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """The same from a matrix with a column for each of `names`."""
        return np.asarray(self.booster.inplace_predict(matrix), float) if len(matrix) else np.empty(0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON to a .json file and UBJSON to any other. A reader sees the old file or the new."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(self.booster.save_raw("json" if path.suffix == ".json" else "ubj"))
            draft.replace(path)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, revision: str = "", names: Iterable[str] | None = None
    ) -> TransferModel:
        """Read a model, and refuse it unless it has this revision and, if given, just these features."""
        content = bytearray(Path(path).read_bytes())
        booster = xgboost.Booster()
        try:
            if not content:  # xgboost aborts the process on an empty buffer
                raise ValueError("the file is empty")
            booster.load_model(content)
            attributes = booster.attributes()
            features, machines = (json.loads(attributes[name] or "") for name in ("features", "machines"))
            model = cls(booster, tuple(features), attributes["revision"] or "", frozenset(machines))
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{path} is not a cost model, or is damaged; {_RETRAIN}") from error
        booster.set_param({"nthread": 1})
        if model.revision != revision:
            raise ModelError(f"{path} has feature revision {model.revision!r}, not {revision!r}; {_RETRAIN}")
        if names is not None and (different := sorted(set(names) ^ set(model.names))):
            raise ModelError(
                f"{path} was trained on other features ({', '.join(different)} differ); {_RETRAIN}"
            )
        return model


def _matrix(groups: Sequence[Group], names: Sequence[str]) -> xgboost.DMatrix:
    # A workload with many trials counts for more than one with few, but does not drown it.
    weights = np.concatenate([np.full(len(group.rows), len(group.rows) ** -0.5) for group in groups])
    return xgboost.DMatrix(
        feature_matrix([row for group in groups for row in group.rows], names),
        label=np.concatenate([group.speeds for group in groups]),
        weight=weights / weights.mean(),
        nthread=1,
    )
