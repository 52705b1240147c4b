"""`autotune report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from autotune.cli import options


def report(
    destination: Annotated[Path, Option("--output", metavar="FILE", help="The page to write.")] = Path(
        "report.html"
    ),
    log: options.Log = None,
) -> None:
    """Write one HTML page about everything in the log."""
    for module in ("jinja2", "matplotlib"):
        options.require(module, extra="report", by="the report")
    from autotune.cli import output
    from autotune.log import reading
    from autotune.report.page import render

    path, destination = reading.locate(log), destination.expanduser()
    contents = reading.read(path) if log or path.exists() else reading.Contents([], 0, 0)
    if not contents.records:
        raise RuntimeError(f"nothing is tuned in {path} yet; try: autotune tune softmax --shape 1024,1024")
    if destination.exists() and destination.samefile(path):
        raise ValueError(f"--output names the log itself, {path}, which the page would replace")
    output.check_writable(destination)
    output.replace_file(destination, render(contents, path))
    output.note(f"Wrote {destination}.")
