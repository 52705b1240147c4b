"""`autotune compile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, get_args

from typer import Option

from autotune.cli import options


def compile_workloads(
    workloads: Annotated[Path, Option(metavar="FILE", help="A TOML file of calls.")],
    missing: Annotated[
        str, Option(metavar="nearest|predict|error", help="What to do about an untuned call.")
    ] = "nearest",
    device: options.Device = "cpu",
    target: options.Target = None,
    log: options.Log = None,
    as_json: options.Json = False,
) -> None:
    """Fill the kernel cache for the calls in a file."""
    import tempfile

    from autotune.cli import cases, output, spelling
    from autotune.cli.kernels import kernels, schedules
    from autotune.log.lookup import Missing, NotTunedError
    from autotune.runtime import cache

    missing = spelling.choice(missing, get_args(Missing), "--missing")
    found, untuned = [], []
    for case in cases.from_file(workloads, device):
        try:
            found.append((case, kernels(case, target, log, missing)))
        except NotTunedError:
            untuned.append(case.label)
    if untuned:
        raise RuntimeError(f"not tuned for this hardware: {', '.join(untuned)}")

    # The run time shrugs off a cache that it cannot write; this command is for nothing else.
    folder = cache.folder()
    if folder is None:
        raise RuntimeError("there is no home directory to keep kernels in: name a folder in $AUTOTUNE_CACHE")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    # The entry point and the thread pool are there already: importing the run time compiles them.
    variants = {each.variant: each for case, its in found for each in schedules(case, its, log)}
    for schedule in variants.values():
        cache.compiled(schedule)

    entries = [
        {"label": case.label} | kernel.to_json() for case, its_kernels in found for kernel in its_kernels
    ]
    if as_json:
        output.print_json(entries)
        return
    rows = [(entry["label"], entry["workload"], entry["origin"]) for entry in entries]
    output.print_table(("call", "kernel", "origin"), rows)
    print(output.printable(f"Compiled {len(variants):,} kernel(s) into {folder}"))
