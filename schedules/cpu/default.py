"""The config that a CPU workload gets with no tuning. Sizes enter only through a few thresholds."""

from __future__ import annotations

import math

from schedules.arithmetic import ceil_div, next_power_of_two
from schedules.cpu.space import can_pack, space, widest_lanes
from schedules.passes import passes
from schedules.space import Config
from schedules.target import CpuTarget
from schedules.workload import BROADCAST, COLUMNS, ROWS, STRIDED, Workload

INSTRUCTIONS_A_THREAD = 8000  # about two microseconds, which is what a second thread must save
CACHED_BYTES_AN_INSTRUCTION = 16


def default(workload: Workload, target: CpuTarget) -> Config:
    program, lanes = workload.program, widest_lanes(workload.program, target)
    legal = space(workload, target)
    rows, columns = workload.extents[ROWS:]
    sequence = passes(program, program.reduced_axis or COLUMNS)
    vectors = workload.elements // columns * ceil_div(columns, lanes)
    work = max(
        vectors * sum(one.cost for one in sequence), workload.bytes_moved // CACHED_BYTES_AN_INSTRUCTION
    )
    threads = max(n for n in legal.knobs["threads"] if n == 1 or n * INSTRUCTIONS_A_THREAD <= work)
    beyond_l2 = workload.bytes_moved > threads * target.l2_bytes
    plainest = {
        "walk": legal.knobs["walk"][0],
        "lanes": lanes,
        "tracks": 1,
        "unroll": 1,
        "keep": "none",
        "online": False,
        "overlap": False,
        "prefetch": 1024 if beyond_l2 else 0,
        "store": "plain",
        "threads": threads,
        "shares": 1 if threads == 1 else 8 if beyond_l2 else 2,
        "parts": 1,
    }

    is_light = len(sequence) == 1
    wishes: list[Config] = []
    if program.kind != "rows" and can_pack(workload, lanes):
        wishes += [{"walk": "packed"}]
    elif (
        program.kind != "columns" and 1 < columns <= (3 if is_light and program.kind == "rows" else 6) < lanes
    ):
        wishes += [{"walk": "across", "keep": "none" if program.kind == "broadcast" else "registers"}]
    elif program.kind == "rows" and columns <= lanes * target.isa.vector_registers // 4:
        narrow = min(n for n in legal.knobs["lanes"] if n >= min(columns, lanes))
        held = next_power_of_two(ceil_div(columns, narrow))
        wishes += [{"keep": "registers", "lanes": narrow}]
        wishes += [{"tracks": min(narrow, target.isa.vector_registers // 2 // held)}]
    elif program.kind == "rows":
        wishes += [{"unroll": 4}, {"keep": "costly"}, {"tracks": 2 if columns <= 64 * lanes else 1}]
    elif program.kind == "columns":
        wishes += [{"tracks": n} for n in (2, 4, 8)[: 3 if len(sequence) == 1 else 2]]
        wishes += [{"keep": "all"}] * (rows * 4 * target.isa.vector_bytes <= target.l2_bytes // 2)
    elif any(
        operand.layout[COLUMNS] == STRIDED
        and operand.layout[ROWS] != BROADCAST
        and abs(strides[ROWS]) < abs(strides[COLUMNS])
        for operand, strides in zip(program.operands, workload.strides, strict=True)
    ):
        wishes += [{"tracks": 8}]  # a transposed operand's cache lines are used up while they are at hand
    else:
        wishes += [{"unroll": 4}]
    lines = math.prod(workload.extents[:ROWS]) * (rows if program.kind == "rows" else 1)
    if program.kind != "broadcast" and lines < threads and (program.kind == "rows" or columns < rows):
        wishes += [{"parts": next_power_of_two(threads)}]
    if workload.bytes_moved > target.l3_bytes:
        wishes += [{"store": "stream"}]

    config = plainest
    for wish in wishes:
        if config | wish in legal:
            config = config | wish
    return config
