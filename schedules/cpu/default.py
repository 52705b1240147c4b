"""The config that a CPU workload gets with no tuning. Sizes enter only through a few thresholds.

It starts from the plainest config and grants a list of wishes in turn, each only if the result is legal.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from schedules.arithmetic import ceil_div, next_power_of_two, powers_of_two
from schedules.cpu.features import features
from schedules.cpu.space import (
    MANY_ROWS,
    can_pack,
    knobs_in_effect,
    most_registers,
    register_lanes,
    space,
)
from schedules.cpu.stores import can_stream
from schedules.cpu.tiling import group
from schedules.passes import passes, widest_bytes
from schedules.phases import PARTIAL_BYTES
from schedules.space import Config, Space
from schedules.target import CACHE_LINE_BYTES, CpuTarget
from schedules.workload import COLUMNS, ROWS, Workload

SECONDS_A_THREAD = 2e-6  # what handing work to a distant core can cost
SECONDS_A_PART = 1.6e-6  # for each further round of the pool that parts take
BUSY_PASS_INSTRUCTIONS = 10  # as with an exponential: enough arithmetic to hide other work behind
OVERLAPPED_BUNDLES = 12  # for each thread: with fewer, filling the pipeline costs more than it saves
CACHE_SET_BYTES, CACHE_WAYS = 4096, 8  # rows so far apart fall in one set of the L1, which holds so many
PREFETCH_BYTES, NEXT_STRIP_BYTES = 4096, 256
#: In vectors. Folding a short row's lanes costs as much as walking it, so several share that work.
SHORT_ROW, MEDIUM_ROW = 8, 32
#: The most columns for which a lane for each row pays, with a busy pass and without.
ACROSS_BUSY, ACROSS_PLAIN = 6, 3
#: The share of the registers that a strip's rows may take, and the most rows of which two strips are held.
RESIDENT_SHARE, FEW_ROWS = 3 / 8, 8
#: Of packed rows. With fewer, unrolling leaves too large a share of the rows over.
MANY_GROUPS = 16
#: The most parts that a tall strip is cut into, as every task merges them all, and the room for their sums.
SHORT_PARTS, PARTIALS_BYTES = 64, 64 << 10


def default(workload: Workload, target: CpuTarget) -> Config:
    legal = space(workload, target)
    alone = _granted(workload, target, legal, 1, 0)
    seconds = features(workload, target, alone)["estimated_seconds"]
    threads = max(n for n in legal.knobs["threads"] if n == 1 or n * SECONDS_A_THREAD <= seconds)
    return alone if threads == 1 else _granted(workload, target, legal, threads, seconds)


def _granted(workload: Workload, target: CpuTarget, legal: Space, threads: int, seconds: float) -> Config:
    """`seconds` is about what one thread would take."""
    program, lanes = workload.program, register_lanes(workload.program, target)
    config = {name: values[0] for name, values in legal.knobs.items()} | {"lanes": lanes, "threads": threads}
    template = {"rows": _rows, "columns": _columns, "broadcast": _broadcast}[program.kind]
    wishes = [*_memory(workload, target, threads), *template(workload, target, lanes, threads)]
    further_rounds = len(passes(program, program.reduced_axis or COLUMNS)) - 1
    if _has_few_lines(workload, threads) and seconds >= threads * further_rounds * SECONDS_A_PART:
        wishes.append({"parts": next_power_of_two(threads)})
    config = _grant(wishes, config, legal)
    config = _grant(_short_parts(workload, target, config), config, legal)
    is_beyond_cache = workload.bytes_moved > target.l3_bytes
    return _grant([_stores(workload, config)], config, legal) if is_beyond_cache else config


def _grant(wishes: Iterable[Config], config: Config, legal: Space) -> Config:
    for wish in wishes:
        if config | wish in legal:
            config = config | wish
    return config


def _has_few_lines(workload: Workload, threads: int) -> bool:
    rows, columns = workload.extents[ROWS:]
    if workload.program.kind == "rows":
        return workload.elements // columns < threads
    return math.prod(workload.extents[:ROWS]) < threads and columns < rows


def _is_busy(workload: Workload) -> bool:
    return max(one.cost for one in passes(workload.program, COLUMNS)) >= BUSY_PASS_INSTRUCTIONS


def _shares_a_costly_row(workload: Workload) -> bool:
    """Whether what a broadcast's rows have in common is slow to compute again."""
    (along,), (down,) = passes(workload.program, COLUMNS), passes(workload.program, ROWS)
    return along.cost - down.cost >= BUSY_PASS_INSTRUCTIONS


