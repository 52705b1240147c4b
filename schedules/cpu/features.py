"""What a config does to a workload on a CPU, as numbers for the cost model.

The rates are those of no one machine. They put the terms in proportion, and the model corrects them.
"""

from __future__ import annotations

import math

from schedules.arithmetic import ceil_div
from schedules.cpu.space import split_config, unrolled_vectors
from schedules.cpu.tiling import CACHE_LINE_BYTES, bundle_lines, step_length, task_count, tiling
from schedules.features import PAGE_BYTES, Features, of_knobs, of_workload
from schedules.passes import slot_count
from schedules.space import Config
from schedules.target import CpuTarget
from schedules.workload import COLUMNS, ROWS, Workload

_INSTRUCTION_SECONDS = 1.2e-10
_CALL_SECONDS, _POOL_SECONDS, _CLAIM_SECONDS = 1e-7, 6e-7, 3e-8
#: For one core, from its L1, its L2, the L3 and memory.
_BYTES_A_SECOND = (3e11, 1.5e11, 8e10, 3e10)
#: Independent instructions that it takes to keep the vector units busy.
_CHAINS = 4
_LOOP_INSTRUCTIONS, _TASK_INSTRUCTIONS = 2, 60


def features(workload: Workload, target: CpuTarget, config: Config) -> Features:
    knobs, tasks = split_config(config)
    facts, tiles = of_workload(workload), tiling(workload, knobs, tasks)
    sequence, along = knobs.passes(workload.program), knobs.walk == "along"
    length, lines = max(workload.extents[knobs.axis], 1), workload.extents[ROWS + COLUMNS - knobs.axis]
    planes, item_bytes, reductions = facts["planes"], facts["item_bytes"], facts["reductions"]
    elements, bundle, part = planes * lines * length, bundle_lines(knobs), min(tiles.part, length)

    count = task_count(workload, tiles)
    threads = min(tasks.threads, count)
    grain = max(1, count // (threads * tasks.shares))
    claims = ceil_div(count, grain)
    busiest = min(1, ceil_div(claims, threads) * grain * min(tiles.block, lines) * part / elements)
    launches = len(sequence) if tiles.parts > 1 else 1

    if knobs.walk == "packed":
        vectors, leftover = elements / knobs.lanes, 0.0
    elif along:
        vectors, leftover = planes * lines * ceil_div(length, knobs.lanes), lines % bundle / lines
    else:
        vectors, leftover = planes * length * ceil_div(lines, knobs.lanes), lines % bundle / lines
    unrolled, slots = max(unrolled_vectors(workload, knobs), 1), slot_count(sequence)
    cost = max(sum(one.cost for one in sequence), 1) + slots + facts["gathers"] * knobs.lanes
    bundles = planes * tiles.parts * (lines // bundle + ceil_div(lines % bundle, bundle // knobs.tracks))
    folds = reductions * (math.log2(knobs.lanes) * along + 1) * 4 + knobs.tracks * (reductions + 1) * 2
    overhead = bundles * folds + count * _TASK_INSTRUCTIONS
    instructions = vectors * (cost + _LOOP_INSTRUCTIONS * len(sequence) / unrolled) + overhead
    live = unrolled * (max(facts["streams"] - 1, 1) if knobs.resident else 1) + knobs.tracks * reductions
    stalls = 1 + (reductions > 0) * max(0, _CHAINS / unrolled - 1) / cost
    compute_seconds = instructions * busiest * stalls * _INSTRUCTION_SECONDS

    moved = facts["bytes_moved"]
    thread_bytes, kept_bytes = moved * busiest, slots * facts["widest_bytes"]
    reused_bytes = (len(sequence) > 1) * min(bundle, lines) * part * (facts["stream_bytes"] + kept_bytes)
    run_bytes = item_bytes * (part if along else elements if knobs.walk == "packed" else min(bundle, lines))
    reread = (not knobs.resident) * (len(sequence) - 1) * (thread_bytes / 2 + elements * busiest * kept_bytes)
    memory_seconds = (
        thread_bytes / _bandwidth(target, thread_bytes, threads) * max(1, CACHE_LINE_BYTES / run_bytes) ** 0.5
    ) + reread / _bandwidth(target, thread_bytes if tiles.parts > 1 else reused_bytes, threads)
    pool_seconds = (threads > 1) * launches * (_POOL_SECONDS + claims / threads * _CLAIM_SECONDS)
    seconds = _CALL_SECONDS + pool_seconds + math.hypot(compute_seconds, memory_seconds)

    vector_bytes, step = knobs.lanes * item_bytes, step_length(workload, knobs)
    streaming = knobs.store == "stream"
    return {
        **facts,
        **of_knobs(config),
        "vector_registers": target.isa.vector_registers,
        "lane_use": elements * facts["widest_bytes"] / (vectors * target.isa.vector_bytes),
        "vector_fill": knobs.lanes * facts["widest_bytes"] / target.isa.vector_bytes,
        "vector_bytes": vector_bytes,
        "aligned_share": min(1, facts["row_alignment"] / vector_bytes),
        "unrolled_vectors": unrolled,
        "body_instructions": unrolled * cost,
        "register_pressure": live / target.isa.vector_registers,
        "open_streams": facts["streams"] * (knobs.tracks if along else knobs.unroll),
        "steps": part / step,
        "tail_share": part % step / part,
        "leftover_share": leftover,
        "cost": cost,
        "cost_over_plain": cost / max(facts["plain_cost"], 1),
        "passes": len(sequence),
        "slots": slots,
        "instructions": instructions,
        "overhead_share": overhead / instructions,
        "thread_share": threads / target.threads,
        "balance": 1 / (busiest * threads),
        "busiest_share": busiest,
        "tasks_a_thread": count / threads,
        "claims_a_thread": claims / threads,
        "claim_bytes": moved / claims,
        "parts": tiles.parts,
        "launches": launches,
        "thread_bytes_over_l1": thread_bytes / max(target.l1_bytes, 1),
        "thread_bytes_over_l2": thread_bytes / max(target.l2_bytes, 1),
        "bytes_over_l3": moved / max(target.l3_bytes, 1),
        "reused_over_l1": reused_bytes / max(target.l1_bytes, 1),
        "reused_over_l2": reused_bytes / max(target.l2_bytes, 1),
        "run_bytes": run_bytes,
        "run_over_row": run_bytes / max(facts["row_bytes"], 1),
        "task_run_bytes": item_bytes * (part if along else min(tiles.block, lines)),
        "rows_in_a_cache_set": (knobs.tracks if along else part) * facts["row_alignment"] / PAGE_BYTES,
        "prefetch_over_run": knobs.prefetch / run_bytes,
        "prefetches_a_line": bool(knobs.prefetch) * CACHE_LINE_BYTES / vector_bytes,
        "streamed_over_l3": streaming * moved / max(target.l3_bytes, 1),
        "streamed_run_bytes": streaming * run_bytes,
        "compute_seconds": compute_seconds,
        "memory_seconds": memory_seconds,
        "compute_over_memory": compute_seconds / memory_seconds,
        "pool_share": pool_seconds / seconds,
        "estimated_seconds": seconds,
    }


def _bandwidth(target: CpuTarget, held_bytes: float, threads: int) -> float:
    """That of the nearest cache with room for so many bytes of each thread."""
    sizes = (target.l1_bytes, target.l2_bytes, target.l3_bytes / threads)
    return _BYTES_A_SECOND[sum(held_bytes > size for size in sizes)]
