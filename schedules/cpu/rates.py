"""Nanoseconds for each kind of event, as tools/fit_rates.py prints them from the shipped logs.

Each has a figure for AVX2 and narrower sets, and one for AVX-512. They put the terms of a time in
proportion, and the cost model corrects what is left.
"""

from __future__ import annotations

from typing import Any

from schedules.target import Isa

FIXED = {
    "call": (160.0, 160.0),
    "hand_over": (310.0, 530.0),
    "claim": (20.0, 17.0),
    "imbalance": (3.4, 0.042),
    "fence": (130.0, 100.0),
}
COMPUTE = {
    "function_operation": (0.12, 0.097),
    "division": (0.0093, 0.15),
    "rescaling": (0.41, 0.17),
    "extreme_wait": (0.014, 0.089),
    "short_turn": (0.014, 0.0022),
    "long_body": (0.0038, 2e-05),
    "load": (0.09, 0.057),
    "store": (0.28, 0.001),
    "straddling_load": (0.089, 0.12),
    "straddling_store": (0.041, 0.0026),
    "masked_load": (0.16, 0.14),
    "masked_store": (0.48, 0.09),
    "picked_register": (0.14, 0.17),
    "lane_load": (0.15, 0.12),
    "lane_store": (0.41, 0.2),
    "prefetch": (0.11, 0.06),
    "buffer_access": (0.082, 0.094),
    "operation": (0.098, 0.088),
    "lone_function_operation": (0.037, 0.045),
    "wait": (0.03, 0.0073),
    "spill": (0.017, 0.028),
    "turn": (0.066, 0.025),
    "run": (0.62, 0.74),
    "fold": (0.16, 0.11),
    "fold_wait": (0.0017, 0.043),
    "line_operation": (0.28, 0.068),
    "shared_value": (0.11, 0.27),
    "bundle": (0.013, 0.0016),
    "overlapped_bundle": (0.27, 0.45),
    "merge": (0.11, 0.039),
    "staged_line": (0.31, 0.4),
    "staged_task": (18.0, 20.0),
    "task": (1.1, 0.034),
    "piece": (0.49, 0.27),
}
MEMORY = {
    "streamed": (4.0, 1.2),
    "torn": (16.0, 2.0),
    "l2_read": (0.8, 0.4),
    "l2_written": (0.96, 0.23),
    "l2_unfetched": (0.00077, 0.00039),
    "l2_again": (0.63, 0.34),
    "l2_jump": (0.044, 0.13),
    "l2_crowded_jump": (0.61, 0.38),
    "l2_weave": (0.069, 0.095),
    "l3_read": (0.16, 0.31),
    "l3_written": (0.014, 0.38),
    "l3_unfetched": (0.00083, 0.0022),
    "l3_again": (0.51, 0.054),
    "l3_jump": (0.013, 0.014),
    "l3_crowded_jump": (0.69, 0.79),
    "l3_weave": (0.07, 0.00064),
    "memory_read": (3.4, 0.72),
    "memory_written": (6.6, 1.2),
    "memory_unfetched": (0.69, 0.1),
    "memory_again": (4.8, 0.042),
    "memory_jump": (0.081, 3.1),
    "memory_crowded_jump": (0.1, 0.046),
    "memory_weave": (0.78, 0.0038),
    "streamed_in_turn": (0.66, 0.0056),
    "l2_far_jump": (0.58, 0.33),
    "l3_far_jump": (0.06, 0.026),
    "memory_far_jump": (2.9, 0.39),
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
