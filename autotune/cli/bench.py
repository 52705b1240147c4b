"""`autotune bench`."""

from __future__ import annotations

from autotune.cli import options


def bench(
    op: options.Operator = None,
    shapes: options.Shapes = None,
    dtypes: options.DTypes = None,
    axis: options.Axis = None,
    temperature: options.Temperature = None,
    mask_shape: options.MaskShape = None,
    to_shape: options.ToShape = None,
    device: options.Device = "cpu",
    log: options.Log = None,
    as_json: options.Json = False,
) -> None:
    """Time a call beside the default and the installed libraries."""
    from autotune.cli import cases, output
    from autotune.cli.contenders import contenders
    from autotune.measure import peers
    from autotune.measure.contest import contest

    case = cases.from_options(op, shapes, dtypes, axis, temperature, mask_shape, to_shape, device)
    calls, skipped = contenders(case, log, peers.installed(case.call.device))
    times = contest(calls, case.call.device)
    ours = next(iter(times))
    if as_json:
        output.print_json({"label": case.label, "origin": ours, "seconds": times, "skipped": skipped})
        return
    print(output.printable(case.label))
    header = ("", "time", "GB/s", f"time over {ours}")
    rows = [
        (
            name,
            output.duration(seconds),
            output.bandwidth(case.call.plan.bytes_moved / seconds),
            output.ratio(seconds / times[ours]),
        )
        for name, seconds in times.items()
    ]
    output.print_table(header, rows, header[1:])
    for name, reason in skipped.items():
        output.note(f"{name} could not run this call: {reason}")
    if ours != "tuned":
        output.note("This call is not tuned here yet: run `autotune tune` with the same arguments.")
