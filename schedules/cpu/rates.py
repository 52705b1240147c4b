"""Nanoseconds for each kind of event, as tools/fit_rates.py prints them from the shipped logs.

Each has a figure for AVX2 and narrower sets, and one for AVX-512. They put the terms of a time in
proportion, and the cost model corrects what is left.
"""

from __future__ import annotations

from typing import Any

from schedules.target import Isa

FIXED = {
    "call": (160.0, 160.0),
    "hand_over": (320.0, 540.0),
    "claim": (18.0, 18.0),
    "imbalance": (3.2, 0.043),
    "fence": (140.0, 86.0),
}
COMPUTE = {
    "function_operation": (0.1, 0.096),
    "division": (0.054, 0.21),
    "rescaling": (0.37, 0.18),
    "extreme_wait": (0.0075, 0.086),
    "short_turn": (0.024, 0.003),
    "long_body": (0.0043, 2.1e-05),
    "load": (0.08, 0.058),
    "store": (0.14, 0.0011),
    "straddling_load": (0.12, 0.088),
    "straddling_store": (0.038, 0.0029),
    "masked_load": (0.15, 0.15),
    "masked_store": (0.48, 0.058),
    "picked_register": (0.11, 0.18),
    "lane_load": (0.15, 0.13),
    "lane_store": (0.35, 0.19),
    "prefetch": (0.1, 0.058),
    "buffer_access": (0.093, 0.1),
    "operation": (0.091, 0.085),
    "lone_function_operation": (0.037, 0.045),
    "wait": (0.015, 0.0058),
    "spill": (0.014, 0.029),
    "turn": (0.13, 0.029),
    "run": (0.32, 0.83),
    "fold": (0.19, 0.11),
    "fold_wait": (0.0019, 0.053),
    "line_operation": (0.19, 0.064),
    "shared_value": (0.22, 0.27),
    "bundle": (0.019, 0.0019),
    "overlapped_bundle": (0.24, 0.46),
    "merge": (0.096, 0.14),
    "staged_line": (0.7, 0.4),
    "staged_task": (20.0, 20.0),
    "task": (1.4, 0.037),
    "piece": (0.42, 0.32),
}
MEMORY = {
    "streamed": (3.8, 1.2),
    "torn": (16.0, 1.8),
    "l2_read": (0.59, 0.42),
    "l2_written": (0.91, 0.21),
    "l2_unfetched": (0.00094, 0.00043),
    "l2_again": (0.51, 0.34),
    "l2_jump": (0.05, 0.11),
    "l2_crowded_jump": (0.72, 0.4),
    "l2_weave": (0.045, 0.091),
    "l3_read": (0.45, 0.3),
    "l3_written": (0.016, 0.3),
    "l3_unfetched": (0.00085, 0.003),
    "l3_again": (0.26, 0.072),
    "l3_jump": (0.022, 0.018),
    "l3_crowded_jump": (0.37, 0.48),
    "l3_weave": (0.13, 0.00074),
    "memory_read": (2.1, 0.56),
    "memory_written": (6.9, 1.2),
    "memory_unfetched": (0.093, 0.11),
    "memory_again": (4.6, 0.042),
    "memory_jump": (0.091, 3.0),
    "memory_crowded_jump": (0.26, 0.048),
    "memory_weave": (0.53, 0.0043),
    "streamed_in_turn": (0.4, 0.007),
    "l2_far_jump": (0.35, 0.29),
    "l3_far_jump": (0.15, 0.037),
    "memory_far_jump": (4.5, 0.48),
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
