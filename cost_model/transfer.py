"""The model that carries what was measured on some workloads over to others."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from cost_model.dataset import ESTIMATE, Group, Row, feature_matrix, feature_names
from cost_model.pairs import UNIT, PairwiseLoss

_RETRAIN = "run `autotune model train` to make a new one"
_PARAMETERS = {
    "base_score": 0.0,
    "max_depth": 8,
    "min_child_weight": 2.0,
    "subsample": 0.8,
    "nthread": 1,
}
#: The learning rate times the rounds, so that a quick model takes longer steps; and the longest step.
_TRAVEL, _LONGEST_STEP = 25, 0.5
#: A split chooses among this share of the features. Chance helps on many trials, and hides the one feature
#: that matters from a model of few.
_FEW_TRIALS, _SHARE_ON_FEW, _SHARE_ON_MANY = 5000, 0.8, 0.15
#: A few workloads should change a model only where they show something clearly.
_REFINING = _PARAMETERS | {"eta": _LONGEST_STEP, "max_depth": 4, "gamma": 3.0, "min_child_weight": 4.0}
_REFINING |= {"lambda": 100.0, "max_bin": 64, "seed": 0}
#: A model starts with this much evidence in its favour, in squared scores: about twenty random trials'.
_CREDIT = 2000.0


class ModelError(ValueError):
    """A model cannot be trained, read, or used on these features."""


@dataclass(frozen=True)
class TransferModel:
    """Predicts a config's speed from named features. Only the ratios within one workload mean anything."""

    booster: xgboost.Booster
    names: tuple[str, ...]
    #: The caller's label for what the features mean, for when that changes and their names do not.
    revision: str
    #: The caller's names for the hardware that the trials ran on.
    machines: frozenset[str] = frozenset()
    #: How far those trials bore the estimate out, from 0 to 1. The trees correct that power of it.
    trust: float = 0.0

    @classmethod
    def train(
        cls,
        groups: Iterable[Group],
        *,
        revision: str = "",
        machines: Iterable[str] = (),
        rounds: int = 400,
        seed: int = 0,
    ) -> TransferModel:
        useful = [group for group in groups if group.informative]
        names, machines = feature_names(row for group in useful for row in group.rows), sorted(machines)
        if not names:
            raise ModelError("nothing to learn from: no workload has two trials with different times")
        parameters = _PARAMETERS | {"eta": min(_TRAVEL / rounds, _LONGEST_STEP), "seed": seed}
        trust = _slope(useful, lambda rows: _estimated(feature_matrix(rows, [ESTIMATE]), [ESTIMATE]))
        booster = _boosted(None, parameters, useful, names, trust, rounds)
        booster.set_attr(trust=repr(trust))
        booster.set_attr(features=json.dumps(names), revision=revision, machines=json.dumps(machines))
        return cls(booster, names, revision, frozenset(machines), trust)

    def agreement(self, groups: Iterable[Group]) -> float:
        """How far further trials bear this model out, from 0 to 1."""
        useful = [group for group in groups if group.informative]
        return _slope(useful, lambda rows: np.log(self.predict(rows)) / UNIT, _CREDIT)

    def refined(self, groups: Iterable[Group], *, rounds: int) -> TransferModel:
        """A model with a few more trees, which correct this one on further trials."""
        useful = [group for group in groups if group.informative]
        return replace(
            self, booster=_boosted(self.booster, _REFINING, useful, self.names, self.trust, rounds)
        )

    def predict(self, rows: Sequence[Row]) -> np.ndarray:
        """Each row's speed. Rows may lack features, as when training; one never seen is a ModelError."""
        if unknown := sorted(set(feature_names(rows)) - set(self.names)):
            raise ModelError(
                f"the model was trained on other features, without {', '.join(unknown)}; {_RETRAIN}"
            )
        return self.predict_matrix(feature_matrix(rows, self.names))

    def predict_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """The same from a matrix with a column for each of `names`."""
        if not len(matrix):
            return np.empty(0)
        scores = self.booster.inplace_predict(matrix) + self.trust * _estimated(matrix, self.names)
        return np.asarray(np.exp(UNIT * scores))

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
            trust = float(attributes.get("trust") or 0)
            model = cls(booster, tuple(features), attributes["revision"] or "", frozenset(machines), trust)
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


def _boosted(
    booster: xgboost.Booster | None,
    parameters: dict[str, Any],
    groups: Sequence[Group],
    names: Sequence[str],
    trust: float,
    rounds: int,
) -> xgboost.Booster:
    features = feature_matrix([row for group in groups for row in group.rows], names)
    matrix = xgboost.DMatrix(features, base_margin=trust * _estimated(features, names), nthread=1)
    loss = PairwiseLoss([group.speeds for group in groups], parameters["seed"])
    share = _SHARE_ON_FEW if len(features) < _FEW_TRIALS else _SHARE_ON_MANY
    return xgboost.train(
        parameters | {"colsample_bynode": share}, matrix, rounds, obj=loss, xgb_model=booster
    )


def _slope(
    groups: Sequence[Group], scores: Callable[[Sequence[Row]], np.ndarray], credit: float = 0.0
) -> float:
    """Of the measured scores on the expected ones, within each workload. `credit` draws it towards 1."""
    covariance = variance = credit
    for group in groups:
        works = group.speeds > 0
        expected = scores(group.rows)[works]
        expected -= expected.mean()
        covariance += expected @ np.log(group.speeds[works]) / UNIT
        variance += expected @ expected
    return float(np.clip(covariance / variance, 0, 1)) if variance else 0.0


def _estimated(matrix: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Each row's score by its estimate alone."""
    estimates = matrix[:, names.index(ESTIMATE)] if ESTIMATE in names else np.ones(len(matrix))
    return np.asarray(-np.log(np.nan_to_num(estimates, nan=1), dtype=float) / UNIT)
