"""What a search knows before its first trial: the stored model, brought up to date with the user's log."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from autotune.log.index import index
from autotune.log.reading import LogPath
from autotune.log.record import family, key
from autotune.model import corpus, store
from autotune.model.ranking import speeds
from cost_model.transfer import TransferModel
from schedules import templates
from schedules.features import Features
from schedules.space import Config
from schedules.target import Target
from schedules.workload import Workload

#: These bound the time that a large log takes, to about half a second.
_MOST_TRIALS, _MOST_TRIALS_A_WORKLOAD = 3000, 64
_ROUNDS = 30
#: Below this, the stored model describes some other kind of machine, and a few more trees cannot undo it.
_LEAST_AGREEMENT = 0.25


def guidance(workload: Workload, target: Target, model: TransferModel | None) -> dict[str, Any]:
    """The `features` and `prior` arguments of a Search."""

    @lru_cache(maxsize=2048)  # the search asks for both of each batch of candidates
    def row(knobs: tuple[tuple[str, Any], ...]) -> Features:
        return templates.features(workload, target, dict(knobs))

    def features(config: Config) -> Features:
        return row(tuple(config.items()))

    default = templates.default(workload, target)
    near_default = [default, *templates.space(workload, target).neighbours(default)]
    top_speed = max(speeds(model, list(map(features, near_default))))

    def prior(configs: Sequence[Config]) -> list[float]:
        return [speed / top_speed for speed in speeds(model, list(map(features, configs)))]

    return {"features": features, "prior": prior}


def prior_model(workload: Workload, target: Target, log: LogPath) -> TransferModel | None:
    """None when there is no model and the log has nothing to teach."""
    model = store.current(workload, target)
    found = itertools.chain(*map(_trials, _lessons(workload, target, log)))
    trials = [own for own in found if own.group.informative]
    if not trials:
        return model
    groups = [own.group for own in trials]
    if model is None or model.agreement(groups) < _LEAST_AGREEMENT:
        return store.train(trials, rounds=_ROUNDS)
    return model.refined(groups, rounds=_ROUNDS)


def _lessons(workload: Workload, target: Target, log: LogPath) -> Iterator[tuple[bytes, ...]]:
    """The lines of other workloads: first those of the same family, then of the same template; newest first.

    The workload's own trials reach the search as its history.
    """
    own, relatives = key(workload), (family(workload.program), workload.program.kind)
    known, room = index(log), _MOST_TRIALS
    others = [other for other in reversed(known.keys) if other != own]
    for other in sorted(others, key=lambda other: [not other.startswith(word) for word in relatives]):
        for lines in known.trial_lines(other, corpus.kind_of(target)) if room > 0 else ():
            room -= min(len(lines), _MOST_TRIALS_A_WORKLOAD)
            yield _spread(lines, _MOST_TRIALS_A_WORKLOAD)


def _spread(lines: Sequence[bytes], most: int) -> tuple[bytes, ...]:
    count = min(len(lines), most)
    return tuple(lines[number * len(lines) // count] for number in range(count))


@lru_cache(maxsize=128)
def _trials(lines: tuple[bytes, ...]) -> list[corpus.Trials]:
    """A run over many workloads reads the same lessons for each."""
    return corpus.gather(corpus.parsed(lines))
