"""Which CUDA configs are legal for a workload, and the schedule of each."""

from __future__ import annotations

import math
from dataclasses import astuple
from functools import partial
from typing import Any

from schedules.arithmetic import ceil_div, next_power_of_two, powers_of_two, round_up
from schedules.cuda.assignment import Tiling
from schedules.cuda.kernel import MOST_PARTS_A_THREAD, emit
from schedules.cuda.knobs import WARP, WIDEST_ACCESS_BYTES, Knobs, Shape
from schedules.cuda.share import stage_bytes, walked_inputs
from schedules.cuda.team import Layout
from schedules.passes import follows_peak, widest_bytes
from schedules.phases import PARTIAL_BYTES, most_steps, phases
from schedules.schedule import CudaLaunch, Schedule, Variant, nest_parameters
from schedules.space import Config, Space
from schedules.target import CudaTarget
from schedules.workload import COLUMNS, CONTIGUOUS, STRIDED, Operand, Program, Workload

MOST_BLOCKS = 2**31 - 1
MOST_STATIC_SHARED_BYTES = 48 * 1024
BLOCK_REGISTERS = 64 * 1024
MOST_HELD_REGISTERS = 128  # in one thread
MOST_INSTRUCTIONS = 4000  # in an unrolled body
MOST_POSTS_A_THREAD = 16


def widest_width(program: Program) -> int:
    sizes = [operand.dtype.bytes for operand in program.operands if operand.moves(COLUMNS)]
    return WIDEST_ACCESS_BYTES // max(sizes, default=WIDEST_ACCESS_BYTES)


def split_config(config: Config) -> tuple[Knobs, int]:
    """`parts` cuts each line over that many blocks, to fill the card with few lines, at a launch a pass."""
    return Knobs(**{name: value for name, value in config.items() if name != "parts"}), config.get("parts", 1)


def space(workload: Workload, target: CudaTarget) -> Space:
    program = workload.program
    knobs: dict[str, list[Any]] = {
        "block": powers_of_two(WARP, 1024),
        "width": powers_of_two(1, widest_width(program)),
        "unroll": [1, 2, 3, 4, 6, 8, 16],
    }
    if program.kind != "broadcast":
        rereads = len(Knobs(WARP, 1, 1).passes(program)) > 1
        knobs |= {
            "team": powers_of_two(1, 1024),
            "keep": ["none", "registers"] + ["shared"] * rereads,
            "online": [False, True]
            if any(follows_peak(program, expr) for expr in program.nodes)
            else [False],
            "cluster": powers_of_two(1, 8) if program.kind == "rows" and target.capability >= 90 else [1],
            "parts": powers_of_two(1, 2048),
        }
    return Space(knobs, partial(_is_legal, workload, target))


def line_length(workload: Workload) -> int:
    axis = workload.program.reduced_axis
    return 1 if axis is None else workload.extents[axis]


def tiling(workload: Workload, knobs: Knobs, parts: int) -> Tiling[int]:
    program, length = workload.program, line_length(workload)
    lines = math.prod(
        n for axis, n in enumerate(workload.extents, -program.rank) if axis != program.reduced_axis
    )
    part = round_up(ceil_div(length, parts * knobs.cluster), knobs.spacing(program))
    return Tiling(lines, part, knobs.cluster if knobs.cluster > 1 else ceil_div(length, part))


def blocks_across(program: Program, knobs: Knobs, tiles: Tiling[int]) -> int:
    """How many blocks cover one part of every line."""
    abreast = {"rows": 1, "columns": knobs.width, "broadcast": knobs.width * knobs.unroll}[program.kind]
    return ceil_div(tiles.lines, knobs.seats * abreast)


def accesses(program: Program, knobs: Knobs, tiles: Tiling[int]) -> int:
    """How many a thread makes along its part of a line."""
    return tiles.part // knobs.spacing(program)


def held_registers(program: Program, knobs: Knobs, tiles: Tiling[int]) -> int:
    """Roughly what the elements that a thread has in hand take."""
    chunks = accesses(program, knobs, tiles) if knobs.keep == "registers" else knobs.unroll
    return chunks * knobs.width * max(1, len(walked_inputs(program))) * ceil_div(widest_bytes(program), 4)


def board_bytes(program: Program, knobs: Knobs) -> int:
    lanes, layout = 1 if program.kind == "rows" else knobs.width, Layout.of(program, knobs)
    return sum(layout.board_bytes(lanes * expr.dtype.bytes) for expr in program.nodes if expr.is_reduction)


