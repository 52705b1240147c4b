"""How well a model ranks the configs of workloads that it has never seen."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cost_model.dataset import Group, feature_matrix
from cost_model.transfer import ModelError, TransferModel

TOP = (1, 5, 10)


@dataclass(frozen=True)
class Evaluation:
    """Means over workloads, each counting once, of figures on the trials that have a time."""

    workloads: int
    trials: int
    #: The share of pairs of configs that the model puts in the right order. A tie counts as half.
    pairwise_accuracy: float
    #: The same among configs within 2x of the best; None if no workload has two.
    pairwise_accuracy_near_best: float | None
    #: Spearman's.
    rank_correlation: float
    #: For each k, how much slower than the best is the fastest of the model's top k: 0.1 is 10%.
    #: A geometric mean.
    regret: dict[int, float]


def cross_validate(groups: Iterable[Group], *, folds: int = 5, seed: int = 0) -> Evaluation:
    """Hold out each fold of whole workloads in turn, and score it with a model trained on the others."""
    useful = [group for group in groups if group.informative]
    scores = held_out_scores(useful, range(len(useful)), folds=folds, seed=seed)
    return summarise([(own, group.speeds) for own, group in zip(scores, useful, strict=True)])


def held_out_scores(
    groups: Sequence[Group], workloads: Sequence[Hashable], *, folds: int = 5, seed: int = 0
) -> list[np.ndarray]:
    """Each group's predicted speeds, from a model that never saw its workload, on any machine."""
    numbers = {workload: number for number, workload in enumerate(dict.fromkeys(workloads))}
    if folds < 2:
        raise ValueError(f"folds must be 2 or more, got {folds}")
    if len(numbers) < 2:
        raise ModelError(f"holding workloads out takes at least 2 with several trials, got {len(numbers)}")
    fold_of = np.random.default_rng(seed).permutation(len(numbers))[[numbers[w] for w in workloads]] % folds
    models = {
        fold: TransferModel.train(itertools.compress(groups, fold_of != fold), seed=seed)
        for fold in np.unique(fold_of)
    }
    # A held-out workload may have features that no other has, which its fold's model goes without.
    return [
        models[fold].predict_matrix(feature_matrix(group.rows, models[fold].names))
        for fold, group in zip(fold_of, groups, strict=True)
    ]


def evaluate(model: TransferModel, groups: Iterable[Group]) -> Evaluation:
    """Score a trained model. Keeping these workloads out of its training is up to the caller."""
    return summarise([(model.predict(group.rows), group.speeds) for group in groups])


def summarise(scored: Sequence[tuple[np.ndarray, np.ndarray]]) -> Evaluation:
    """The figures for (scores, measured speeds) of each workload.

    With a second measurement as the scores, they are the ceiling that timing noise leaves any model.
    """
    timed = [(scores[speeds > 0], speeds[speeds > 0]) for scores, speeds in scored]
    timed = [(scores, speeds) for scores, speeds in timed if _varies(speeds)]
    if not timed:
        raise ModelError("nothing to evaluate on: no workload has two trials with different times")
    near = [(scores[speeds >= 0.5], speeds[speeds >= 0.5]) for scores, speeds in timed]
    near_accuracies = [pairwise_accuracy(scores, speeds) for scores, speeds in near if _varies(speeds)]
    return Evaluation(
        workloads=len(timed),
        trials=sum(len(speeds) for _, speeds in timed),
        pairwise_accuracy=float(np.mean([pairwise_accuracy(*pair) for pair in timed])),
        pairwise_accuracy_near_best=float(np.mean(near_accuracies)) if near_accuracies else None,
        rank_correlation=float(np.mean([rank_correlation(*pair) for pair in timed])),
        regret={k: float(np.expm1(np.mean([np.log1p(regret(*pair, k)) for pair in timed]))) for k in TOP},
    )


def pairwise_accuracy(scores: np.ndarray, speeds: np.ndarray) -> float:
    credit = pairs = 0.0
    for score, speed in zip(scores, speeds, strict=True):
        slower = scores[speeds < speed]
        credit += np.count_nonzero(slower < score) + np.count_nonzero(slower == score) / 2
        pairs += len(slower)
    return float(credit / pairs)


def rank_correlation(scores: np.ndarray, speeds: np.ndarray) -> float:
    return float(np.corrcoef(_ranks(scores), _ranks(speeds))[0, 1]) if _varies(scores) else 0.0


def regret(scores: np.ndarray, speeds: np.ndarray, k: int) -> float:
    # Slower first among equal scores, so that the order of the log earns the model nothing.
    top = np.lexsort((speeds, -scores))[:k]
    return float(speeds.max() / speeds[top].max() - 1)


def _varies(values: np.ndarray) -> bool:
    return len(np.unique(values)) > 1


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts - 1) / 2)[inverse])
