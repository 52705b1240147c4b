"""The model that carries what was measured on some workloads over to others."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xgboost

from cost_model.dataset import Group, Row, feature_matrix, feature_names

_RETRAIN = "run `autotune model train` to make a new one"
_PARAMETERS = {
    # Speeds lie between 0 and 1, and under a logistic link slow-downs with separate causes add up.
    "objective": "reg:logistic",
    "max_depth": 8,
    "eta": 0.15,
    "min_child_weight": 0.5,
    "subsample": 0.8,
    "colsample_bynode": 0.5,
    "nthread": 1,
}


class ModelError(ValueError):
    """A model cannot be trained, read, or used on these features."""


@dataclass(frozen=True)
class TransferModel:
    """Predicts a config's speed, the best time of its workload over its own, from named features."""

    booster: xgboost.Booster
    names: tuple[str, ...]
    #: The caller's label for what the features mean, for when that changes and their names do not.
    revision: str

    @classmethod
    def train(
        cls, groups: Iterable[Group], *, revision: str = "", rounds: int = 200, seed: int = 0
    ) -> TransferModel:
        useful = [group for group in groups if group.informative]
        rows = [row for group in useful for row in group.rows]
        names = feature_names(rows)
        if not names:
            raise ModelError("nothing to learn from: no workload has two trials with different times")
        # A workload with many trials counts for more than one with few, but does not drown it.
        weights = np.concatenate([np.full(len(group.rows), len(group.rows) ** -0.5) for group in useful])
        matrix = xgboost.DMatrix(
            feature_matrix(rows, names),
            label=np.concatenate([group.speeds for group in useful]),
            weight=weights / weights.mean(),
            nthread=1,
        )
        booster = xgboost.train(_PARAMETERS | {"seed": seed}, matrix, rounds)
        booster.set_attr(features=json.dumps(names), revision=revision)
        return cls(booster, names, revision)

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
            model = cls(
                booster, tuple(json.loads(attributes["features"] or "")), attributes["revision"] or ""
            )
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
