"""Count what a CPU kernel executes, by kind, without emitting it."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from schedules.arithmetic import ceil_div
from schedules.cpu.knobs import CodeKnobs
from schedules.cpu.space import register_lanes, unrolled_vectors
from schedules.cpu.tiling import Tiling, bundle_lines, group, step_length, task_count
from schedules.dtypes import DType
from schedules.expr import Expr
from schedules.passes import COSTS, Pass, is_long_function, moving, uniform
from schedules.phases import RUN_STEPS
from schedules.target import CACHE_LINE_BYTES, WIDEST_GAP, CpuTarget, Isa
from schedules.workload import COLUMNS, ROWS, Program, Workload

Counts = dict[str, float]

#: A reduction's step waits for the one before it, for as long as so many operations take.
_WAIT_OPERATIONS = 8
#: How often each operation uses the divider, which works beside the other units.
_DIVISIONS = {
    "rsqrt": 2,
    **dict.fromkeys(("divide", "sqrt", "sigmoid", "silu", "gelu_tanh", "tanh", "log"), 1),
}
#: To widen and to narrow a vector.
_CONVERSIONS = {DType.FLOAT16: (1, 2), DType.BFLOAT16: (2, 7), DType.BOOL: (2, 3)}


class Body(NamedTuple):
    """What the passes spend on one vector of elements, and on the values for each line."""

    #: For each pass, with those of a function weighted by its length.
    operations: tuple[float, ...]
    function_operations: float
    divisions: float
    line_operations: float
    shared_values: int
    #: Each access: the operand's number, and a track's share where one access serves them all.
    loads: tuple[tuple[int, float], ...]
    stores: tuple[tuple[int, float], ...]
    buffer_accesses: int
    #: How many registers the most crowded loop would like for its constants.
    constants: float


@lru_cache(maxsize=1024)
def body(
    program: Program, sequence: tuple[Pass, ...], axis: int, resident: bool, tracks: int, isa: Isa
) -> Body:
    own_to_a_track = moving(program, ROWS + COLUMNS - axis)

    def length(expr: Expr) -> float:
        if expr.op == "load":
            return _CONVERSIONS.get(program.inputs[expr.index].dtype, (0, 0))[0]
        if _is_extreme(expr):
            return 3  # to pass NaN on
        usual = COSTS.get(expr.op, 1)
        return usual * (1 + (usual > 1) * ((expr.dtype is DType.FLOAT64) + (isa.family != "avx512")) / 2)

    def share(expr: Expr) -> float:
        return 1 if expr in own_to_a_track or expr.is_reduction else 1 / tracks

    def cost(expr: Expr) -> float:
        return length(expr) * share(expr)

    seen: set[Expr] = set()
    bodies = []
    for one in sequence:
        bodies.append([expr for expr in one.body if expr not in seen])
        seen.update(one.body if resident else ())
    stores = [n for n, output in enumerate(program.outputs, len(program.inputs)) if output.moves(axis)]
    operations = [sum(map(cost, (*own, *one.reductions))) for own, one in zip(bodies, sequence, strict=True)]
    operations[-1] += sum(_CONVERSIONS.get(program.operands[n].dtype, (0, 0))[1] for n in stores)
    functions = [sum(cost(expr) for expr in own if is_long_function(expr)) for own in bodies]
    still = set(program.nodes) - moving(program, axis) - set(uniform(program))
    return Body(
        operations=tuple(operations),
        function_operations=sum(functions),
        divisions=sum(share(expr) * _DIVISIONS.get(expr.op, 0) for own in bodies for expr in own),
        line_operations=sum(length(expr) + (expr.op == "load") for expr in still),
        shared_values=sum(len(set(one.shared) & still) for one in sequence),
        loads=tuple((expr.index, share(expr)) for own in bodies for expr in own if expr.op == "load"),
        stores=tuple((number, 1) for number in stores),
        buffer_accesses=sum(len(one.kept) + len(one.recalled) for one in sequence),
        constants=max(
            0.7 * n + len(set(one.shared) - still) for n, one in zip(functions, sequence, strict=True)
        ),
    )


def _is_extreme(expr: Expr) -> bool:
    return expr.op in ("maximum", "minimum", "max", "min") and expr.dtype.is_float


class Loops:
    """How often each level of a kernel's loops runs, over all threads."""

    def __init__(self, workload: Workload, target: CpuTarget, knobs: CodeKnobs, tiles: Tiling[int]) -> None:
        program, lanes, planes = workload.program, knobs.lanes, math.prod(workload.extents[:ROWS])
        length, lines = workload.extents[knobs.axis], workload.extents[knobs.other_axis]
        self.sequence = knobs.passes(program)
        self.body = body(program, self.sequence, knobs.axis, knobs.resident, knobs.tracks, target.isa)
        #: That one vector spans.
        self.registers = ceil_div(lanes, register_lanes(program, target))
        self.unrolled = unrolled_vectors(workload, knobs)
        self.tracks = group(workload.extents[COLUMNS], lanes)[1] if knobs.walk == "packed" else knobs.tracks
        self.tasks = task_count(workload, tiles)

        whole, rest = divmod(lines, bundle_lines(workload, knobs))
        lone = rest if knobs.walk == "along" else ceil_div(rest, lanes)  # bundles of one track
        whole += knobs.overlap * (len(self.sequence) - 1) * tiles.blocks * bool(whole)
        single = step_length(workload, knobs) // knobs.unroll
        if knobs.walk == "packed":
            steps, leftover_rows = divmod(length, knobs.unroll * single)
            whole, lone, self.masked = 1, 0, planes * leftover_rows
            self.vectors = planes * steps * self.unrolled + self.masked
            turns = steps + leftover_rows
        else:
            self.vectors = planes * (whole * knobs.tracks + lone) * ceil_div(length, single)
            tails = (whole * knobs.tracks + lone) * bool(length % lanes)
            self.masked = planes * (tails if knobs.walk == "along" else lone * length)
            steps, rest_steps = divmod(ceil_div(length, single), knobs.unroll)
            turns = 0 if knobs.resident else steps + rest_steps * (knobs.walk != "along")
        self.bundles = planes * (whole + lone) * tiles.parts
        self.track_lines = planes * (whole * self.tracks + lone) * tiles.parts
        self.turns = planes * (whole + lone) * turns
        self.leftover_share = lone / (whole * self.tracks + lone)


