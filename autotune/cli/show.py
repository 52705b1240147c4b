"""`autotune show`."""

from __future__ import annotations

import json
from typing import Annotated

from typer import Option

from autotune.cli import options


def show(
    op: options.Operator = None,
    shapes: options.Shapes = None,
    dtypes: options.DTypes = None,
    axis: options.Axis = None,
    temperature: options.Temperature = None,
    mask_shape: options.MaskShape = None,
    to_shape: options.ToShape = None,
    device: options.Device = "cpu",
    emit: Annotated[str, Option(metavar="config|llvm|asm|ptx", help="What to print.")] = "config",
    target: options.Target = None,
    log: options.Log = None,
    as_json: options.Json = False,
) -> None:
    """Print the config or the code that a call runs."""
    from autotune.cli import cases, output, spelling
    from autotune.cli.kernels import kernels
    from schedules.lowering import compiler
    from schedules.target import CpuTarget

    emit = spelling.choice(emit, ("config", "llvm", "asm", "ptx"), "--emit")
    case = cases.from_options(op, shapes, dtypes, axis, temperature, mask_shape, to_shape, device)
    entries = []
    for kernel in kernels(case, target, log, "nearest"):
        if emit == "ptx" and isinstance(kernel.target, CpuTarget):
            raise ValueError(
                "--emit ptx is for a GPU: add --device cuda, or --target sm_90, which needs none"
            )
        entry = kernel.to_json()
        if emit != "config":
            module, isa = kernel.schedule.emit(), kernel.target.isa
            entry["code"] = str(module) if emit == "llvm" else compiler.assembly(module, isa)
        entries.append(entry)
    if as_json:
        output.print_json(entries)
        return
    for entry in entries:
        output.note(f"{entry['workload']} on {entry['target']}: {entry['origin']}")
        print(entry.get("code") or json.dumps(entry["config"], indent=2))
