"""The config that a CPU workload gets with no tuning. Sizes enter only through a few thresholds.

It starts from the plainest config and grants a list of wishes in turn, each only if the result is legal.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from schedules.arithmetic import ceil_div, next_power_of_two
from schedules.cpu.space import can_pack, space, widest_lanes
from schedules.passes import passes, widest_bytes
from schedules.space import Config
from schedules.target import CpuTarget
from schedules.workload import COLUMNS, ROWS, Workload

INSTRUCTIONS_A_THREAD = 8000  # about two microseconds, which is what a second thread must save
INSTRUCTIONS_A_PART = 50_000  # parts pay for a round of the pool in each pass
CACHED_BYTES_AN_INSTRUCTION = 16
OVERLAPPED_BUNDLES = 12  # for each thread: with fewer, filling the pipeline costs more than it saves
CACHE_SET_BYTES = 4096  # rows this far apart fall in one set of the L1 cache


def default(workload: Workload, target: CpuTarget) -> Config:
    legal, lanes = space(workload, target), widest_lanes(workload.program, target)
    work = _instructions(workload, lanes)
    threads = max(n for n in legal.knobs["threads"] if n == 1 or n * INSTRUCTIONS_A_THREAD <= work)
    config = {name: values[0] for name, values in legal.knobs.items()} | {"lanes": lanes, "threads": threads}
    template = {"rows": _rows, "columns": _columns, "broadcast": _broadcast}[workload.program.kind]
    for wish in (*_memory(workload, target, threads), *template(workload, target, lanes, threads)):
        if config | wish in legal:
            config |= wish
    return config


def _instructions(workload: Workload, lanes: int) -> int:
    program, columns = workload.program, workload.extents[COLUMNS]
    cost = sum(one.cost for one in passes(program, program.reduced_axis or COLUMNS))
    vectors = workload.elements // columns * ceil_div(columns, lanes)
    return max(vectors * cost, workload.bytes_moved // CACHED_BYTES_AN_INSTRUCTION)


def _memory(workload: Workload, target: CpuTarget, threads: int) -> Iterator[Config]:
    yield {"shares": 2}
    if workload.bytes_moved > threads * target.l2_bytes:
        yield {"prefetch": 4096}
    if workload.bytes_moved > target.l3_bytes:
        yield {"store": "stream"}


def _parts(workload: Workload, lanes: int, threads: int) -> Config:
    is_worth_it = _instructions(workload, lanes) >= threads * INSTRUCTIONS_A_PART
    return {"parts": next_power_of_two(threads) if is_worth_it else 1}


def _rows(workload: Workload, target: CpuTarget, lanes: int, threads: int) -> Iterator[Config]:
    program, columns, registers = workload.program, workload.extents[COLUMNS], target.isa.vector_registers
    rows, vectors = workload.elements // columns, next_power_of_two(ceil_div(columns, lanes))
    rereads = len(passes(program, COLUMNS)) > 1
    tracks = 4 if vectors <= 8 else 2 if vectors <= 32 else 1
    overlaps = rereads and vectors > 2 and rows >= threads * tracks * OVERLAPPED_BUNDLES
    if 1 < columns <= min(6 if rereads else 3, lanes - 1):
        yield {"walk": "across", "keep": "registers", "store": "plain"}
    elif vectors <= registers // 4 and not overlaps:
        narrow = min(lanes, max(next_power_of_two(columns), lanes // 4, 2))
        yield {"keep": "registers", "lanes": narrow}
        yield {"tracks": min(narrow, registers // 2 // vectors)}
    else:
        yield from (
            {"tracks": tracks},
            {"unroll": max(1, 2 // tracks) if overlaps else 4},
            {"overlap": overlaps},
        )
        if columns * widest_bytes(program) <= target.l3_bytes // 16:
            yield {"keep": "costly"}
        else:  # a row that leaves the cache is better read twice than three times and buffered
            yield {"online": True}
        if rows < threads:
            yield _parts(workload, lanes, threads)


def _columns(workload: Workload, target: CpuTarget, lanes: int, threads: int) -> Iterator[Config]:
    rows, columns = workload.extents[ROWS:]
    rereads = len(passes(workload.program, ROWS)) > 1
    if can_pack(workload, lanes):
        yield {"walk": "packed"}
    yield from ({"tracks": n} for n in ((2, 4) if rereads else (2, 4, 8)))
    if columns < 4 * lanes:
        yield {"unroll": 4}
    if rereads and workload.bytes_moved > threads * target.l2_bytes:
        yield {"prefetch": 256}  # the next strip
        if workload.strides[-1][ROWS] % CACHE_SET_BYTES == 0:
            yield {"store": "stream"}  # or else a strip's output would evict its own input
    if math.prod(workload.extents[:ROWS]) < threads and columns < rows:
        yield _parts(workload, lanes, threads) if rereads else {"parts": next_power_of_two(threads)}


def _broadcast(workload: Workload, target: CpuTarget, lanes: int, threads: int) -> Iterator[Config]:
    if can_pack(workload, lanes):
        yield {"walk": "packed"}
    elif workload.extents[COLUMNS] <= min(6, lanes - 1):
        yield {"walk": "across", "store": "plain"}
    elif any(0 < abs(strides[ROWS]) < abs(strides[COLUMNS]) > 8 for strides in workload.strides):
        yield {"tracks": 8}  # a transposed operand's cache lines are used up while they are at hand
    else:
        yield {"unroll": 2}