def staged_bytes(program: Program, knobs: Knobs, tiles: Tiling[int]) -> int:
    return accesses(program, knobs, tiles) * stage_bytes(program, knobs) if knobs.keep == "shared" else 0


def _is_legal(workload: Workload, target: CudaTarget, config: Config) -> bool:
    """Rules out what the device would refuse, what cannot be emitted, and what repeats a simpler config."""
    knobs, parts = split_config(config)
    if knobs.team > knobs.block:
        return False
    program, tiles, layout = (
        workload.program,
        tiling(workload, knobs, parts),
        Layout.of(workload.program, knobs),
    )
    steps, across = accesses(program, knobs, tiles), blocks_across(program, knobs, tiles)
    chunks, held = steps if knobs.keep == "registers" else knobs.unroll, held_registers(program, knobs, tiles)
    boards, staged, length = (
        board_bytes(program, knobs),
        staged_bytes(program, knobs, tiles),
        line_length(workload),
    )
    faults = [
        across * tiles.parts > MOST_BLOCKS,
        held > min(MOST_HELD_REGISTERS, BLOCK_REGISTERS // knobs.block) and chunks > 1,
        chunks > 1
        and chunks * knobs.width * sum(one.cost for one in knobs.passes(program)) > MOST_INSTRUCTIONS,
    ]
    if program.kind != "broadcast":
        faults += [
            boards > MOST_STATIC_SHARED_BYTES or boards + staged > target.shared_bytes,
            layout.crews > MOST_POSTS_A_THREAD * layout.crew,
            program.kind == "columns" and workload.extents[COLUMNS] % knobs.width > 0,
            knobs.spacing(program) * knobs.cluster * parts >= 2 * length,  # half the team would idle
            knobs.spacing(program) // knobs.team > 2 * knobs.team
            and length % knobs.width > 0,  # too many edges
            knobs.unroll > (1 if knobs.keep == "registers" else steps),
            knobs.keep == "shared" and not staged,
            knobs.cluster > 1 and (knobs.seats > 1 or parts > 1),
            parts > 1 and (knobs.keep == "shared" or parts > MOST_PARTS_A_THREAD * knobs.team),
            parts > 1 and across * parts > 64 * target.multiprocessors,
        ]
    return not any(faults)


def schedule(
    workload: Workload, target: CudaTarget, config: Config, specialised: bool, alignment: int
) -> Schedule[CudaLaunch]:
    knobs, parts = split_config(config)
    program, tiles = workload.program, tiling(workload, knobs, parts)
    steps = accesses(program, knobs, tiles)
    if knobs.keep != "registers":
        steps = most_steps(ceil_div(steps, knobs.unroll))
    elif not specialised:
        steps = next_power_of_two(steps)
    shape = Shape(
        knobs,
        split=tiles.parts > 1 and knobs.cluster == 1,
        most_steps=steps,
        even=workload.extents[COLUMNS] % knobs.width == 0,
        small=tiles.lines < 2**31,
        alignment=tuple(
            _alignment(*pair, alignment) for pair in zip(program.operands, workload.strides, strict=True)
        ),
    )
    extents = tuple(n if specialised and axis > 0 else None for axis, n in enumerate(workload.extents))
    across, staged = blocks_across(program, knobs, tiles), staged_bytes(program, knobs, tiles)
    launches = tuple(
        CudaLaunch(phase.function, across * (tiles.parts if phase.walks else 1), knobs.block, staged)
        for phase in phases(knobs.passes(program), shape.split)
    )
    partials = sum(expr.is_reduction for expr in program.nodes) * tiles.parts * tiles.lines * shape.split
    parameters = (*nest_parameters(workload), *astuple(tiles))
    return Schedule(
        Variant(program, target.isa, shape, extents), emit, parameters, launches, partials * PARTIAL_BYTES
    )


def _alignment(operand: Operand, strides: tuple[int, ...], of_address: int) -> int:
    common = math.gcd(*(n for letter, n in zip(operand.layout, strides, strict=True) if letter == STRIDED))
    # Operands that are strided along their rows move an element at a time, and share code beyond that.
    return math.gcd(of_address, common, 0 if operand.layout[COLUMNS] == CONTIGUOUS else operand.dtype.bytes)
