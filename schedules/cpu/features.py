"""What a config does to a workload on a CPU, as numbers for the cost model."""

from __future__ import annotations

from schedules.arithmetic import ceil_div
from schedules.cpu import rates
from schedules.cpu.instructions import Counts, Loops, instructions, register_pressure
from schedules.cpu.space import knobs_in_effect
from schedules.cpu.tiling import step_length, tiling
from schedules.cpu.traffic import Footprint, traffic
from schedules.features import Features, of_knobs, of_workload
from schedules.space import Config
from schedules.target import PAGE_BYTES, CpuTarget
from schedules.workload import Workload


def features(workload: Workload, target: CpuTarget, config: Config) -> Features:
    """Each kind of event appears as its share of the estimated time."""
    row, counts = describe(workload, target, config)
    column = rates.column(target.isa)
    costs = {name: counts[name] * both[column] for table in rates.TABLES for name, both in table.items()}
    fixed, compute, memory = (sum(map(costs.__getitem__, table)) for table in rates.TABLES)
    total = rates.combined(fixed, compute, memory, row["is_interleaved"])
    return (
        row
        | {f"{name}_share": cost / total for name, cost in costs.items()}
        | {
            "compute_over_memory": compute / (memory + 1),
            "instructions": compute / row["busiest_share"],
            "compute_seconds": compute * 1e-9,
            "memory_seconds": (memory + 1) * 1e-9,
            "estimated_seconds": total * 1e-9,
        }
    )


def describe(workload: Workload, target: CpuTarget, config: Config) -> tuple[Features, Counts]:
    """The features that need no rates, and how often the busiest thread meets each kind of event."""
    knobs, tasks = knobs_in_effect(workload, config)
    tiles, facts = tiling(workload, knobs, tasks), of_workload(workload)
    loops = Loops(workload, target, knobs, tiles)
    length, lines = workload.extents[knobs.axis], workload.extents[knobs.other_axis]
    threads = min(tasks.threads, loops.tasks)
    grain = max(1, loops.tasks // (threads * tasks.shares))
    claims = ceil_div(loops.tasks, grain)
    task_share = min(tiles.block, lines) * min(tiles.part, length) / workload.elements
    busiest = min(1, ceil_div(claims, threads) * grain * task_share, 1 / threads + grain * task_share / 2)
    busiest = max(busiest, min(1, grain * task_share))
    launches = len(loops.sequence) if tiles.parts > 1 else 1
    touched = Footprint(workload, knobs, tiles, loops, facts, busiest)

    executed = instructions(workload, target.isa, knobs, tiles, loops)
    counts = {name: count * busiest for name, count in executed.items()}
    counts |= traffic(workload, target, knobs, loops, touched, facts, busiest)
    counts |= {
        "call": 1,
        "fence": knobs.streams * launches * claims / threads,
        "hand_over": (threads > 1) * launches,
        "claim": (threads > 1) * launches * claims / threads,
        "imbalance": (threads > 1) * launches * threads / claims * workload.bytes_moved / PAGE_BYTES,
    }
    step, lane_bytes = step_length(workload, knobs), knobs.lanes * facts["widest_bytes"]
    return {
        **facts,
        **of_knobs(config | {"store": knobs.store}),
        "vector_registers": target.isa.vector_registers,
        "part": touched.part,
        "parts": tiles.parts,
        "launches": launches,
        "passes": len(loops.sequence),
        "is_interleaved": knobs.overlap or len(loops.sequence) == 1,
        "thread_share": threads / target.threads,
        "balance": 1 / (busiest * threads),
        "busiest_share": busiest,
        "tasks_a_thread": loops.tasks / threads,
        "claims_a_thread": claims / threads,
        "claim_bytes": facts["bytes_moved"] / claims,
        "lane_use": workload.elements
        * facts["widest_bytes"]
        / (loops.vectors * loops.registers * target.isa.vector_bytes),
        "vector_fill": lane_bytes / target.isa.vector_bytes,
        "vector_bytes": knobs.lanes * facts["item_bytes"],
        "unrolled_registers": loops.unrolled * loops.registers,
        "body_operations": loops.unrolled * loops.registers * sum(loops.body.operations),
        "register_pressure": register_pressure(target.isa, knobs, loops),
        "steps": touched.part / step,
        "tail_share": touched.part % step / touched.part,
        "leftover_share": loops.leftover_share,
        "masked_share": loops.masked / loops.vectors,
        "open_streams": facts["streams"] * (knobs.tracks if knobs.walk == "along" else knobs.unroll),
        "thread_bytes_over_l1": touched.thread_bytes / max(target.l1_bytes, 1),
        "thread_bytes_over_l2": touched.thread_bytes / max(target.l2_bytes, 1),
        "bytes_over_l3": facts["bytes_moved"] / max(target.l3_bytes, 1),
        "reused_over_l1": touched.reused_bytes / max(target.l1_bytes, 1),
        "reused_over_l2": touched.reused_bytes / max(target.l2_bytes, 1),
        "run_bytes": touched.run_bytes,
        "run_over_row": touched.run_bytes / max(facts["row_bytes"], 1),
        "rows_in_a_cache_set": (knobs.tracks if knobs.walk == "along" else touched.part)
        * facts["row_alignment"]
        / PAGE_BYTES,
        "prefetch_over_run": knobs.prefetch / touched.run_bytes,
    }, counts
