"""`autotune record`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_KILLED = 128  # shells report a death by signal N as this plus N


def record(
    command: Annotated[list[str], Argument(metavar="-- COMMAND ...", help="Such as: -- python train.py")],
    destination: Annotated[Path, Option("--output", metavar="FILE", help="The workloads file to write.")],
) -> int:
    """Run a program, and write down the workloads that it calls."""
    import tempfile

    from autotune.cli import journals, output, recorded

    destination = destination.expanduser()
    output.check_writable(destination)
    with tempfile.TemporaryDirectory(prefix="autotune-record-", ignore_cleanup_errors=True) as folder:
        status = _run(command, folder)
        groups = journals.summarise(journals.read(Path(folder)))
    if status:
        output.note(f"{command[0]} ended with status {status}.")
    if not groups:
        raise RuntimeError(f"{command[0]} called no autotune operator, so {destination} was not written")
    output.replace_file(destination, recorded.to_toml(groups))
    calls = sum(group.calls for group in groups)
    output.note(f"Wrote {calls:,} call(s) as {len(groups):,} workload(s) to {destination}.")
    return status


def _run(command: list[str], folder: str) -> int:
    """The command's exit status. However it is stopped, what it did until then still counts."""
    import os
    import signal
    import subprocess

    from autotune.runtime.recording import VARIABLE

    program = subprocess.Popen(command, env=os.environ | {VARIABLE: folder})
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),  # a terminal sends it to the program too
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: program.terminate()),
    }
    try:
        status = program.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status if status >= 0 else _KILLED - status
