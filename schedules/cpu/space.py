"""Which CPU configs are legal for a workload, and the schedule of each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from schedules.arithmetic import ceil_div, next_power_of_two, powers_of_two
from schedules.cpu import stores
from schedules.cpu.knobs import MOST_PARTS, CodeKnobs, Shape, TaskKnobs
from schedules.cpu.tiling import (
    MOST_BUFFER_BYTES,
    bundle_lines,
    group,
    scratch_bytes,
    step_length,
    task_count,
    tiling,
)
from schedules.passes import Pass, follows_peak, is_long_function, passes, slot_count, widest_bytes
from schedules.phases import RUN_STEPS, most_steps, phases
from schedules.schedule import CpuLaunch, Schedule, Variant, nest_parameters
from schedules.space import Config, Space
from schedules.target import CpuTarget
from schedules.workload import COLUMNS, CONTIGUOUS, ROWS, Program, Workload

if TYPE_CHECKING:
    from llvmlite import ir

MOST_INSTRUCTIONS = 1200  # in an unrolled body: longer ones only compile slowly and crowd the decoder
MOST_RESIDENT_VECTORS = 32
LEAST_PART_ELEMENTS = 2048
LONGEST_ACROSS, LONGEST_PACKED_VECTORS = 10, 4
#: With so many rows, a length is worth code of its own even where no other length would share it.
MANY_ROWS = 2048
SMALL_PLANE = 64  # elements in the two innermost loops

_code_values = itemgetter(*(field.name for field in fields(CodeKnobs)))
_task_values = itemgetter(*TaskKnobs._fields)


def register_lanes(program: Program, target: CpuTarget) -> int:
    return target.isa.vector_bytes // widest_bytes(program)


def most_registers(program: Program, target: CpuTarget) -> int:
    """How many one vector may span. AVX-512's functions are short, and their constants stay in registers."""
    return 4 if any(map(is_long_function, program.nodes)) and target.isa.family != "avx512" else 1


def can_pack(workload: Workload, lanes: int) -> bool:
    columns = workload.extents[COLUMNS]
    end_to_end = all(
        operand.layout[ROWS:] == CONTIGUOUS * 2
        for operand in workload.program.operands
        if operand.moves(ROWS) and operand.moves(COLUMNS)
    )
    longest = lanes * (LONGEST_PACKED_VECTORS if workload.program.kind == "broadcast" else 1)
    return end_to_end and 1 < columns < longest and columns % lanes > 0 and group(columns, lanes)[1] <= 16


def _split(config: Config) -> tuple[CodeKnobs, TaskKnobs]:
    return CodeKnobs(*_code_values(config)), TaskKnobs(*_task_values(config))


def knobs_in_effect(workload: Workload, config: Config) -> tuple[CodeKnobs, TaskKnobs]:
    """Rows that cannot be streamed all through get plain stores."""
    knobs, tasks = _split(config)
    is_torn = knobs.store == "stream" and not stores.can_stream(workload, knobs)
    return replace(knobs, store="plain") if is_torn else knobs, tasks


