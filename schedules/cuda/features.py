"""What a config does to a workload on a GPU, as numbers for the cost model.

The rates are those of no one card. They put the terms in proportion, and the model corrects them.
"""

from __future__ import annotations

import math

from schedules.cuda.knobs import WARP
from schedules.cuda.space import (
    BLOCK_REGISTERS,
    accesses,
    blocks_across,
    board_bytes,
    held_registers,
    line_length,
    split_config,
    staged_bytes,
    tiling,
)
from schedules.cuda.team import Layout
from schedules.features import Features, of_knobs, of_workload
from schedules.space import Config
from schedules.target import CudaTarget
from schedules.workload import Workload

#: What one multiprocessor holds at once.
_MOST_THREADS, _MOST_BLOCKS = 2048, 32
_SECTOR_BYTES = 32
_OTHER_REGISTERS = 20
_SETUP_INSTRUCTIONS, _DIVISION_INSTRUCTIONS, _SHUFFLE_INSTRUCTIONS, _BARRIER_INSTRUCTIONS = 20, 20, 4, 30
_LAUNCH_SECONDS, _LATENCY_SECONDS, _DEPENDENT_INSTRUCTION_SECONDS = 3e-6, 5e-7, 1.5e-9
#: For one multiprocessor.
_WARP_INSTRUCTION_SECONDS, _BLOCK_SECONDS = 1.6e-10, 8e-8
_L2_BYTES_A_SECOND, _MEMORY_BYTES_A_SECOND = 4.5e10, 2.3e10


def features(workload: Workload, target: CudaTarget, config: Config) -> Features:
    knobs, wanted_parts = split_config(config)
    program, facts, tiles = workload.program, of_workload(workload), tiling(workload, knobs, wanted_parts)
    sequence, layout = knobs.passes(program), Layout.of(program, knobs)
    item_bytes, moved, units = facts["item_bytes"], facts["bytes_moved"], target.multiprocessors

    steps = knobs.unroll if program.kind == "broadcast" else accesses(program, knobs, tiles)
    chunks = steps if knobs.keep == "registers" else knobs.unroll
    blocks = blocks_across(program, knobs, tiles) * tiles.parts
    launches = len(sequence) + (facts["written_share"] < 0.1) if tiles.parts > knobs.cluster else 1
    registers = held_registers(program, knobs, tiles) + _OTHER_REGISTERS
    shared = staged_bytes(program, knobs, tiles) + board_bytes(program, knobs)
    room = min(_MOST_THREADS // knobs.block, BLOCK_REGISTERS // (registers * knobs.block))
    resident = max(1, min(_MOST_BLOCKS, room, target.shared_bytes // max(shared, 1)))
    waves, busiest = blocks / (resident * units), math.ceil(blocks / units)
    active_threads = min(resident, busiest) * knobs.block

    cost = sum(one.cost + 1 for one in sequence)
    is_even = facts["columns"] % knobs.width == 0
    shuffles = math.log2(layout.crew) + math.log2(min(layout.crew, layout.crews))
    merge = shuffles * _SHUFFLE_INSTRUCTIONS + (layout.crews > 1) * _BARRIER_INSTRUCTIONS * knobs.cluster**0.5
    overhead = _SETUP_INSTRUCTIONS + facts["reductions"] * merge * (1 if layout.stride == 1 else knobs.width)
    if program.kind == "broadcast" and facts["same_every_row"] + facts["same_along_row"]:
        overhead += steps * (1 if is_even else knobs.width) * _DIVISION_INSTRUCTIONS * (program.rank - 1)
    thread_instructions = steps * knobs.width * cost + overhead
    compute_seconds = busiest * max(
        knobs.block / WARP * thread_instructions * _WARP_INSTRUCTION_SECONDS, _BLOCK_SECONDS
    )

    neighbours = min(WARP, {"rows": knobs.team, "columns": knobs.seats}.get(program.kind, WARP))
    run_bytes = neighbours * knobs.width * item_bytes
    reads = len(sequence) if knobs.keep == "none" or launches > 1 else 1
    reused_bytes = (reads > 1) * (moved if launches > 1 else moved / max(waves, 1))
    bandwidth = _L2_BYTES_A_SECOND if moved < target.l2_bytes else _MEMORY_BYTES_A_SECOND
    again = _L2_BYTES_A_SECOND if reused_bytes < target.l2_bytes else _MEMORY_BYTES_A_SECOND
    memory_seconds = (
        (moved * busiest / blocks)
        * (1 / bandwidth + (reads - 1) * (1 - facts["written_share"]) / again)
        * max(1, _SECTOR_BYTES / run_bytes) ** 0.5
    )
    latency_seconds = math.ceil(waves) * (
        steps / chunks * reads * _LATENCY_SECONDS + thread_instructions * _DEPENDENT_INSTRUCTION_SECONDS
    )
    seconds = launches * _LAUNCH_SECONDS + math.hypot(compute_seconds, memory_seconds, latency_seconds)
    return {
        **facts,
        **of_knobs(vars(knobs) | {"parts": wanted_parts}),
        "line_length": line_length(workload),
        "lines_a_multiprocessor": tiles.lines / units,
        "seats": knobs.seats,
        "crews": layout.crews,
        "steps": steps,
        "tail_share": steps % chunks / steps,
        "thread_elements": steps * knobs.width,
        "lane_use": workload.elements / (blocks * knobs.block * steps * knobs.width),
        "is_even": is_even,
        "access_bytes": knobs.width * item_bytes,
        "run_bytes": run_bytes,
        "registers": registers,
        "register_pressure": registers * knobs.block / BLOCK_REGISTERS,
        "shared_share": shared / target.shared_bytes,
        "resident_blocks": resident,
        "occupancy": resident * knobs.block / _MOST_THREADS,
        "active_share": active_threads / _MOST_THREADS,
        "blocks_a_multiprocessor": blocks / units,
        "block_bytes": moved / blocks,
        "waves": waves,
        "wave_fill": waves / math.ceil(waves),
        "balance": blocks / (busiest * units),
        "thread_bytes_in_flight": chunks * knobs.width * item_bytes,
        "bytes_in_flight": active_threads * chunks * knobs.width * facts["stream_bytes"],
        "launches": launches,
        "reads": reads,
        "bytes_over_l2": moved / target.l2_bytes,
        "reused_over_l2": reused_bytes / target.l2_bytes,
        "cost": cost,
        "body_instructions": chunks * knobs.width * cost,
        "instructions": thread_instructions * blocks * knobs.block,
        "overhead_share": overhead / thread_instructions,
        "compute_seconds": compute_seconds,
        "memory_seconds": memory_seconds,
        "compute_share": compute_seconds / seconds,
        "latency_share": latency_seconds / seconds,
        "launch_share": launches * _LAUNCH_SECONDS / seconds,
        "estimated_over_least": seconds / (_LAUNCH_SECONDS + moved / (units * bandwidth)),
        "estimated_seconds": seconds,
    }
