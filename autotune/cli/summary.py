"""What `autotune tune` prints at the end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.cli import output
from autotune.cli.cases import Case
from autotune.measure.measurer import TuningError
from autotune.tuning.session import TuneResult


def print_one(case: Case, result: TuneResult, log: Path, as_json: bool) -> None:
    if as_json:
        output.print_json(_to_json(case, result) | {"log": str(log)})
        return
    low, high = map(output.ratio, result.interval)
    verdict = f"95% confidence: {low} to {high}"
    if result.default_won:
        verdict = "no config could be told to be faster, so the default stays"
    print(output.printable(case.label))
    rows = [
        ("default", output.duration(result.default_seconds)),
        ("best", f"{output.duration(result.seconds)}, {output.bandwidth(result.bytes_per_second)} GB/s"),
        ("speed-up", f"{output.ratio(result.speedup)} ({verdict})"),
        *(("config", output.knobs(record.config)) for record in result.winners),
        ("trials", f"{result.trials}{_failures(result.failures)}"),
        ("log", str(log)),
    ]
    output.print_table(("", "", ""), [("", *row) for row in rows])


def print_many(
    cases: Sequence[Case], results: Sequence[TuneResult | TuningError], log: Path, as_json: bool
) -> None:
    ended = list(zip(cases, results, strict=True))
    pairs = [(case, result) for case, result in ended if isinstance(result, TuneResult)]
    failed = [(case, result) for case, result in ended if isinstance(result, TuningError)]
    before = sum(case.calls * result.default_seconds for case, result in pairs)
    after = sum(case.calls * result.seconds for case, result in pairs)
    if as_json:
        entries = [_to_json(case, result) | {"calls": case.calls} for case, result in pairs]
        errors = [{"label": case.label, "error": str(error)} for case, error in failed]
        totals = {"default_seconds": before, "seconds": after}
        output.print_json({"workloads": entries, "failed": errors, **totals, "log": str(log)})
        return
    header = ("workload", "calls", "trials", "default", "best", "speed-up", "GB/s")
    rows = [
        (
            case.label,
            f"{case.calls:,.10g}",
            str(result.trials),
            output.duration(result.default_seconds),
            output.duration(result.seconds),
            output.ratio(result.speedup),
            output.bandwidth(result.bytes_per_second),
        )
        for case, result in pairs
    ]
    rows += [(case.label, f"{case.calls:,.10g}", "failed", "-", "-", "-", "-") for case, _ in failed]
    if after:
        times = output.duration(before), output.duration(after)
        rows.append(("all calls", "", "", *times, output.ratio(before / after), ""))
    output.print_table(header, rows, header[1:])
    failures = sum((Counter(result.failures) for _, result in pairs), Counter[str]())
    print(output.printable(f"Logged in {log}{_failures(failures)}"))


def _to_json(case: Case, result: TuneResult) -> dict[str, object]:
    return {
        "label": case.label,
        "config": result.config,
        "seconds": result.seconds,
        "default_seconds": result.default_seconds,
        "speedup": result.speedup,
        "interval": result.interval,
        "default_won": result.default_won,
        "gigabytes_per_second": result.bytes_per_second / 1e9,
        "trials": result.trials,
        "failures": result.failures,
    }


def _failures(counts: Mapping[str, int]) -> str:
    return f" (failed: {', '.join(f'{count} {kind}' for kind, count in counts.items())})" if counts else ""
