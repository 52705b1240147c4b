"""The ask-and-tell search: an optuna study whose sampler proposes whole configs, legal and new."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from autotune.search import baselines
from autotune.search.ledger import Features, Ledger, Prior
from schedules.space import Config, Point, Space

STRATEGIES = ("xgboost", "tpe", "random", "grid")

#: A study that is not kept is thinned to this many trials, whenever it has gained as many.
_STUDY_TRIALS = 128


class Search:
    """Proposes configs one at a time and learns from their times. It never proposes one twice.

    `history` holds (config, seconds or None) pairs measured earlier, and `first` configs to propose before
    any other; both may hold configs that are not in the space, which are passed over. The xgboost strategy
    also uses `features(config)`, numbers that add to the knobs' own, and `prior(configs)`, a guess from
    elsewhere at each config's speed: the best time over its own.

    `study` is the optuna study. A trial's parameters are each knob's rank among its values, and its
    user attribute "config" is the config itself. A caller that logs the trials itself may turn `keeps_study`
    off: a long search then carries on in a new study of its best and latest trials, to bound its memory.
    """

    def __init__(
        self,
        space: Space,
        *,
        strategy: str = "xgboost",
        seed: int | None = 0,
        features: Features | None = None,
        history: Iterable[tuple[Config, float | None]] = (),
        first: Iterable[Config] = (),
        prior: Prior | None = None,
        keeps_study: bool = True,
    ) -> None:
        if not isinstance(space, Space):
            raise TypeError(f"space must be an autotune.Space, got {type(space).__name__}")
        if strategy not in STRATEGIES:
            raise ValueError(f"strategy must be one of {', '.join(STRATEGIES)}; got {strategy!r}")
        if seed is not None and not (isinstance(seed, numbers.Integral) and seed >= 0):
            raise ValueError(f"seed must be a whole number, 0 or more; got {seed!r}")
        self.space, self._keeps_study = space, keeps_study
        self._ledger = ledger = Ledger(space, seed)
        self._running: dict[Point, optuna.Trial] = {}
        self._distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(knob) - 1)
            if knob.numeric
            else CategoricalDistribution(range(len(knob)))
            for name, knob in space.knobs.items()
        }
        self._sampler = _Sampler()
        self.study = _quiet_study(self._sampler)
        for config, seconds in history:
            if config in space:
                self.tell(config, seconds)
        points = [point for point in map(space.point, first) if point is not None]
        self._proposals = itertools.chain(
            (point for point in points if ledger.is_open(point)), self._strategy(strategy, features, prior)
        )

    def ask(self) -> Config | None:
        """The next config to measure, or None when none is left. Several may be out at once."""
        point = next(self._proposals, None)
        if point is None and (point := self._ledger.any_open()) is None:
            return None
        self._ledger.taken.add(point)
        self._sampler.parameters = self._parameters(point)
        self._running[point] = trial = self.study.ask(self._distributions)
        trial.set_user_attr("config", self.space.config(point))
        return self.space.config(point)

    def tell(self, config: Config, seconds: float | None) -> None:
        """Record a config's time, or None if it failed. A config told again takes the later time."""
        point = self.space.point(config)
        if point is None:
            raise ValueError(f"expected a legal config of {self.space}, got {config!r}")
        if seconds is not None:
            seconds = checked_seconds(seconds)
        self._ledger.taken.add(point)
        self._ledger.seconds[point] = seconds
        state = TrialState.FAIL if seconds is None else TrialState.COMPLETE
        if point in self._running:
            self.study.tell(self._running.pop(point), seconds, state)
        else:
            self.study.add_trial(
                optuna.trial.create_trial(
                    state=state,
                    value=seconds,
                    params=self._parameters(point),
                    distributions=self._distributions,
                    user_attrs={"config": self.space.config(point)},
                )
            )
        if not (self._keeps_study or self._running) and len(self._ledger.seconds) % _STUDY_TRIALS == 0:
            self._thin_study()

    def _thin_study(self) -> None:
        trials = self.study.get_trials(deepcopy=False)
        earlier, latest = trials[: -_STUDY_TRIALS // 2], trials[-_STUDY_TRIALS // 2 :]
        earlier.sort(key=lambda trial: math.inf if trial.value is None else trial.value)
        self.study = _quiet_study(self._sampler)
        self.study.add_trials(earlier[: _STUDY_TRIALS // 2] + latest)

    def _strategy(self, name: str, features: Features | None, prior: Prior | None) -> Iterator[Point | None]:
        match name:
            case "xgboost":
                from autotune.search.guided import guided  # only this one pays for importing xgboost

                return guided(self._ledger, features, prior)
            case "tpe":
                return baselines.tpe(self._ledger, lambda: self.study, self._distributions)
            case "grid":
                return baselines.grid(self._ledger)
        return iter(())

    def _parameters(self, point: Point) -> dict[str, int]:
        knobs = self.space.knobs.items()
        return {name: knob.ranks[position] for (name, knob), position in zip(knobs, point, strict=True)}


def checked_seconds(value: Any) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"expected a time in seconds, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"expected a finite time of 0 seconds or more, got {value!r}")
    return float(value)


class _Sampler(optuna.samplers.BaseSampler):
    """Hands the study a whole config at once: drawn knob by knob, it could be illegal or a repeat."""

    parameters: dict[str, int]

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> int:
        return self.parameters[param_name]


def _quiet_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(sampler=sampler, direction="minimize")
    finally:
        optuna.logging.set_verbosity(verbosity)
