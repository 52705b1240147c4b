"""The `others` of an entry: more sizes of its call, which are compiled but not tuned.

Each is a list with a table for each kernel, holding just the fields in which it differs from the entry's own.
"""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from autotune.runtime.native.records import GPU_ALIGNMENT_BYTES
from schedules.records import workload_from_json, workload_to_json
from schedules.workload import Workload

_ALIGNMENTS = [1 << power for power in range(GPU_ALIGNMENT_BYTES.bit_length())]


class Run(NamedTuple):
    """What decides the code that a call needs."""

    workloads: tuple[Workload, ...]
    alignment: int = GPU_ALIGNMENT_BYTES  # of the arrays on a GPU


def to_json(runs: Iterable[Run], own: tuple[Workload, ...]) -> list[list[dict[str, Any]]]:
    return [
        [
            {key: value for key, value in workload_to_json(workload).items() if base.get(key) != value}
            | ({} if run.alignment == GPU_ALIGNMENT_BYTES else {"alignment": run.alignment})
            for workload, base in zip(run.workloads, _bases(own), strict=False)
        ]
        for run in sorted(runs, key=lambda run: [workload.extents for workload in run.workloads])
        if run != Run(own)
    ]


def from_json(data: object, own: tuple[Workload, ...]) -> tuple[Run, ...]:
    if not isinstance(data, list) or not all(
        isinstance(tables, list) and all(isinstance(table, dict) for table in tables) for tables in data
    ):
        raise ValueError(f"others must be like [[{{extents = [8, 100]}}]], got {reprlib.repr(data)}")
    return tuple(_run(tables, own) for tables in data)


def _run(tables: list[dict[str, Any]], own: Sequence[Workload]) -> Run:
    merged = [base | table for table, base in zip(tables, _bases(own), strict=False)]
    alignments = [fields.pop("alignment", GPU_ALIGNMENT_BYTES) for fields in merged]
    if not all(type(alignment) is int and alignment in _ALIGNMENTS for alignment in alignments):
        raise ValueError(f"alignment must be one of {_ALIGNMENTS}, got {reprlib.repr(alignments)}")
    return Run(tuple(map(workload_from_json, merged)), min(alignments, default=GPU_ALIGNMENT_BYTES))


def _bases(own: Sequence[Workload]) -> Iterator[dict[str, Any]]:
    """A loaded kernel that is given another layout may need more kernels than it was loaded with."""
    return itertools.chain(map(workload_to_json, own), itertools.repeat({}))