def instructions(workload: Workload, isa: Isa, knobs: CodeKnobs, tiles: Tiling[int], loops: Loops) -> Counts:
    work, sequence, registers = loops.body, loops.sequence, loops.registers
    pieces, turn_pieces = loops.vectors * registers, loops.vectors * registers / max(loops.turns, 1)
    reductions = sum(len(one.reductions) for one in sequence)
    reducing = [count for count, one in zip(work.operations, sequence, strict=True) if one.reductions]
    waits = [sum(work.operations)] if knobs.overlap else reducing
    extremes = sum(_is_extreme(r) for one in sequence for r in one.reductions)
    rescaling = knobs.online * COSTS["exp2"]
    fold_levels = math.log2(knobs.lanes) * (knobs.walk == "along")
    folds = loops.track_lines * registers + loops.bundles * max(fold_levels - math.log2(loops.tracks), 0)
    if knobs.walk == "packed":
        folds = loops.bundles * step_length(workload, knobs) / knobs.unroll
    runs = loops.turns / RUN_STEPS * (loops.turns > RUN_STEPS * loops.bundles)
    merges = loops.track_lines * tiles.parts * (tiles.parts > 1) * registers
    full_bytes = sum(
        workload.operand_bytes(workload.program.operands[n]) for n in workload.program.full_outputs
    )
    return _accesses(workload, isa, knobs, loops) | {
        "operation": pieces * (sum(work.operations) - work.function_operations),
        "function_operation": pieces * work.function_operations,
        "division": pieces * work.divisions,
        "rescaling": (loops.turns or loops.bundles) * loops.tracks * registers * rescaling,
        "lone_function_operation": loops.vectors * work.function_operations * (isa.family != "avx512"),
        "wait": loops.turns * sum(max(0, _WAIT_OPERATIONS - count * turn_pieces) for count in waits),
        "extreme_wait": loops.turns * extremes * max(0, _WAIT_OPERATIONS - turn_pieces),
        "short_turn": loops.turns * max(0, 4 - turn_pieces) * len(sequence),
        "long_body": pieces * sum(work.operations) * math.log2(1 + loops.unrolled * registers),
        "spill": pieces * sum(work.operations) * max(0, 1 - 1 / register_pressure(isa, knobs, loops)),
        "turn": loops.turns * (1 if knobs.overlap else len(sequence)),
        "run": runs * len(reducing) * (4 + loops.tracks * registers * (1 + rescaling)),
        "fold": folds * (knobs.walk in ("along", "packed")) * (reductions + 2 * rescaling),
        "fold_wait": loops.bundles * len(reducing) * (1 + fold_levels) * (not knobs.overlap),
        "line_operation": (loops.bundles if knobs.walk == "along" else loops.track_lines * registers)
        * work.line_operations,
        "shared_value": loops.track_lines * work.shared_values,
        "bundle": loops.bundles * len(sequence) * (not knobs.resident),
        "overlapped_bundle": loops.bundles * knobs.overlap,
        "merge": merges * (reductions + 2 * rescaling) * len(reducing),
        "staged_line": (knobs.store == "staged") * full_bytes / CACHE_LINE_BYTES,
        "staged_task": (knobs.store == "staged") * loops.tasks,
        "task": loops.tasks * (len(sequence) if tiles.parts > 1 else 1),
    }


