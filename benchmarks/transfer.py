"""How many trials each strategy needs on twelve of our own workloads, with and without transfer.

    python -m benchmarks.transfer measure FOLDER
    python -m benchmarks.transfer replay FOLDER --plot transfer.png

`measure` thins each space's knobs until under twice `--configs` are legal, times every one of those, then
times the fastest 20 again in turn. It carries on from what FOLDER holds. In `replay`, a search sees the
first times, and is judged by the second where there is one. No search starts from the default config.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from autotune.arguments import Call, Spec
from autotune.cli.output import print_table
from autotune.log import reading, writing
from autotune.measure.measurer import Measurer
from autotune.measure.protocol import Effort, Job
from autotune.model import corpus, store
from autotune.model.batches import Batches
from autotune.model.prior import guidance
from autotune.runtime import devices
from autotune.search import Search
from benchmarks.search import Replay, plot
from schedules import templates
from schedules.space import Config, Space

CALLS = {
    "softmax-short": ("softmax", [(3000, 24)], {}),
    "softmax-long": ("softmax", [(96, 3000)], {}),
    "softmax-columns": ("softmax", [(200, 1536)], {"axis": 0}),
    "softmax-backward": ("softmax_backward", [(640, 320), (640, 320)], {}),
    "tanh-bias": ("tanh(x + b)", [(700, 200), (200,)], {}),
    "sum-columns": ("sum_to", [(1500, 400)], {"shape": (400,)}),
    "log-softmax": ("log_softmax", [(400, 450)], {}),
    "logsumexp-short": ("logsumexp", [(5000, 48)], {"axis": -1}),
    "rms-norm": ("x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-5) * w", [(150, 900), (900,)], {}),
    "sigmoid-gate": ("sigmoid(a) * b", [(90, 1100), (90, 1)], {}),
    "scale-columns": ("a * b + c", [(2500, 44), (44,), (44,)], {}),
    "sum-rows": ("sum_to", [(3000, 150)], {"shape": (3000, 1)}),
}
NEAR, TOP, BATCH = 1.03, 20, 24
#: Combinations worth listing for each config wanted.
LISTED = 40
ONCE = Effort(least_rounds=5, most_rounds=5, seconds=1)
AGAIN = Effort(least_rounds=21, most_rounds=81, seconds=4)


def thinned(space: Space, default: Config, least: int) -> list[Config]:
    """Every legal config, after dropping random values from the longest knobs while `least` remain."""
    random = Random(0)
    spare = {name: [v for v in values if v != default[name]] for name, values in space.knobs.items()}

    def drop() -> tuple[str, Any]:
        name = max(spare, key=lambda name: len(spare[name]))
        return name, spare[name].pop(random.randrange(len(spare[name])))

    while math.prod(len(values) + 1 for values in spare.values()) > LISTED * least:
        drop()
    kept = {
        name: [v for v in values if v in (default[name], *spare[name])]
        for name, values in space.knobs.items()
    }
    configs = list(Space(kept, space.valid))
    while len(configs) >= 2 * least and any(spare.values()):
        name, value = drop()
        if len(fewer := [config for config in configs if config[name] != value]) >= least:
            configs = fewer
    return configs


def measure(path: Path, job: Job, least: int) -> None:
    target = devices.device(job.device).target()
    with closing(Measurer()) as measurer:
        batches = Batches(job, path.stem, target, measurer)
        batches.records = reading.read(path).records if path.exists() else []
        if any(record.role == "finalist" for record in batches.records):
            return
        configs = thinned(templates.space(job.workload, target), batches.default, least)
        waiting = list(filter(batches.is_new, configs))
        for start in range(0, len(waiting), BATCH):
            logged = len(batches.records)
            batches.measure(waiting[start : start + BATCH], effort=ONCE)
            writing.append(path, batches.records[logged:])
        logged = len(batches.records)
        batches.race([c for c in batches.fastest(TOP) if c != batches.default], "finalist", AGAIN)
        writing.append(path, batches.records[logged:])
    print(f"{path.stem}: {len(configs)} configs")


@dataclass(frozen=True)
class Measured:
    trials: corpus.Trials
    replay: Replay
    #: The default's time over the best, and the configs within 3% of the best.
    default_over_best: float
    near: list[Config]

    @classmethod
    def read(cls, path: Path) -> Measured:
        (trials,) = corpus.read([path])
        if not any(trials.repeats):
            raise SystemExit(f"{path} is unfinished: run measure again")
        best = min(filter(None, trials.repeats))
        rows = list(zip(trials.configs, trials.costs, trials.repeats, strict=True))
        costs = {tuple(config.values()): cost for config, cost, _ in rows}
        whole = templates.space(trials.setting.workload, trials.setting.target)
        knobs = {
            name: [value for value in values if any(config[name] == value for config in trials.configs)]
            for name, values in whole.knobs.items()
        }
        space = Space(knobs, lambda config: tuple(config.values()) in costs)
        near = [config for config, cost, again in rows if (again or cost or math.inf) <= NEAR * best]
        return cls(trials, Replay(path.stem, space, costs), 1 / best, near)

    def trials_needed(self, most: int, **options: Any) -> float:
        search = Search(self.replay.space, **options)
        for count, config in zip(range(1, most + 1), iter(search.ask, None), strict=False):
            if config in self.near:
                return count
            search.tell(config, self.replay.milliseconds[tuple(config.values())])
        return math.inf


def contenders(own: Measured, model: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    workload, target = own.trials.setting.workload, own.trials.setting.target
    yield from ((strategy, {"strategy": strategy}) for strategy in ("grid", "random", "tpe"))
    yield "xgboost", guidance(workload, target, None)
    if model:
        yield "transfer", guidance(workload, target, model)


def replay(paths: list[Path], options: argparse.Namespace) -> None:
    spaces = list(map(Measured.read, paths))
    held_out = {own.trials.setting.workload for own in spaces}
    logged = corpus.read(store.logs_in(options.logs, corpus.kind_of(spaces[0].trials.setting.target)))
    others = [trials for trials in logged if trials.setting.workload not in held_out]
    model = store.train(others) if others else None
    needed: dict[str, list[list[float]]] = {}
    rows = []
    for own in spaces:
        medians = {}
        for name, settings in contenders(own, model):
            counts = [own.trials_needed(options.trials, seed=n, **settings) for n in range(options.seeds)]
            needed.setdefault(name, []).append(counts)
            medians[name] = float(np.median(counts))
        rival, size = min(medians["random"], medians["tpe"], options.trials), len(own.trials.configs)
        facts = [own.replay.name, str(size), f"{len(own.near) / size:.1%}", f"{own.default_over_best:.2f}x"]
        counted = (f"{n:g}" if n < math.inf else f">{options.trials}" for n in medians.values())
        rows.append([*facts, *counted, *(f"{n / rival:.2f}" for n in list(medians.values())[3:])])
    header = ["configs", "within 3%", "default / best", *needed, *(f"{n} / rival" for n in list(needed)[3:])]
    print_table(["workload", *header], rows, numeric=header)
    print(f"Median trials to come within 3%. Rival: the better of random and tpe, {options.trials} at most.")
    if options.plot:
        counts = np.arange(1, options.trials + 1)
        curves = {name: np.array(own)[..., None] <= counts for name, own in needed.items()}
        plot(curves, options.plot, "share of runs within 3% of the best")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("measure", "replay"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--configs", type=int, default=500, help="the fewest to measure of each workload")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=200, help="when to give a search up")
    parser.add_argument("--logs", type=Path, default=store.SHIPPED_LOGS, help="a folder to transfer from")
    parser.add_argument("--plot", type=Path, help="where to save the convergence plot (needs matplotlib)")
    options = parser.parse_args()
    paths = [options.folder / f"{name}.jsonl" for name in options.only]
    if options.action == "replay":
        replay(paths, options)
        return
    for path in paths:
        operator, shapes, keywords = CALLS[path.stem]
        call = Call.of(operator, list(map(Spec, shapes)), keywords)
        (step,) = call.plan.steps
        measure(path, Job(step.workload, call.scalars(step), "cpu", None, "warm"), options.configs)


if __name__ == "__main__":
    main()
