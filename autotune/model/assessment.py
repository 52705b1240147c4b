"""How well a model trained on some logged workloads does on the others."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.model.corpus import Trials
from autotune.model.prediction import pick
from autotune.model.store import machine
from cost_model.dataset import speeds
from cost_model.evaluation import Evaluation, held_out_scores, summarise
from schedules import templates

#: Timing only the finalists again says nothing of the rest, so the ceiling needs nearly all timed twice.
_REPEATED_SHARE, _FEWEST_REPEATS = 0.8, 10


@dataclass(frozen=True)
class Assessment:
    model: Evaluation
    #: The same, over the workloads of each machine.
    machines: dict[str, Evaluation]
    #: The same figures with a second measurement in the model's place; None if nothing was timed twice.
    ceiling: Evaluation | None
    #: Geometric means of a time over the best measured one. The prediction is made among measured configs.
    predicted_over_tuned: float | None
    default_over_tuned: float | None
    #: The most that a prediction lost to the default.
    worst_predicted_over_default: float | None


def assess(trials: Sequence[Trials], folds: int) -> Assessment:
    useful = [own for own in trials if own.group.informative]
    scores = held_out_scores(
        [own.group for own in useful], [own.setting.workload for own in useful], folds=folds
    )
    scored: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for own, score in zip(useful, scores, strict=True):
        if len({*own.costs} - {None}) > 1:
            scored[machine(own.setting.target)].append((score, own.group.speeds))
    outcomes = list(filter(None, map(_outcome, useful, scores)))
    repeated = list(filter(None, map(_repeated, useful)))
    return Assessment(
        summarise([pair for pairs in scored.values() for pair in pairs]),
        {name: summarise(pairs) for name, pairs in sorted(scored.items())},
        summarise(repeated) if repeated else None,
        statistics.geometric_mean(predicted for predicted, _ in outcomes) if outcomes else None,
        statistics.geometric_mean(default for _, default in outcomes) if outcomes else None,
        max((predicted / default for predicted, default in outcomes), default=None),
    )


def _outcome(trials: Trials, scores: np.ndarray) -> tuple[float, float] | None:
    """The predicted config's time and the default's, over the best."""
    default = templates.default(trials.setting.workload, trials.setting.target)
    timed = [row for row in zip(trials.configs, scores, trials.group.speeds, strict=True) if row[2]]
    configs = [config for config, _, _ in timed]
    if default not in configs:
        return None
    predicted = pick([(config, score) for config, score, _ in timed], default)
    return 1 / timed[configs.index(predicted)][2], 1 / timed[configs.index(default)][2]


def _repeated(trials: Trials) -> tuple[np.ndarray, np.ndarray] | None:
    pairs = [pair for pair in zip(trials.repeats, trials.costs, strict=True) if all(pair)]
    if len(pairs) < max(_REPEATED_SHARE * len(trials.costs), _FEWEST_REPEATS):
        return None
    return speeds([again for again, _ in pairs]), speeds([first for _, first in pairs])
