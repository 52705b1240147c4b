"""How fast this machine copies as many bytes as a workload moves."""

from __future__ import annotations

import itertools
import statistics
from functools import cache

from autotune.arguments import Call, Spec
from autotune.log.record import Cache, Setting, logged_target
from autotune.measure.protocol import Effort
from autotune.measure.rigs import rig_for
from autotune.measure.timing import race
from schedules import templates
from schedules.target import CpuTarget

_EFFORT = Effort(least_rounds=3, most_rounds=15, seconds=0.05)
#: Far beyond any cache, more bytes go no faster and no slower.
_MOST_BYTES = 1 << 29


def copy_bytes_per_second(setting: Setting) -> float | None:
    """Bytes read and written. None if the setting's hardware is not this machine's."""
    target = setting.target
    device, threads = ("cpu", target.threads) if isinstance(target, CpuTarget) else ("cuda:0", None)
    try:
        is_here = logged_target(rig_for(device, threads).target) == target
    except (ImportError, RuntimeError):  # no CuPy, or no GPU
        is_here = False
    size_bytes = min(setting.workload.bytes_moved, _MOST_BYTES)
    return _measure(device, threads, max(size_bytes // 8, 1), setting.cache) if is_here else None


@cache
def _measure(device: str, threads: int | None, words: int, cache_state: Cache) -> float:
    """The copy is a kernel of ours, so that it has the same threads and the same cost of a call."""
    rig = rig_for(device, threads)
    (step,) = Call.of(lambda x: x, [Spec(words, "float32", device)], {}).plan.steps
    config = templates.default(step.workload, rig.target)
    schedule = templates.schedule(step.workload, rig.target, config, specialised=False)
    arrays = [rig.allocate(4 * words, is_output) for is_output in (False, True)]
    for array in arrays:
        array.fill(1)  # untouched pages are all one page
    (rounds,) = race(rig, [rig.device.bind(schedule, arrays, [])], _EFFORT, cold=cache_state == "cold")
    return 8 * words / statistics.median(itertools.chain(*rounds))
