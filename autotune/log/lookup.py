"""Which config a workload runs with: its own winner, a neighbour's, or the default."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple, get_args

from autotune.log.index import Index, index
from autotune.log.reading import VARIABLE, LogPath, locate
from autotune.log.record import Record, family, key, logged_target, winner
from schedules import templates
from schedules.records import describe
from schedules.space import Config
from schedules.target import Target
from schedules.workload import COLUMNS, Workload

Missing = Literal["nearest", "predict", "error"]
Origin = Literal["tuned", "nearest", "predicted", "default"]

#: How far apart two workloads may be and still share a config, in doublings. Row length decides what fits
#: in registers, and total size decides threads and stores; past these, the default is the better guess.
_ROW_DOUBLINGS, _SIZE_DOUBLINGS = 2, 3


class NotTunedError(LookupError):
    """The log has no winner for a workload on this hardware, and `missing="error"` was asked for."""


class Choice(NamedTuple):
    config: Config
    origin: Origin

    @property
    def is_specialised(self) -> bool:
        """Whether to compile the inner extents in, as they were in the trials behind this choice."""
        return self.origin in ("tuned", "predicted")


def choose(
    workload: Workload, target: Target, log: LogPath | None = None, missing: str = "nearest"
) -> Choice:
    """A legal config for `workload`. It measures nothing, and writes only a prediction to the cache."""
    if missing not in get_args(Missing):
        raise ValueError(f"missing must be {' or '.join(map(repr, get_args(Missing)))}, got {missing!r}")
    known = _open(log)
    if known and (config := _tuned(known, workload, target)) is not None:
        return Choice(config, "tuned")
    if missing == "error":
        raise NotTunedError(f"{describe(workload)} is not tuned for {target.name} in {locate(log)}")
    if missing == "predict":
        from autotune.model.prediction import predict

        if (config := predict(workload, target)) is not None:
            return Choice(config, "predicted")
    if known and (config := next(borrow(known, workload, target), None)) is not None:
        return Choice(config, "nearest")
    return Choice(templates.default(workload, target), "default")


def borrow(known: Index, workload: Workload, target: Target, reach: float = 1) -> Iterator[Config]:
    """The winners of the workloads within `reach`, nearest first, each made legal for this one."""
    relatives = known.relatives(family(workload.program))
    own = key(workload) if relatives else None
    for distance, _, other in sorted((_distance(workload.extents, n), k != own, k) for k, n in relatives):
        if distance > reach:
            return
        lenders = [r for r in known.winners(other) if type(r.setting.target) is type(target)]
        closest = max((_likeness(record, target) for record in lenders), default=None)
        if lender := winner(record for record in lenders if _likeness(record, target) == closest):
            yield _adapt(lender, workload, target)


def _open(log: LogPath | None) -> Index | None:
    """A log that the caller names must be there. Calls work without the default one."""
    try:
        return index(locate(log))
    except OSError as error:
        if log is not None:
            raise
        if path := os.environ.get(VARIABLE):
            _warn_once(f"${VARIABLE} names {path}, which cannot be read ({error.strerror}): using defaults")
        return None


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _tuned(known: Index, workload: Workload, target: Target) -> Config | None:
    wanted = workload, logged_target(target), templates.REVISION
    best = winner(
        record
        for record in known.winners(key(workload))
        if (record.setting.workload, record.setting.target, record.setting.revision) == wanted
    )
    if best is None:
        return None
    # The config that is compiled is made of the space's own values, never the log's.
    config = templates.space(workload, target).closest(best.config)
    return config if config == best.config else None


def _distance(ours: tuple[int, ...], theirs: tuple[int, ...]) -> float:
    """0 for equal sizes, and 1 at the limit of borrowing."""

    def doublings(a: int, b: int) -> float:
        return abs(math.log2(max(a, 1)) - math.log2(max(b, 1)))

    row = doublings(ours[COLUMNS], theirs[COLUMNS]) / _ROW_DOUBLINGS
    size = doublings(math.prod(ours), math.prod(theirs)) / _SIZE_DOUBLINGS
    return math.hypot(row, size)


def _likeness(record: Record, target: Target) -> tuple[bool, bool, bool, int]:
    theirs = record.setting.target
    return (
        theirs == logged_target(target),
        theirs.name == target.name,
        theirs.isa.family == target.isa.family,
        record.setting.revision,
    )


def _adapt(lender: Record, workload: Workload, target: Target) -> Config:
    """Take what tuning changed, and leave the other knobs to this workload's default.

    So a winner from a machine with one thread or narrow vectors does not hold a larger machine back.
    """
    theirs = templates.default(lender.setting.workload, lender.setting.target)
    ours = templates.default(workload, target)
    changed = {
        name: value for name, value in lender.config.items() if name in ours and theirs.get(name) != value
    }
    return templates.space(workload, target).closest(ours | changed)
