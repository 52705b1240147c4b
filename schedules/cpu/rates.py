"""Nanoseconds for each kind of event, as tools/fit_rates.py prints them from the shipped logs.

Each has a figure for AVX2 and narrower sets, and one for AVX-512. They put the terms of a time in
proportion, and the cost model corrects what is left.
"""

from __future__ import annotations

from typing import Any

from schedules.target import Isa

FIXED = {
    "call": (160.0, 160.0),
    "hand_over": (320.0, 280.0),
    "claim": (20.0, 13.0),
    "imbalance": (3.3, 0.61),
    "fence": (130.0, 110.0),
}
COMPUTE = {
    "function_operation": (0.12, 0.11),
    "division": (0.0057, 0.23),
    "rescaling": (0.42, 0.16),
    "extreme_wait": (0.015, 0.041),
    "short_turn": (0.011, 0.0026),
    "long_body": (0.004, 1.8e-05),
    "load": (0.097, 0.012),
    "store": (0.27, 0.001),
    "straddling_load": (0.11, 0.13),
    "straddling_store": (0.035, 0.0025),
    "masked_load": (0.16, 0.073),
    "masked_store": (0.48, 0.25),
    "picked_register": (0.14, 0.075),
    "lane_load": (0.15, 0.098),
    "lane_store": (0.4, 0.23),
    "prefetch": (0.11, 0.041),
    "buffer_access": (0.097, 0.06),
    "operation": (0.097, 0.094),
    "lone_function_operation": (0.038, 0.045),
    "wait": (0.03, 0.0046),
    "spill": (0.017, 0.021),
    "turn": (0.084, 0.057),
    "run": (0.59, 0.61),
    "fold": (0.16, 0.11),
    "fold_wait": (0.0015, 0.00064),
    "line_operation": (0.28, 0.11),
    "shared_value": (0.0018, 0.35),
    "bundle": (0.013, 0.0014),
    "overlapped_bundle": (0.71, 0.73),
    "merge": (0.11, 0.1),
    "staged_line": (0.45, 0.39),
    "staged_task": (18.0, 3.1),
    "task": (1.2, 0.94),
    "piece": (0.48, 0.3),
}
MEMORY = {
    "streamed": (4.0, 1.7),
    "torn": (16.0, 1.8),
    "l2_read": (0.82, 0.38),
    "l2_written": (0.89, 0.51),
    "l2_unfetched": (0.00066, 0.00028),
    "l2_again": (0.64, 0.34),
    "l2_jump": (0.049, 0.085),
    "l2_crowded_jump": (0.62, 0.32),
    "l2_weave": (0.076, 0.064),
    "l3_read": (0.17, 0.28),
    "l3_written": (0.013, 0.31),
    "l3_unfetched": (0.00081, 0.0011),
    "l3_again": (0.52, 0.1),
    "l3_jump": (0.011, 0.011),
    "l3_crowded_jump": (0.69, 0.41),
    "l3_weave": (0.064, 0.00052),
    "memory_read": (3.5, 1.2),
    "memory_written": (6.7, 1.4),
    "memory_unfetched": (0.74, 0.12),
    "memory_again": (4.9, 0.039),
    "memory_jump": (0.074, 0.73),
    "memory_crowded_jump": (0.078, 0.044),
    "memory_weave": (0.8, 0.0031),
    "streamed_in_turn": (0.67, 0.0049),
    "l2_far_jump": (0.58, 0.22),
    "l3_far_jump": (0.044, 0.17),
    "memory_far_jump": (2.8, 3.5),
}
TABLES = FIXED, COMPUTE, MEMORY

#: Computing and waiting for memory combine as a norm, of this order where one loop does both and otherwise.
_INTERLEAVED_ORDER, _ALTERNATING_ORDER = 2.5, 1.5


def column(isa: Isa) -> int:
    return int(isa.family == "avx512")


def combined(fixed: Any, compute: Any, memory: Any, is_interleaved: Any) -> Any:
    """The whole time from that of each table's events. It takes arrays too."""
    order = _ALTERNATING_ORDER + is_interleaved * (_INTERLEAVED_ORDER - _ALTERNATING_ORDER)
    return fixed + (compute**order + memory**order) ** (1 / order)
