"""`autotune tune`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, cast, get_args

from typer import Option

from autotune.cli import options

_TRIALS_A_WORKLOAD = 64


def tune(
    op: options.Operator = None,
    shapes: options.Shapes = None,
    dtypes: options.DTypes = None,
    axis: options.Axis = None,
    temperature: options.Temperature = None,
    mask_shape: options.MaskShape = None,
    to_shape: options.ToShape = None,
    device: options.Device = "cpu",
    workloads: Annotated[
        Path | None,
        Option(metavar="FILE", help="Tune the calls in a TOML file, on one budget, instead of OP."),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Measure on the workers of this Dask scheduler, instead of here."),
    ] = None,
    trials: Annotated[
        int | None,
        Option(
            metavar="N", help="How many new configs to measure.  [default: 64 a call, or as --seconds allows]"
        ),
    ] = None,
    seconds: Annotated[float | None, Option(metavar="S", help="Stop after about this long.")] = None,
    strategy: Annotated[
        str, Option(metavar="xgboost|tpe|random|grid", help="How to pick configs.")
    ] = "xgboost",
    seed: Annotated[int, Option(metavar="N", help="The search's random seed.")] = 0,
    threads: Annotated[
        int | None, Option(metavar="N", help="The most threads that a kernel may use.")
    ] = None,
    cache: Annotated[str, Option(metavar="warm|cold", help="Where a timed call finds its data.")] = "warm",
    log: options.Log = None,
    as_json: options.Json = False,
) -> None:
    """Find the fastest kernel for a call, and log it."""
    from autotune.cli import cases, spelling, summary
    from autotune.cli.progress import progress_bar
    from autotune.log.reading import locate
    from autotune.log.record import Cache
    from autotune.measure.measurer import TuningError
    from autotune.tuning.budget import Budget
    from autotune.tuning.session import Runner, Task, run_here, tune_tasks

    described = op, shapes, dtypes, axis, temperature, mask_shape, to_shape
    if workloads and any(value is not None for value in described):
        raise ValueError("--workloads describes the calls itself, so it takes no OP, --shape or the like")
    chosen = cases.from_file(workloads, device) if workloads else [cases.from_options(*described, device)]
    if trials is None and seconds is None:
        trials = _TRIALS_A_WORKLOAD * len(chosen)
    run: Runner = run_here
    if scheduler is not None:
        options.require("distributed", extra="dask", by="--scheduler")
        from autotune.tuning.cluster import run_on_cluster

        run = partial(run_on_cluster, scheduler)
    with progress_bar(as_json) as progress:
        results = tune_tasks(
            [Task(case.label, case.work, case.calls) for case in chosen],
            Budget(trials, seconds, is_shared=bool(workloads)),
            strategy=strategy.strip().lower(),
            seed=seed,
            log=log,
            threads=threads,
            cache=cast(Cache, spelling.choice(cache, get_args(Cache), "--cache")),
            progress=progress,
            run=run,
        )
    if workloads:
        summary.print_many(chosen, results, locate(log), as_json)
    elif not isinstance(results[0], TuningError):
        summary.print_one(chosen[0], results[0], locate(log), as_json)
    if errors := dict.fromkeys(str(result) for result in results if isinstance(result, TuningError)):
        raise TuningError("; ".join(errors))