def space(workload: Workload, target: CpuTarget) -> Space:
    program, lanes = workload.program, register_lanes(workload.program, target)
    walks = {"rows": ["along"], "columns": ["down"], "broadcast": ["along", "down"]}[program.kind]
    if program.kind != "rows" and can_pack(workload, lanes):
        walks.append("packed")
    if program.kind != "columns" and workload.extents[COLUMNS] <= LONGEST_ACROSS:
        walks.append("across")
    reduces = program.kind != "broadcast"
    keeps: list[str] = ["none", "registers"] if reduces else ["none"]
    if program.reduced_axis is not None:
        plain, costly, every = (
            passes(program, program.reduced_axis, False, k) for k in ("none", "costly", "all")
        )
        keeps += ["costly"] * (costly != plain) + ["all"] * (every != costly)
    fewest_lanes = max(2, lanes // (4 if program.kind == "rows" else 2))
    knobs: dict[str, list[Any]] = {
        "walk": walks,
        "lanes": powers_of_two(fewest_lanes, lanes * most_registers(program, target)),
        "tracks": [1, 2, 4, 8, 16] if program.kind == "rows" else [1, 2, 3, 4, 6, 8, 12, 16],
        "unroll": [1, 2, 3, 4, 6, 8],
        "keep": keeps,
        "online": [False, True] if any(follows_peak(program, expr) for expr in program.nodes) else [False],
        "overlap": [False, True] if program.kind == "rows" else [False],
        "prefetch": [0, 256, 1024, 2048, 4096, 8192],
        "store": stores.choices(workload, target.isa),
        "threads": sorted({*powers_of_two(1, target.threads), target.threads}),
        "shares": [1, 2, 4, 8, 32],
        "parts": powers_of_two(1, MOST_PARTS) if reduces else [1],
    }
    return Space(knobs, partial(_is_legal, workload, lanes))


def unrolled_vectors(workload: Workload, knobs: CodeKnobs) -> int:
    """How many vectors one turn of the inner loop handles."""
    if knobs.walk == "packed":
        return knobs.unroll * group(workload.extents[COLUMNS], knobs.lanes)[1]
    if not knobs.resident:
        return knobs.tracks * knobs.unroll
    return knobs.tracks * ceil_div(workload.extents[knobs.axis], step_length(workload, knobs))


def _is_legal(workload: Workload, lanes: int, config: Config) -> bool:
    """Rules out what cannot be emitted, and what would only repeat a simpler config."""
    knobs, tasks = _split(config)
    program = workload.program
    if tasks.parts > 1 and not _may_split(workload, knobs, tasks):  # as most combinations do, so it is first
        return False
    if knobs.walk == "packed" and not (
        can_pack(workload, knobs.lanes) and knobs.tracks == 1 and knobs.keep == "none"
    ):
        return False
    registers = ceil_div(knobs.lanes, lanes)
    sequence, vectors = knobs.passes(program), unrolled_vectors(workload, knobs) * registers
    length, lines = workload.extents[knobs.axis], workload.extents[knobs.other_axis]
    step, keeps = step_length(workload, knobs), slot_count(sequence) > 0
    has_a_line_a_thread = (
        knobs.walk == "along" and knobs.tracks == 1 and workload.elements <= length * tasks.threads
    )
    faults = (
        registers > 1 and (knobs.walk not in ("along", "down") or knobs.lanes > workload.extents[COLUMNS]),
        knobs.tracks > 1 and bundle_lines(workload, knobs) > lines,
        knobs.unroll > 1 and step * tasks.parts > length,
        knobs.walk == "along" and knobs.lanes % knobs.tracks > 0,
        vectors > 1 and vectors * sum(one.cost + 1 for one in sequence) > MOST_INSTRUCTIONS,
        knobs.resident and vectors > MOST_RESIDENT_VECTORS,
        knobs.resident and (knobs.unroll > 1 or knobs.online or tasks.parts > 1),
        knobs.keep in ("costly", "all") and not keeps,
        keeps
        and (abreast := bundle_lines(workload, knobs)) > 1
        and abreast * length * widest_bytes(program) > MOST_BUFFER_BYTES,
        knobs.walk == "packed"
        and program.kind == "columns"
        and step > 2 * RUN_STEPS,  # leftovers add one by one
        knobs.walk == "across" and knobs.store == "stream",
        knobs.store == "staged"
        and (stores.can_stream(workload, knobs) or not stores.can_stage(workload, knobs, tasks)),
        knobs.overlap and not (knobs.walk == "along" and tasks.parts == 1 and _may_overlap(knobs, sequence)),
        knobs.store == "prefetch" and not knobs.prefetch,
        tasks.threads == 1 and tasks.shares > 1 and knobs.walk != "down",
        tasks.parts > 1 and keeps and not has_a_line_a_thread,  # a part's buffers outlast its phase
    )
    return not any(faults)


def _may_overlap(knobs: CodeKnobs, sequence: Sequence[Pass]) -> bool:
    """A kept value lasts only until the next bundle's is stored, so the very next pass must be its reader."""
    handed_on = all({*later.recalled} <= {*earlier.kept} for earlier, later in pairwise(sequence))
    return len(sequence) > 1 and handed_on and not knobs.resident


def _may_split(workload: Workload, knobs: CodeKnobs, tasks: TaskKnobs) -> bool:
    """Parts must be worth merging, and their scratch space must stay near a line for each thread."""
    length = workload.extents[knobs.axis]
    lines = workload.elements // length
    planes = math.prod(workload.extents[:ROWS])
    if length // tasks.parts < RUN_STEPS or workload.elements // (planes * tasks.parts) < LEAST_PART_ELEMENTS:
        return False
    return (lines if knobs.walk == "along" else planes) <= 4 * tasks.threads


def _emit(variant: Variant[Shape]) -> ir.Module:
    """A process that finds its kernels in the cache is spared importing what emits them."""
    from schedules.cpu.kernel import emit

    return emit(variant)


def schedule(workload: Workload, target: CpuTarget, config: Config, specialised: bool) -> Schedule[CpuLaunch]:
    knobs, tasks = knobs_in_effect(workload, config)
    program, tiles = workload.program, tiling(workload, knobs, tasks)
    fixed = set(range(-program.rank + 1, 0)) if specialised else set()
    if knobs.walk in ("packed", "across"):
        fixed.add(COLUMNS)
    if knobs.resident and knobs.walk == "down":
        fixed.add(ROWS)
    rows, columns = workload.extents[ROWS:]
    if rows * columns <= SMALL_PLANE and workload.elements // columns >= MANY_ROWS:
        fixed |= {ROWS, COLUMNS}  # or else each task would spend longer on its loops than in them
    steps = tiles.part // step_length(workload, knobs)
    if knobs.resident:
        steps = next_power_of_two(steps)
        if columns == steps * knobs.lanes and rows >= MANY_ROWS:
            fixed.add(COLUMNS)  # which spares half its vectors a mask
    else:
        steps = 0 if program.kind == "broadcast" else most_steps(steps)
    shape = Shape(knobs, split=tiles.parts > 1, most_steps=steps)
    extents = tuple(n if axis in fixed else None for axis, n in enumerate(workload.extents, -program.rank))

    launches = []
    for phase in phases(knobs.passes(program), shape.split):
        count = task_count(workload, tiles) // (1 if phase.walks else tiles.parts)
        threads = min(tasks.threads, count) if phase.walks else 1
        launches.append(CpuLaunch(phase.function, count, max(1, count // (threads * tasks.shares)), threads))
    return Schedule(
        Variant(program, target.isa, shape, extents),
        _emit,
        (*nest_parameters(workload), *tiles),
        tuple(launches),
        scratch_bytes(workload, knobs, tiles, tasks.threads),
    )
