"""Time whole calls of different libraries beside one another, in this process."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable, Mapping

from autotune.measure.protocol import Effort
from autotune.measure.rigs import rig_for
from autotune.measure.timing import race

_TURN = Effort(least_rounds=3, most_rounds=100, seconds=0.04)
#: Long enough for the last contender's thread pool to stop spinning.
_REST_SECONDS = 0.03


def contest(
    calls: Mapping[str, Callable[[], object]], device: str = "cpu", rounds: int = 5
) -> dict[str, float]:
    """Each contender's seconds a call: the best, over interleaved rounds, of its median in the round."""
    rig = rig_for(device)
    medians: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()  # it may compile
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(_REST_SECONDS)
            (samples,) = race(rig, [call], _TURN, cold=False)
            medians[name].append(statistics.median(itertools.chain(*samples)))
    return {name: min(seconds) for name, seconds in medians.items()}
