"""The config for a workload that nobody has tuned."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from autotune.log.record import key
from autotune.model import store
from autotune.model.corpus import kind_of
from autotune.model.ranking import ranked
from autotune.runtime import cache
from schedules import templates
from schedules.cpu.default import SECONDS_A_THREAD
from schedules.space import Config
from schedules.target import Target
from schedules.workload import Workload

#: How much faster than the default a config must look to replace it: the likeliest of many is a lucky one.
_MARGIN, _MARGIN_ELSEWHERE = 1.02, 1.1
#: What suits one number of cores says little of another, so on other hardware these stay the default's.
_HELD_ELSEWHERE = ("threads", "shares", "parts")


def predict(workload: Workload, target: Target) -> Config | None:
    """None without a model. An answer is kept in the kernel cache, and finding it imports no xgboost."""
    files = [
        (str(path), path.stat().st_size, path.stat().st_mtime_ns)
        for path in store.model_files(kind_of(target))
    ]
    if not files:
        return None
    identity = [key(workload), repr(target), files, cache.fingerprint(Path(__file__).parent)]
    text = cache.cached("prediction", identity, lambda: json.dumps(_predict(workload, target)).encode())
    config: Config | None = json.loads(text)
    return config


def pick(scored: Sequence[tuple[Config, float]], default: Config, margin: float = _MARGIN) -> Config:
    """The config with the highest predicted speed, unless that is too close to the default's."""
    best, speed = max(scored, key=lambda pair: pair[1])
    usual = next((speed for config, speed in scored if config == default), 0)
    return best if speed > margin * usual else default


def _predict(workload: Workload, target: Target) -> Config | None:
    model, default = store.current(workload, target), templates.default(workload, target)
    if model is None:
        return None
    is_known = store.machine(target) in model.machines
    held = {name: default[name] for name in _HELD_ELSEWHERE if name in default and not is_known}
    # The model knows only idle machines. On a busy one, a short call can lose by more threads.
    seconds = templates.features(workload, target, default)["estimated_seconds"]
    if "threads" in default and seconds < 2 * SECONDS_A_THREAD:
        held["threads"] = default["threads"]
    scored = ranked(model, workload, target, lambda config: held.items() <= config.items())
    return pick(scored, default, _MARGIN if is_known else _MARGIN_ELSEWHERE)
