"""The strategies to compare with. Each yields an open point, or None to leave the choice to chance."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import optuna
from optuna.distributions import BaseDistribution

from autotune.search.ledger import Ledger
from schedules.space import Point

#: A grid skips this many illegal combinations for one trial, so that a vast barren stretch cannot hang it.
_GRID_PATIENCE = 10_000


def grid(ledger: Ledger) -> Iterator[Point | None]:
    misses = 0
    for point in ledger.space.grid():
        if ledger.is_open(point):
            misses = 0
            yield point
        elif (misses := misses + 1) % _GRID_PATIENCE == 0:
            yield None


def tpe(
    ledger: Ledger, current_study: Callable[[], optuna.Study], distributions: dict[str, BaseDistribution]
) -> Iterator[Point | None]:
    """optuna's TPE. It repeats itself and knows no rule, so a neighbour stands in for a closed point."""
    space = ledger.space
    sampler = optuna.samplers.TPESampler(
        seed=int(ledger.random.integers(2**31)), multivariate=True, constant_liar=False
    )
    while True:
        study = current_study()
        trials = study.get_trials(deepcopy=False)
        ranks = sampler.sample_relative(study, trials[-1], distributions) if trials else {}
        if not ranks:  # its first trials are random
            yield None
            continue
        point = tuple(knob.order[ranks[name]] for name, knob in space.knobs.items())
        choices = [point] if ledger.is_open(point) else list(filter(ledger.is_open, space.around(point)))
        yield choices[ledger.random.integers(len(choices))] if choices else None