def register_pressure(isa: Isa, knobs: CodeKnobs, loops: Loops) -> float:
    """The registers that the inner loop would like, over those that there are."""
    work, passes = loops.body, len(loops.sequence)
    states = work.shared_values + sum(len(one.reductions) for one in loops.sequence)
    held = loops.tracks * states * (1 if knobs.overlap else 1 / passes)
    in_hand = loops.unrolled * (max(len(work.loads), 1) if knobs.resident else 1)
    return (work.constants + (held + in_hand) * loops.registers + 1) / isa.vector_registers


def _accesses(workload: Workload, isa: Isa, knobs: CodeKnobs, loops: Loops) -> Counts:
    program, work, lanes = workload.program, loops.body, knobs.lanes
    across = ROWS if knobs.walk == "across" else COLUMNS
    # Only a row's tail is known when the code is made.
    tail_pieces = (
        (workload.extents[COLUMNS] % lanes).bit_count() if knobs.axis == COLUMNS else lanes.bit_length()
    )
    counts: Counts = dict.fromkeys(("load", "store", "straddling_load", "straddling_store"), 0)
    counts |= dict.fromkeys(("masked_load", "masked_store", "piece", "picked_register"), 0)
    counts |= dict.fromkeys(("lane_load", "lane_store", "prefetch"), 0)
    counts["buffer_access"] = loops.vectors * loops.registers * work.buffer_accesses
    for verb, accesses in (("load", work.loads), ("store", work.stores)):
        for number, times in accesses:
            size, strides = program.operands[number].dtype.bytes, workload.strides[number]
            pieces, vectors = ceil_div(lanes * size, isa.vector_bytes), loops.vectors * times
            if knobs.walk == "packed" and not strides[COLUMNS]:
                counts["picked_register"] += vectors
            elif not strides[across]:
                counts[verb] += vectors
            elif strides[across] == size:
                counts[verb] += vectors * pieces
                alignment = math.gcd(
                    strides[ROWS + COLUMNS - across] * (knobs.walk != "packed"), lanes * size
                )
                straddles = max(min(lanes * size, isa.vector_bytes) - alignment, 0) / CACHE_LINE_BYTES
                counts[f"straddling_{verb}"] += vectors * pieces * straddles
                if isa.has_slow_mask(size, verb == "store") or (verb == "store" and knobs.store == "stream"):
                    counts["piece"] += loops.masked * times * tail_pieces
                else:
                    counts[f"masked_{verb}"] += loops.masked * times * pieces
            elif verb == "load" and knobs.walk == "across" and 0 < strides[across] <= WIDEST_GAP * size:
                counts["picked_register"] += vectors * pieces * strides[across] / size
            else:
                counts[f"lane_{verb}"] += vectors * lanes
    for operand in (program.operands if knobs.store == "prefetch" else program.inputs) * bool(knobs.prefetch):
        if operand.moves(ROWS) and operand.moves(COLUMNS):
            lines = loops.vectors * lanes * operand.dtype.bytes / CACHE_LINE_BYTES
            counts["prefetch"] += max(
                lines, loops.turns * (knobs.tracks if knobs.walk == "along" else knobs.unroll)
            )
    return counts
