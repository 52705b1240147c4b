"""What `autotune tune` shows while it runs, and when it is interrupted."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress

from autotune.cli import best, output
from autotune.log.record import Record, Setting
from autotune.tuning.session import Progress

_LABEL_WIDTH = 32


@contextmanager
def progress_bar(as_json: bool) -> Iterator[Callable[[Progress], None]]:
    console = output.console(stderr=True)
    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.fields[best]}", markup=False),
        console=console,
        auto_refresh=False,  # a thread that redraws would take a core from the kernel being timed
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("starting", total=None, best="")
    leaders: dict[Setting, Record] = {}

    def show(progress: Progress) -> None:
        leader, text = progress.best, ""
        if leader and leader.timing:
            leaders[leader.setting] = leader
            text = f"best {output.duration(leader.timing.p50)} {output.ratio(leader.speedup)}"
        label = textwrap.shorten(output.printable(progress.trial.label), _LABEL_WIDTH, placeholder="...")
        bar.update(
            task, description=label, completed=progress.done, total=progress.total, best=text, refresh=True
        )

    try:
        with bar:
            yield show
    except KeyboardInterrupt:
        output.note("Interrupted. Finished trials are in the log, and the same command carries on from them.")
        if leaders or as_json:
            output.note("The best so far:")
            best.print_records(list(leaders.values()), as_json)
        raise
