"""From the journals of a recorded program to a few representative calls."""

from __future__ import annotations

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.cli.other_runs import Run
from autotune.runtime.native.records import GPU_ALIGNMENT_BYTES
from autotune.runtime.recording import COUNT_DIGITS
from autotune.work import Piece, Work
from schedules.records import workload_from_json

#: So few sizes of one call are each worth tuning. More are gathered into at most so many bands.
_FEW_SIZES = 6
#: A size that does this share of a call's work is never stood for by another.
_HOT_SHARE = 0.15
#: A band's rows differ in length by less than this, and its whole sizes by less than twice this.
_BAND_RATIO = 4


@dataclass
class Group:
    """A call to tune, and the runs that it stands for."""

    name: str
    arguments: dict[str, Any]
    work: Work
    is_loaded: bool
    runs: Counter[Run] = field(default_factory=Counter)

    @property
    def calls(self) -> int:
        return self.runs.total()

    @property
    def bytes_moved(self) -> int:
        return sum(count * each.bytes_moved for run, count in self.runs.items() for each in run.workloads)

    @property
    def extents(self) -> tuple[int, ...]:
        return max(self.work.workloads, key=lambda workload: workload.elements).extents


def read(folder: Path) -> list[Group]:
    """A group for each distinct call, whichever processes made it."""
    groups: dict[Hashable, Group] = {}
    for fields, count in sorted(_lines(folder), key=lambda pair: (-pair[1], json.dumps(pair[0]))):
        work = Work(tuple(map(Piece.from_json, fields["pieces"])), fields["device"], fields["threads"])
        found = Group(fields["name"], fields["arguments"], work, fields["is_loaded"])
        group = groups.setdefault((work.workloads, work.device, work.threads, found.is_loaded), found)
        alignment = GPU_ALIGNMENT_BYTES if work.device == "cpu" else fields["alignment"]
        group.runs[Run(tuple(map(workload_from_json, fields["ran"])), alignment)] += count
    return list(groups.values())


def _lines(folder: Path) -> Iterator[tuple[Mapping[str, Any], int]]:
    for journal in folder.iterdir():
        for line in journal.read_bytes().splitlines(keepends=True):
            if line.endswith(b"\n"):  # else its writer was killed
                yield json.loads(line[COUNT_DIGITS:]), int(line[:COUNT_DIGITS])


def summarise(groups: Sequence[Group]) -> list[Group]:
    """Merge calls that differ only in size, where they are many. The heaviest comes first."""
    families: dict[Hashable, list[Group]] = defaultdict(list)
    for number, group in enumerate(groups):
        programs = tuple(workload.program for workload in group.work.workloads)
        # A loaded kernel needs the config of exactly the call that it was loaded for.
        families[number if group.is_loaded else (programs, group.work.device, group.work.threads)].append(
            group
        )
    merged = [_merge(band) for family in families.values() for band in _bands(family)]
    return sorted(merged, key=lambda group: -group.bytes_moved)


def _bands(family: list[Group]) -> Iterator[list[Group]]:
    """From the largest down, sizes near enough to borrow one another's configs. The last takes the rest."""
    hot_bytes = _HOT_SHARE * sum(group.bytes_moved for group in family)
    rest = []
    for group in sorted(family, key=lambda group: -sum(each.elements for each in group.work.workloads)):
        if len(family) <= _FEW_SIZES or group.bytes_moved >= hot_bytes:
            yield [group]
        else:
            rest.append(group)
    for bands_left in range(_FEW_SIZES, 0, -1):
        near = [bands_left == 1 or _is_near(group.extents, rest[0].extents) for group in rest]
        if rest:
            yield list(itertools.compress(rest, near))
        rest = [group for group, is_near in zip(rest, near, strict=True) if not is_near]


def _is_near(extents: tuple[int, ...], largest: tuple[int, ...]) -> bool:
    shorter, longer = sorted((extents[-1], largest[-1]))
    return longer < _BAND_RATIO * shorter and math.prod(largest) < 2 * _BAND_RATIO * math.prod(extents)


def _merge(band: list[Group]) -> Group:
    """The size in the middle of the band's work stands for it."""
    totals = list(itertools.accumulate(group.bytes_moved for group in band))
    middle = next(group for group, total in zip(band, totals, strict=True) if 2 * total >= totals[-1])
    runs = Counter({run: count for group in band for run, count in group.runs.items()})
    return Group(middle.name, middle.arguments, middle.work, middle.is_loaded, runs)
