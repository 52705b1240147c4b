"""`autotune best`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from autotune.cli import options

if TYPE_CHECKING:
    from autotune.log.record import Record


def best(
    destination: Annotated[
        Path | None, Option("--output", metavar="FILE", help="Also write a small log of only the winners.")
    ] = None,
    log: options.Log = None,
    as_json: options.Json = False,
) -> None:
    """List the winner of each workload in the log."""
    from autotune.cli import output
    from autotune.log import reading, writing
    from autotune.log.record import winners

    path = reading.locate(log)
    is_new_user = log is None and not path.exists()
    found: list[Record] = []

    def select() -> list[Record]:
        contents = reading.Contents([], 0, 0) if is_new_user else reading.read(path)
        if contents.damaged:
            output.note(f"Skipped {contents.damaged:,} damaged line(s) in {path}.")
        if contents.newer:
            output.note(f"Skipped {contents.newer:,} record(s) in a newer version of the format in {path}.")
        found.extend(winners(contents.records))
        if destination and not found:
            raise RuntimeError(f"{path} holds no winners, so {destination} is left as it was")
        if destination and contents.newer and destination.exists() and destination.samefile(path):
            raise RuntimeError(
                f"rewriting {path} would lose its newer records: upgrade autotune, or name another file"
            )
        return found

    if destination:
        destination = destination.expanduser()
        writing.rewrite(destination, select)
        output.note(f"Wrote {len(found):,} winner(s) to {destination}.")
    else:
        select()
    if found or as_json:
        print_records(found, as_json)
    else:
        output.note(f"Nothing is tuned in {path} yet. Try: autotune tune softmax --shape 1024,1024")


def print_records(records: Sequence[Record], as_json: bool) -> None:
    from autotune.cli import output

    if as_json:
        output.print_json([json.loads(record.to_line()) for record in records])
        return
    rows = []
    for record in records:
        assert record.timing
        rows.append(
            (
                record.label,
                output.conditions(record.setting),
                output.duration(record.timing.p50),
                output.ratio(record.speedup),
                output.knobs(record.config),
            )
        )
    output.print_table(("workload", "tuned on", "time", "speed-up", "config"), rows, ("time", "speed-up"))
