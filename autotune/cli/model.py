"""`autotune model`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from autotune.cli import options

if TYPE_CHECKING:
    from autotune.model.corpus import Trials
    from cost_model.evaluation import Evaluation

app = typer.Typer(help="Train and evaluate the cost model.", rich_markup_mode=None)

Logs = Annotated[
    list[Path] | None,
    Option("--log", metavar="PATH", help="A log to learn from; may be repeated.  [default: your own]"),
]
Shipped = Annotated[bool, Option("--shipped/--no-shipped", help="Learn from the shipped logs too.")]


@app.command()
def train(
    device: options.Device = "cpu", log: Logs = None, shipped: Shipped = True, as_json: options.Json = False
) -> None:
    """Train your own model, which is then used in place of the shipped one."""
    from autotune.model import store

    _train(_read(device, log, shipped), store.own_model(_kind(device)), as_json)


@app.command()
def evaluate(
    device: options.Device = "cpu",
    log: Logs = None,
    shipped: Shipped = True,
    folds: Annotated[int, Option(min=2, metavar="N", help="Hold out one workload in N at a time.")] = 5,
    as_json: options.Json = False,
) -> None:
    """Score the model on whole workloads held out of its training."""
    from dataclasses import asdict

    from autotune.cli import output
    from autotune.model.assessment import assess

    found = assess(_read(device, log, shipped), folds)
    if as_json:
        output.print_json(asdict(found))
        return
    machines = found.machines if len(found.machines) > 1 else {}
    ceiling = {"second measurement": found.ceiling} if found.ceiling else {}
    print_evaluations({"model": found.model, **machines, **ceiling})
    predicted, default = map(output.ratio, (found.predicted_over_tuned, found.default_over_tuned))
    print(f"Over the best measured config, the predicted one takes {predicted} and the default {default}.")
    print(f"Over the default, it takes {output.ratio(found.worst_predicted_over_default)} at worst.")


def print_evaluations(columns: dict[str, Evaluation]) -> None:
    from autotune.cli import output
    from cost_model.evaluation import TOP

    def column(own: Evaluation) -> list[str]:
        shares = own.pairwise_accuracy, own.pairwise_accuracy_near_best, own.rank_correlation
        figures = ("-" if share is None else f"{share:.3f}" for share in shares)
        return [str(own.workloads), str(own.trials), *figures, *(f"{own.regret[k]:.1%}" for k in TOP)]

    names = ["workloads", "trials", "pairwise accuracy", "  within 2x of the best", "rank correlation"]
    names += [f"top-{k} regret" for k in TOP]
    rows = list(zip(names, *map(column, columns.values()), strict=True))
    output.print_table(("", *columns), rows, numeric=tuple(columns))


@app.command()
def collect(
    seconds: Annotated[float, Option(min=0, metavar="S", help="How long to measure; 0 only trains again.")],
    device: options.Device = "cpu",
    into: Annotated[
        Path | None, Option(metavar="FOLDER", help="For the log and the model.  [default: the package's own]")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Which series of workloads.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Make the shipped log and model. It measures generated workloads, and resumes where it stopped."""
    from autotune.cli import output
    from autotune.model import corpus, store
    from autotune.model.collection import Collection
    from autotune.runtime.devices import canonical_name

    logs, models = (into, into) if into else (store.SHIPPED_LOGS, store.SHIPPED_MODELS)
    if seconds:
        Collection(canonical_name(device), logs, seed, output.note).run(seconds)
    _train(corpus.read(store.logs_in(logs, _kind(device))), store.model_in(models, _kind(device)), as_json)


def _kind(device: str) -> str:
    from autotune.runtime.devices import canonical_name

    return canonical_name(device).partition(":")[0]


def _read(device: str, logs: list[Path] | None, shipped: bool) -> list[Trials]:
    """A log that is named must be there. The default one need not."""
    from autotune.log.reading import locate
    from autotune.model import corpus, store

    kind = _kind(device)
    paths = list(map(locate, logs)) if logs else [path for path in [locate(None)] if path.exists()]
    paths += store.logs_in(store.SHIPPED_LOGS, kind) * shipped
    found = corpus.read(dict.fromkeys(path.resolve() for path in paths))
    return [own for own in found if corpus.kind_of(own.setting.target) == kind]


def _train(trials: list[Trials], path: Path, as_json: bool) -> None:
    from autotune.cli import output
    from autotune.model import store

    store.train(trials).save(path)
    count = sum(len(own.configs) for own in trials)
    if as_json:
        output.print_json({"model": str(path), "workloads": len(trials), "trials": count})
    else:
        print(output.printable(f"Trained on {count:,} trials of {len(trials):,} workloads: {path}"))
