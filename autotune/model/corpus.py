"""From logs to the groups of trials that a model learns from."""

from __future__ import annotations

import gzip
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autotune.log import reading
from autotune.log.record import DamagedRecord, Record, Setting
from cost_model.dataset import Group
from schedules import templates
from schedules.space import Config, Point
from schedules.target import CpuTarget, Target


@dataclass(frozen=True)
class Trials:
    """The different configs measured under one setting. Times are in units of the default's."""

    setting: Setting
    configs: list[Config]
    costs: list[float | None]
    #: A second measurement of each, where there is one.
    repeats: list[float | None]

    @cached_property
    def group(self) -> Group:
        workload, target = self.setting.workload, self.setting.target
        return Group([templates.features(workload, target, config) for config in self.configs], self.costs)


def kind_of(target: Target) -> str:
    return "cpu" if isinstance(target, CpuTarget) else "cuda"


def read(paths: Iterable[Path]) -> list[Trials]:
    """Every trial of these logs. A name that ends in .gz is a compressed one."""
    return gather(parsed(line for path in paths for line in _lines(path)))


def parsed(lines: Iterable[bytes]) -> Iterator[Record]:
    for line in lines:
        with suppress(DamagedRecord):
            yield Record.from_line(line)


def gather(records: Iterable[Record]) -> list[Trials]:
    by_setting: dict[Setting, list[Record]] = defaultdict(list)
    for record in records:
        by_setting[record.setting].append(record)
    return [_trials(setting, own) for setting, own in by_setting.items()]


def _trials(setting: Setting, records: list[Record]) -> Trials:
    """A knob newer than a record takes its first value. Configs that are no longer legal are left out."""
    space = templates.space(setting.workload, setting.target)
    plainest = {name: values[0] for name, values in space.knobs.items()}
    if any(record.speedup for record in records):  # plain seconds do not compare with those
        records = [record for record in records if record.speedup or not record.timing]
    costs: dict[Point, list[float | None]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.time):
        if (point := space.point(plainest | record.config)) is not None:
            costs[point].append(record.cost)
    return Trials(
        setting,
        list(map(space.config, costs)),
        [own[0] for own in costs.values()],
        [own[1] if len(own) > 1 else None for own in costs.values()],
    )


def _lines(path: Path) -> Iterator[bytes]:
    if path.suffix != ".gz":
        yield from reading.lines(path)
        return
    with gzip.open(path) as file:
        yield from file
