"""The config that a CUDA workload gets with no tuning. Sizes enter only through a few thresholds."""

from __future__ import annotations

import math
from collections.abc import Iterator

from schedules.arithmetic import ceil_div, next_power_of_two
from schedules.cuda.knobs import WARP, Knobs
from schedules.cuda.share import stage_bytes, walked_inputs
from schedules.cuda.space import line_length, space, widest_width
from schedules.passes import widest_bytes
from schedules.space import Config
from schedules.target import CudaTarget
from schedules.workload import COLUMNS, Workload

HELD_REGISTERS = 32  # of a thread, for its part of a line
STAGED_BYTES = 64 * 1024  # of a block, so that several blocks share a multiprocessor
BLOCKS_A_MULTIPROCESSOR = 4
BYTES_A_LAUNCH = 256 * 1024  # what a block gets through in the time that a second launch takes


def default(workload: Workload, target: CudaTarget) -> Config:
    legal = space(workload, target)
    plainest = {name: values[0] for name, values in legal.knobs.items()} | {"block": 128}
    wishes = {"broadcast": _broadcast, "rows": _rows, "columns": _columns}[workload.program.kind]
    online = {"online": legal.knobs["online"][-1]} if "online" in legal.knobs else {}
    for wish in wishes(workload, target):
        config = plainest | (online if wish.get("keep") != "registers" else {}) | wish
        if config in legal:
            return config
    return plainest


def _broadcast(workload: Workload, target: CudaTarget) -> Iterator[Config]:
    widest = widest_width(workload.program)
    even = math.gcd(widest, workload.extents[COLUMNS])
    for unroll in (2, 1):
        yield {"width": even if 2 * even >= widest > 2 else widest, "unroll": unroll}


def _held_elements(workload: Workload) -> int:
    program = workload.program
    return max(1, HELD_REGISTERS * 4 // max(4, widest_bytes(program)) // max(1, len(walked_inputs(program))))


def _parts(workload: Workload, blocks: int, target: CudaTarget) -> Iterator[int]:
    """From as many as fill the card, down to one."""
    filling = ceil_div(BLOCKS_A_MULTIPROCESSOR * target.multiprocessors, blocks)
    parts = next_power_of_two(filling) if workload.bytes_moved > blocks * BYTES_A_LAUNCH else 1
    return (parts >> halvings for halvings in range(parts.bit_length()))


def _rows(workload: Workload, target: CudaTarget) -> Iterator[Config]:
    program, length = workload.program, line_length(workload)
    widest, capacity, rows = widest_width(program), next_power_of_two(length), workload.elements // length
    width = widest if length % widest == 0 or length > 8 * widest else 2 if length > 32 else 1
    held = min(next_power_of_two(_held_elements(workload) + 1) // 2, HELD_REGISTERS if capacity > 512 else 16)
    team = max(capacity // max(held, width), min(capacity // width, 8 if width == 1 else 2))
    team = max(team, 1 if length % width == 0 else width // 2)
    if team <= 256:
        yield {"keep": "registers", "width": width, "team": team, "block": max(team, 128)}
    whole_block = {"width": width, "team": 256, "block": 256, "unroll": 2}
    blocks = next_power_of_two(ceil_div(length * stage_bytes(program, Knobs(1, 1, 1)), STAGED_BYTES))
    if rows < target.multiprocessors:
        yield whole_block | {"keep": "shared", "cluster": max(blocks // 2, 8)}
    else:
        yield from (whole_block | {"keep": "shared", "cluster": n} for n in (blocks, blocks // 2))
    for parts in _parts(workload, rows, target):
        yield whole_block | {"unroll": 8 if width <= 4 else 4, "parts": parts}
    yield {"team": min(capacity, WARP)}


def _columns(workload: Workload, target: CudaTarget) -> Iterator[Config]:
    length = line_length(workload)
    width, lines = (
        math.gcd(widest_width(workload.program), workload.extents[COLUMNS]),
        workload.elements // length,
    )
    team = ceil_div(next_power_of_two(length) * width, 2 * _held_elements(workload))
    if team <= 8:
        yield {"keep": "registers", "width": width, "team": next_power_of_two(team)}
    seats = min(WARP // 2, next_power_of_two(ceil_div(lines, width)))
    for parts in _parts(workload, ceil_div(lines, seats * width), target):
        for unroll in (max(4, 16 // width), 4):
            yield {"block": 256, "team": 256 // seats, "width": width, "unroll": unroll, "parts": parts}
    yield {"width": width}
