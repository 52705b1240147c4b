"""What a config does to a workload on a CPU, as numbers for the cost model.

The rates are round figures from one machine. They put the terms in proportion, and the model corrects them.
"""

from __future__ import annotations

import math

from schedules.arithmetic import ceil_div
from schedules.cpu.access import CACHE_LINE_BYTES, SMALLEST_STREAM_BYTES
from schedules.cpu.knobs import CodeKnobs
from schedules.cpu.space import split_config, unrolled_vectors
from schedules.cpu.tiling import Tiling, bundle_lines, step_length, task_count, tiling
from schedules.features import PAGE_BYTES, Features, of_knobs, of_workload
from schedules.passes import slot_count
from schedules.space import Config
from schedules.target import CpuTarget
from schedules.workload import Workload

_CALL_SECONDS, _POOL_SECONDS, _CLAIM_SECONDS = 1.5e-7, 6e-7, 3e-8
_INSTRUCTION_SECONDS = 1.5e-10
#: In vector instructions' worth of time: counting and loading mostly run beside the arithmetic.
_LOOP_INSTRUCTIONS, _TASK_INSTRUCTIONS, _FOLD_INSTRUCTIONS, _LINE_INSTRUCTIONS = 0.25, 40, 6, 2
_ACCESS_INSTRUCTIONS, _SPILL_INSTRUCTIONS = 0.25, 1
#: For each lane of a strided load or store.
_GATHER_ACCESSES = 3
#: The wait for a reduction's last step, which independent vectors share.
_WAIT_INSTRUCTIONS = 2
#: For one core, from its L1, its L2, the L3 and memory.
_BYTES_A_SECOND = (5e11, 1.5e11, 9e10, 3e10)
#: To the next row of a strip, which the hardware does not prefetch as it does a run.
_JUMP_SECONDS = (0, 2.5e-10, 1e-9, 1.5e-8)
#: A shorter jump costs less in proportion.
_FAR_BYTES = 512
_STREAMED_BYTES_A_SECOND = 7e10
#: A cache line that is streamed only in part goes out to memory by itself.
_TORN_LINE_SECONDS = 5e-9


