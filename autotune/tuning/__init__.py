"""`at.tune`: search a call's kernels, measure the candidates, and log them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autotune.arguments import Call
from autotune.log.reading import LogPath
from autotune.log.record import Cache
from autotune.measure.measurer import TuningError
from autotune.tuning.budget import Budget
from autotune.tuning.labels import label
from autotune.tuning.session import Progress, Task, TuneResult, tune_tasks
from autotune.work import Work

__all__ = ["Progress", "TuneResult", "TuningError", "tune"]


def tune(
    operator: Any,
    /,
    *args: Any,
    trials: int | None = 64,
    seconds: float | None = None,
    strategy: str = "xgboost",
    seed: int | None = 0,
    log: LogPath | None = None,
    threads: int | None = None,
    cache: Cache = "warm",
    progress: Callable[[Progress], object] | None = None,
    **kwargs: Any,
) -> TuneResult:
    """Find the fastest kernel for the call `operator(*args, **kwargs)`, and log it.

    An array argument may be a `Spec`. Only the shapes, dtypes and strides of real ones are used.

    Each kernel of the call gets up to `trials` configs that the log does not hold yet, so a second run
    carries on from the first. The run ends after about `seconds`, if that comes sooner. `strategy` is
    "xgboost", "tpe", "random" or "grid". `threads` is the most that a kernel may use. With `cache="cold"`,
    every timed call finds its data out of cache. `progress` is called after each trial.

    The log is `log`, else $AUTOTUNE_LOG, else a file in the user's data directory. Each trial is logged
    as it ends, so an interruption loses none. If every candidate fails, TuningError says how.
    """
    call = Call.of(operator, args, kwargs)
    task = Task(label(getattr(operator, "__name__", str(operator)), args, kwargs), Work.of(call))
    (result,) = tune_tasks(
        [task],
        Budget(trials, seconds),
        strategy=strategy,
        seed=seed,
        log=log,
        threads=threads,
        cache=cache,
        progress=progress,
    )
    if isinstance(result, TuningError):
        raise result
    return result
