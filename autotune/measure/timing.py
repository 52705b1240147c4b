"""Time kernels in turn, so that whatever else the machine is doing slows them all alike."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from autotune.measure.protocol import Effort, Rounds

Kernel = Callable[[], object]

#: A batch of calls lasts about this long, which dwarfs the clock's own cost.
_BATCH_SECONDS = 4e-4
_BATCHES_A_TURN = 3
#: A call this slow gains nothing from a warm-up or a second batch, and is its own average.
_SLOW_CALL_SECONDS = 4e-3
#: Sleeping workers, an idle core's clock and its wide vector units need this long to get going.
_WAKE_SECONDS = 2e-3


class Clock(Protocol):
    def seconds(self, kernel: Kernel, calls: int) -> float: ...

    def flush(self) -> None: ...


def race(clock: Clock, kernels: Sequence[Kernel], effort: Effort, *, cold: bool) -> list[Rounds]:
    """Give each kernel a turn in each round, and return every kernel's samples."""
    turns = [(_cold_turn if cold else _warm_turn)(clock, kernel) for kernel in kernels]
    samples: list[Rounds] = [[] for _ in kernels]
    start = time.perf_counter()
    for done in range(1, effort.most_rounds + 1):
        order = list(zip(turns, samples, strict=True))
        for turn, rounds in order if done % 2 else reversed(order):  # a steady drift favours nobody
            rounds.append(turn())
        is_late = time.perf_counter() - start > effort.seconds
        if is_late and done >= effort.least_rounds:
            break
        if done >= 2 and max(speedups(samples[0], samples[-1])) < effort.hopeless_speedup:
            break
    return samples


def speedups(ours: Rounds, reference: Rounds) -> list[float]:
    """How many times faster than the reference a kernel was, round by round."""
    return [statistics.median(b) / statistics.median(a) for a, b in zip(ours, reference, strict=True)]


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's 95% confidence interval for a median, which assumes nothing about the noise."""
    count, ordered = len(values), sorted(values)
    assert count >= 6, "fewer values cannot give 95%"
    outside = 0  # how many values may lie beyond each end
    while sum(math.comb(count, k) for k in range(outside + 2)) <= 0.025 * 2**count:
        outside += 1
    return ordered[outside], ordered[-1 - outside]


def _cold_turn(clock: Clock, kernel: Kernel) -> Callable[[], list[float]]:
    def turn() -> list[float]:
        clock.flush()
        return [clock.seconds(kernel, 1)]

    return turn


def _warm_turn(clock: Clock, kernel: Kernel) -> Callable[[], list[float]]:
    calls, spent = 1, 0.0
    fastest = math.inf
    while spent < _WAKE_SECONDS:
        seconds = clock.seconds(kernel, calls)
        spent += seconds
        fastest = min(fastest, seconds / calls)
        calls = math.ceil(_BATCH_SECONDS / max(fastest, 1e-8))

    def turn() -> list[float]:
        # The first batch wakes the workers, and brings each one's share of the data back to its cache.
        first = clock.seconds(kernel, calls) / calls
        if min(first, fastest) > _SLOW_CALL_SECONDS:
            return [first]
        return [clock.seconds(kernel, calls) / calls for _ in range(_BATCHES_A_TURN)]

    return turn