def _shares_a_long_row(workload: Workload, target: CpuTarget) -> bool:
    """Whether it leaves the L2 between one row and the next, where nothing comes from further than the L3."""
    program = workload.program
    is_shared = any(operand.moves(COLUMNS) and not operand.moves(ROWS) for operand in program.inputs)
    is_long = workload.extents[COLUMNS] * widest_bytes(program) > target.l2_bytes // 2
    return is_shared and is_long and workload.bytes_moved <= target.l3_bytes


def _fills_a_group(workload: Workload, lanes: int) -> bool:
    """With fewer rows than that, a packed walk would take them all as leftovers."""
    rows, columns = workload.extents[ROWS:]
    return can_pack(workload, lanes) and rows >= group(columns, lanes)[0]


def _memory(workload: Workload, target: CpuTarget, threads: int) -> Iterator[Config]:
    yield {"shares": min(threads, 2)}
    if workload.bytes_moved > threads * target.l2_bytes:
        yield {"prefetch": PREFETCH_BYTES}
    if workload.bytes_moved > target.l3_bytes // 4:
        yield {"store": "prefetch"}


def _short_parts(workload: Workload, target: CpuTarget, config: Config) -> Iterator[Config]:
    """Strips that share cache lines find them still in the L2, if each goes down only a part of the rows."""
    program, (rows, columns) = workload.program, workload.extents[ROWS:]
    if (
        program.kind == "columns"
        and config["walk"] == "down"
        and columns > config["lanes"] * config["tracks"]
    ):
        partial_bytes = sum(expr.is_reduction for expr in program.nodes) * columns * PARTIAL_BYTES
        plane_bytes = rows * columns * widest_bytes(program)
        most = min(SHORT_PARTS, PARTIALS_BYTES // partial_bytes, plane_bytes // (target.l2_bytes // 2))
        for parts in powers_of_two(2 * max(config["parts"], config["threads"]), most):
            yield {"parts": parts}
            yield {"online": True} if workload.bytes_moved > target.l3_bytes else {}


def _stores(workload: Workload, config: Config) -> Config:
    """How to write an output that will not stay in the cache, once the walk is known."""
    knobs, _ = knobs_in_effect(workload, config)
    is_torn = knobs.walk == "down" and workload.strides[-1][ROWS] % CACHE_LINE_BYTES
    return (
        {"store": "stream"}
        if can_stream(workload, knobs) and not is_torn
        else {"store": "staged", "overlap": False}
    )


def _across(columns: int, lanes: int, is_busy: bool) -> Config:
    """Beyond pairs, picking 16 lanes out of rows takes more than twice as long as picking 8."""
    narrow = lanes if columns == 2 or is_busy else max(min(lanes, 8), lanes // 2)
    return {"walk": "across", "lanes": narrow}


def _wide(workload: Workload, target: CpuTarget, lanes: int) -> Config:
    """Vectors of several registers, where the space has them and a row is not mostly tail."""
    wide = lanes * most_registers(workload.program, target)
    return {"lanes": wide, "unroll": 1} if lanes < wide <= workload.extents[COLUMNS] // SHORT_ROW else {}


def _rows(workload: Workload, target: CpuTarget, lanes: int, threads: int) -> Iterator[Config]:
    program, columns, registers = workload.program, workload.extents[COLUMNS], target.isa.vector_registers
    rows, vectors = workload.elements // columns, next_power_of_two(ceil_div(columns, lanes))
    sequence, row_bytes = passes(program, COLUMNS), columns * widest_bytes(program)
    rereads, is_busy = len(sequence) > 1, _is_busy(workload)
    tracks = 4 if vectors <= SHORT_ROW else 2 if vectors <= MEDIUM_ROW and rereads else 1
    overlaps = rereads and vectors > (2 if is_busy else SHORT_ROW)
    is_narrow = target.isa.family != "avx512"  # so one pass leaves few registers for the others
    is_distant = workload.bytes_moved > target.l3_bytes // (8 if is_narrow else 1)
    if is_narrow or (is_distant and not is_busy):  # distant rows taken in turn would defeat the prefetcher
        tracks = 4 if vectors <= (SHORT_ROW if is_distant else MEDIUM_ROW) else 1
    if is_narrow:
        overlaps = overlaps and is_busy and is_distant and row_bytes >= target.l1_bytes // 2
    overlaps = overlaps and rows >= threads * tracks * OVERLAPPED_BUNDLES
    if 1 < columns <= min(ACROSS_BUSY if is_busy else ACROSS_PLAIN, lanes - 1):
        yield _across(columns, lanes, is_busy) | {"keep": "registers"}
        yield {"tracks": 2} if is_busy and columns > 2 and not is_narrow else {}
    elif vectors <= registers // 4 and not overlaps:
        narrow = min(lanes, max(next_power_of_two(columns), lanes // 4, 2))
        yield {"keep": "registers", "lanes": narrow}
        yield {"tracks": min(narrow, registers // (2 if rereads else 1) // vectors)}
    else:
        yield from ({"tracks": tracks}, {"unroll": max(1, 2 // tracks) if overlaps else 4})
        yield {"unroll": max(1, 4 // tracks)} if is_narrow else {}
        yield from (_wide(workload, target, lanes) if tracks == 1 else {}, {"overlap": overlaps})
        # A row that leaves the cache is better read twice than three times and buffered.
        yield {"keep": "costly"} if row_bytes <= target.l3_bytes // 16 else {"online": True}
        if row_bytes > target.l2_bytes // 8 and not (overlaps and is_distant):
            yield {"prefetch": 0, "store": "plain"}  # the next row would push this one out


def _columns(workload: Workload, target: CpuTarget, lanes: int, threads: int) -> Iterator[Config]:
    rows, columns = workload.extents[ROWS:]
    rereads = len(passes(workload.program, ROWS)) > 1
    groups, leftover_rows = divmod(rows, group(columns, lanes)[0])
    if can_pack(workload, lanes) and (groups >= 4 or not leftover_rows):
        yield {"walk": "packed"}
    elif _fills_a_group(workload, lanes // 2):
        yield {"walk": "packed", "lanes": lanes // 2}
    elif columns <= lanes // 2:
        yield {"lanes": lanes // 2}
    yield from ({"tracks": n} for n in powers_of_two(2, 4 if rereads else target.isa.vector_registers // 2))
    if groups >= MANY_GROUPS or not can_pack(workload, lanes):
        yield {"unroll": 4 if columns < 4 * lanes else 2}
    if most_registers(workload.program, target) > 1:
        yield {"keep": "costly"} if rows * 2 * CACHE_LINE_BYTES <= target.l2_bytes // 4 else {}
        if wide := _wide(workload, target, lanes):
            yield wide | {"tracks": 2}
    if rereads and workload.bytes_moved > threads * target.l2_bytes and columns >= 16 * lanes:
        yield {"prefetch": NEXT_STRIP_BYTES}
        if workload.strides[-1][ROWS] % CACHE_SET_BYTES == 0 and rows > CACHE_WAYS:
            yield {"store": "stream"}  # or else a strip's output would evict its own input
    if rows <= RESIDENT_SHARE * target.isa.vector_registers and columns >= lanes:
        yield {"keep": "registers", "unroll": 1, "tracks": 1}
        yield {"tracks": 2} if rows <= FEW_ROWS and most_registers(workload.program, target) == 1 else {}


def _broadcast(workload: Workload, target: CpuTarget, lanes: int, threads: int) -> Iterator[Config]:
    rows, columns = workload.extents[ROWS:]
    if _fills_a_group(workload, lanes) and (columns < lanes or rows >= MANY_ROWS):
        yield {"walk": "packed"}
    elif _fills_a_group(workload, lanes // 2) and columns < lanes // 2:
        yield {"walk": "packed", "lanes": lanes // 2}
    elif columns <= min(ACROSS_BUSY, lanes - 1) and 2 * rows > lanes:
        yield _across(columns, lanes, _is_busy(workload))
    elif columns <= lanes // 2:
        yield from ({"lanes": lanes // 2}, {"tracks": 4})
    elif any(0 < abs(strides[ROWS]) < abs(strides[COLUMNS]) > 8 for strides in workload.strides):
        yield {"tracks": 8}  # a transposed operand's cache lines are used up while they are at hand
    elif _shares_a_long_row(workload, target):
        yield from ({"tracks": 2}, {"tracks": 4}, {"shares": 8})
        yield {"prefetch": 0, "store": "plain"}  # the next rows are too far ahead to stay
    elif _shares_a_costly_row(workload):
        yield from ({"tracks": 2}, {"tracks": 4})
    else:
        yield {"tracks": 4} if columns <= SHORT_ROW * lanes else {"unroll": 2}
        yield _wide(workload, target, lanes)
