"""`at.search`: the whole search, for anything that can be measured in this process."""

from __future__ import annotations

import numbers
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import optuna

from autotune.search.ledger import Features, Prior
from autotune.search.study import Search, checked_seconds
from schedules.space import Config, Space


class SearchError(RuntimeError):
    """No trial succeeded."""


@dataclass(frozen=True)
class Trial:
    """One measurement: `seconds`, or if it failed None and an `error` such as "MemoryError: too big"."""

    config: Config
    seconds: float | None
    error: str | None = None


@dataclass(frozen=True)
class SearchResult:
    """The fastest config and its time, every trial in order, and the optuna study that recorded them."""

    config: Config
    seconds: float
    trials: tuple[Trial, ...] = field(repr=False)
    study: optuna.Study = field(repr=False, compare=False)


def search(
    space: Space,
    measure: Callable[[Config], float],
    trials: int = 50,
    *,
    seconds: float | None = None,
    strategy: str = "xgboost",
    seed: int | None = 0,
    first: Iterable[Config] = (),
    history: Iterable[Trial] = (),
    features: Features | None = None,
    prior: Prior | None = None,
) -> SearchResult:
    """Find the config of `space` for which `measure(config)`, a time in seconds, is least.

    `measure` is called in this process, on up to `trials` different legal configs, and no trial starts
    once `seconds` have passed. If it raises, or returns no finite time, that trial fails and the search
    goes on; if every trial fails, SearchError says why.

    `strategy` is "xgboost", "tpe", "random" or "grid". `first` lists configs to measure before any other.
    `history` is an earlier result's `trials`, to carry on from. `features(config)` gives the model named
    numbers beside the knobs, and `prior(configs)` a guess at each one's speed, where the best is 1.
    """
    if not callable(measure):
        raise TypeError(f"measure must be a function from a config to seconds, got {type(measure).__name__}")
    if not isinstance(trials, numbers.Integral) or trials < 1:
        raise ValueError(f"trials must be a whole number, 1 or more; got {trials!r}")
    if seconds is not None and not seconds > 0:
        raise ValueError(f"seconds must be more than 0, got {seconds!r}")
    first = list(first)
    done = [trial for trial in history if trial.config in space]
    searcher = Search(
        space,
        strategy=strategy,
        seed=seed,
        features=features,
        history=[(trial.config, trial.seconds) for trial in done],
        first=first,
        prior=prior,
    )
    if strays := [config for config in first if config not in space]:
        raise ValueError(f"first must hold legal configs of {space}, got {strays[0]!r}")

    start = time.monotonic()
    first_cause = None
    for _ in range(trials):
        if (config := searcher.ask()) is None:
            break
        try:
            trial = Trial(config, checked_seconds(measure(dict(config))))
        except Exception as error:
            first_cause = first_cause or error
            trial = Trial(config, None, f"{type(error).__name__}: {error}")
        searcher.tell(config, trial.seconds)
        done.append(trial)
        if seconds is not None and time.monotonic() - start >= seconds:
            break

    timed = [(trial.seconds, trial.config) for trial in done if trial.seconds is not None]
    if not timed:
        raise SearchError(_all_failed(done)) from first_cause
    best_seconds, best = min(timed, key=lambda pair: pair[0])
    return SearchResult(best, best_seconds, tuple(done), searcher.study)


def _all_failed(trials: list[Trial]) -> str:
    kinds = Counter(str(trial.error).partition(":")[0] for trial in trials)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    return f"every trial failed ({counts}); the first was {trials[0].config}, with {trials[0].error}"
