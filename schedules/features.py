"""The features that mean the same on every device."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from functools import lru_cache

from schedules.passes import passes, widest_bytes
from schedules.space import Config
from schedules.target import PAGE_BYTES
from schedules.workload import COLUMNS, ROWS, STRIDED, Workload

#: Raise this when a feature changes its meaning and keeps its name, so that older models are refused.
REVISION = "3"

Features = dict[str, float]

#: Each device has these, and they say most beside the default config's.
_COMPARED = ("estimated_seconds", "compute_seconds", "memory_seconds", "instructions")


@lru_cache(maxsize=256)
def of_workload(workload: Workload) -> Mapping[str, float]:
    """A stream is an operand that moves along both inner axes, so that little of it is used twice."""
    program = workload.program
    sequence = passes(program, program.reduced_axis or COLUMNS)
    streams = [operand for operand in program.operands if operand.moves(ROWS) and operand.moves(COLUMNS)]
    item_bytes = min((operand.dtype.bytes for operand in streams), default=widest_bytes(program))
    row_stride = max(abs(strides[ROWS]) for strides in workload.strides)
    cost, moved = sum(one.cost for one in sequence), max(workload.bytes_moved, 1)
    return {
        "kind": ("broadcast", "columns", "rows").index(program.kind),
        "elements": workload.elements,
        "planes": math.prod(workload.extents[:ROWS]),
        "rows": workload.extents[ROWS],
        "columns": workload.extents[COLUMNS],
        "row_bytes": workload.extents[COLUMNS] * item_bytes,
        "row_alignment": math.gcd(row_stride, PAGE_BYTES),
        "item_bytes": item_bytes,
        "widest_bytes": widest_bytes(program),
        "bytes_moved": moved,
        "written_share": sum(map(workload.operand_bytes, program.outputs)) / moved,
        "streams": len(streams),
        "stream_bytes": sum(operand.dtype.bytes for operand in streams),
        "gathers": sum(operand.layout[COLUMNS] == STRIDED for operand in program.operands),
        "same_every_row": sum(x.moves(COLUMNS) and not x.moves(ROWS) for x in program.inputs),
        "same_along_row": sum(x.moves(ROWS) and not x.moves(COLUMNS) for x in program.inputs),
        "reductions": sum(len(one.reductions) for one in sequence),
        "plain_passes": len(sequence),
        "plain_cost": cost,
        "intensity": cost * workload.elements / moved,
    }


def of_knobs(config: Config) -> Features:
    """Every knob's own value. A word stands as its checksum, which no value added later can change."""
    return {
        f"knob_{name}": zlib.crc32(value.encode()) >> 8 if isinstance(value, str) else value
        for name, value in config.items()
    }


def beside_default(own: Features, config: Config, usual: Features, default: Config) -> Features:
    ratios = {f"{name}_over_default": own[name] / usual[name] for name in _COMPARED}
    return ratios | {"knobs_changed": len(config.items() - default.items())}