def features(workload: Workload, target: CpuTarget, config: Config) -> Features:
    knobs, tasks = split_config(config)
    tiles = tiling(workload, knobs, tasks)
    length, lines = workload.extents[knobs.axis], workload.extents[knobs.other_axis]
    count = task_count(workload, tiles)
    threads = min(tasks.threads, count)
    grain = max(1, count // (threads * tasks.shares))
    claims = ceil_div(count, grain)
    task_share = min(tiles.block, lines) * min(tiles.part, length) / workload.elements
    busiest = min(1, ceil_div(claims, threads) * grain * task_share)
    launches = len(knobs.passes(workload.program)) if tiles.parts > 1 else 1

    row = {**of_workload(workload), **of_knobs(config)}
    row |= {
        "part": min(tiles.part, length),
        "parts": tiles.parts,
        "launches": launches,
        "thread_share": threads / target.threads,
        "balance": 1 / (busiest * threads),
        "busiest_share": busiest,
        "tasks_a_thread": count / threads,
        "claims_a_thread": claims / threads,
        "claim_bytes": row["bytes_moved"] / claims,
    }
    row |= _computing(workload, target, knobs, tiles, row)
    row |= _memory(workload, target, knobs, tiles, threads, row)
    pool_seconds = (threads > 1) * launches * (_POOL_SECONDS + claims / threads * _CLAIM_SECONDS)
    seconds = _CALL_SECONDS + pool_seconds + math.hypot(row["compute_seconds"], row["memory_seconds"])
    return row | {
        "fill_share": knobs.overlap * (row["passes"] - 1) * knobs.tracks / min(tiles.block, lines),
        "compute_over_memory": row["compute_seconds"] / row["memory_seconds"],
        "pool_share": pool_seconds / seconds,
        "estimated_seconds": seconds,
    }


def _computing(
    workload: Workload, target: CpuTarget, knobs: CodeKnobs, tiles: Tiling[int], known: Features
) -> Features:
    sequence, along = knobs.passes(workload.program), knobs.walk == "along"
    length, lines = workload.extents[knobs.axis], workload.extents[knobs.other_axis]
    planes, reductions, part = known["planes"], known["reductions"], known["part"]
    bundle, step = bundle_lines(knobs), step_length(workload, knobs)
    elements = planes * lines * length
    if knobs.walk == "packed":
        vectors = elements / knobs.lanes
    elif along:
        vectors = planes * lines * ceil_div(length, knobs.lanes)
    else:
        vectors = planes * length * ceil_div(lines, knobs.lanes)

    unrolled, slots = unrolled_vectors(workload, knobs), slot_count(sequence)
    if knobs.overlap:
        vectors *= 1 + (len(sequence) - 1) * knobs.tracks / min(tiles.block, lines)
    live = unrolled * (max(known["streams"] - 1, 1) if knobs.resident else 1) + knobs.tracks * reductions
    gathered = knobs.lanes * known["streams" if knobs.walk == "across" else "gathers"]
    accesses = slots + gathered * _GATHER_ACCESSES + known["streams"] * (1 + bool(knobs.prefetch))
    cost = max(sum(one.cost for one in sequence), 1) + accesses * _ACCESS_INSTRUCTIONS
    spills = max(0, 1 - target.isa.vector_registers / live) * len(sequence) * _SPILL_INSTRUCTIONS
    turn = len(sequence) * _LOOP_INSTRUCTIONS + reductions * _WAIT_INSTRUCTIONS
    bundles = planes * tiles.parts * (lines // bundle + ceil_div(lines % bundle, bundle // knobs.tracks))
    folds = reductions * (math.log2(knobs.lanes) * along + 1) * _FOLD_INSTRUCTIONS
    overhead = bundles * (folds + knobs.tracks * (reductions + 1) * _LINE_INSTRUCTIONS)
    overhead += task_count(workload, tiles) * _TASK_INSTRUCTIONS
    instructions = vectors * (cost + spills + turn / unrolled) + overhead
    return {
        "vector_registers": target.isa.vector_registers,
        "lane_use": elements * known["widest_bytes"] / (vectors * target.isa.vector_bytes),
        "vector_fill": knobs.lanes * known["widest_bytes"] / target.isa.vector_bytes,
        "unrolled_vectors": unrolled,
        "body_instructions": unrolled * cost,
        "register_pressure": live / target.isa.vector_registers,
        "steps": part / step,
        "tail_share": part % step / part,
        "leftover_share": 0 if knobs.walk == "packed" else lines % bundle / lines,
        "cost": cost,
        "cost_over_plain": cost / max(known["plain_cost"], 1),
        "passes": len(sequence),
        "slots": slots,
        "instructions": instructions,
        "overhead_share": overhead / instructions,
        "compute_seconds": instructions * known["busiest_share"] * _INSTRUCTION_SECONDS,
    }


def _memory(
    workload: Workload, target: CpuTarget, knobs: CodeKnobs, tiles: Tiling[int], threads: int, known: Features
) -> Features:
    """A run is what the inner loop touches of one operand before it moves elsewhere."""

    def level(held_bytes: float) -> int:
        return sum(
            held_bytes > size for size in (target.l1_bytes, target.l2_bytes, target.l3_bytes / threads)
        )

    part, item_bytes, alignment = known["part"], known["item_bytes"], known["row_alignment"]
    abreast = min(bundle_lines(knobs), workload.extents[knobs.other_axis])
    run_bytes = item_bytes * {"along": part, "down": abreast}.get(knobs.walk, part * abreast)
    thread_bytes = known["bytes_moved"] * known["busiest_share"]
    thread_elements = known["elements"] * known["busiest_share"]
    kept_bytes, rereads = known["slots"] * known["widest_bytes"], (not knobs.resident) * (known["passes"] - 1)
    reused_bytes = (known["passes"] > 1) * abreast * part * (known["stream_bytes"] + kept_bytes)
    seconds = thread_bytes / _BYTES_A_SECOND[level(thread_bytes)]
    again = _BYTES_A_SECOND[level(thread_bytes if tiles.parts > 1 else reused_bytes)]
    seconds += rereads * (thread_bytes / 2 + thread_elements * kept_bytes) / again

    # Rows a power of two apart share few cache sets, as if each took that much room.
    is_strip = knobs.walk == "down" and run_bytes < known["row_bytes"]
    strip_bytes = is_strip * part * known["streams"] * max(run_bytes, alignment, CACHE_LINE_BYTES)
    jumps = is_strip * thread_elements / abreast * known["streams"] * min(1, known["row_bytes"] / _FAR_BYTES)
    first, later = _JUMP_SECONDS[level(thread_bytes)], _JUMP_SECONDS[level(strip_bytes)]
    jump_seconds = jumps * (first + later * (1 + rereads))

    vector_bytes = knobs.lanes * item_bytes
    aligned_share = 1 if knobs.walk == "packed" else min(1, alignment / vector_bytes)
    is_streamed = knobs.store == "stream" and SMALLEST_STREAM_BYTES <= vector_bytes <= run_bytes
    streamed_bytes = is_streamed * aligned_share * thread_bytes * known["written_share"]
    is_torn = run_bytes % CACHE_LINE_BYTES > 0 or (knobs.walk != "packed" and alignment < CACHE_LINE_BYTES)
    torn_seconds = is_torn * streamed_bytes / run_bytes * _TORN_LINE_SECONDS
    seconds += jump_seconds + torn_seconds + streamed_bytes / _STREAMED_BYTES_A_SECOND
    return {
        "vector_bytes": vector_bytes,
        "aligned_share": aligned_share,
        "open_streams": known["streams"] * (knobs.tracks if knobs.walk == "along" else knobs.unroll),
        "thread_bytes_over_l1": thread_bytes / max(target.l1_bytes, 1),
        "thread_bytes_over_l2": thread_bytes / max(target.l2_bytes, 1),
        "bytes_over_l3": known["bytes_moved"] / max(target.l3_bytes, 1),
        "reused_over_l1": reused_bytes / max(target.l1_bytes, 1),
        "reused_over_l2": reused_bytes / max(target.l2_bytes, 1),
        "strip_over_l2": strip_bytes / max(target.l2_bytes, 1),
        "run_bytes": run_bytes,
        "run_over_row": run_bytes / max(known["row_bytes"], 1),
        "rows_in_a_cache_set": (knobs.tracks if knobs.walk == "along" else part) * alignment / PAGE_BYTES,
        "prefetch_over_run": knobs.prefetch / run_bytes,
        "prefetches_a_line": bool(knobs.prefetch) * CACHE_LINE_BYTES / vector_bytes,
        "streamed_share": streamed_bytes / thread_bytes,
        "streamed_over_l3": streamed_bytes / max(target.l3_bytes, 1),
        "jump_share": jump_seconds / seconds,
        "torn_share": torn_seconds / seconds,
        "memory_seconds": seconds,
    }
