"""Time each case of a workloads file beside the installed libraries, and beside a copy of as many bytes.

Results are saved case by case. A second run with the same `--results` times only what is not there yet.
"""

from __future__ import annotations

import argparse
import importlib
import json
import re
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import autotune
from autotune.cli import cases
from autotune.cli.contenders import contenders
from autotune.measure import peers
from autotune.measure.contest import contest

OURS = ("tuned", "default")


def copy(size_bytes: int, device: str) -> Callable[[], object]:
    """Reads half of the bytes and writes the other half."""
    torch = importlib.import_module("torch")
    source, target = (torch.randn(size_bytes // 8, device=device) for _ in range(2))
    return partial(target.copy_, source)


def measure(case: cases.Case, log: Path, trials: int) -> dict[str, Any]:
    start, device = time.perf_counter(), case.call.device
    autotune.tune(case.operator, *case.arrays, **case.keywords, trials=trials, log=log)
    tuning_seconds = time.perf_counter() - start
    libraries = peers.installed(device) | {"torch.compile": partial(peers.pytorch, compiled=True)}
    calls, skipped = contenders(case, log, libraries)
    size_bytes = sum(step.workload.bytes_moved for step in case.call.plan.steps)
    seconds = contest(calls | {"copy": copy(size_bytes, device)}, device)
    return {"bytes": size_bytes, "tuning_seconds": tuning_seconds, "seconds": seconds, "skipped": skipped}


def speedup(result: Mapping[str, Any], ours: str) -> float:
    """Over the fastest library."""
    seconds = result["seconds"]
    return float(min(seconds[name] for name in seconds if name not in (*OURS, "copy")) / seconds[ours])


def table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """Markdown, in microseconds."""
    names = list(dict.fromkeys(name for result in results.values() for name in result["seconds"]))
    rows = [["case", "MB", *names, "speed-up", "of copy"], ["---", *["--:"] * (len(names) + 3)]]
    for label, result in results.items():
        seconds = result["seconds"]
        times = [f"{seconds[name] * 1e6:,.1f}" if name in seconds else "-" for name in names]
        ratios = f"{speedup(result, 'tuned'):.2f}x", f"{seconds['copy'] / seconds['tuned']:.0%}"
        rows.append([label.rpartition("/")[2], f"{result['bytes'] / 1e6:,.0f}", *times, *ratios])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    for ours in OURS:
        speedups = [speedup(result, ours) for result in results.values()]
        lines.append(
            f"\n{ours}: geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a workloads file")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument(
        "--results", type=Path, required=True, help="a JSON file; the tuning log goes beside it"
    )
    options = parser.parse_args()
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for case in cases.from_file(options.cases, options.device):
        if re.search(options.only, case.name) and case.name not in results:
            results[case.name] = measure(case, options.results.with_suffix(".jsonl"), options.trials)
            draft = options.results.with_suffix(".draft")
            draft.write_text(json.dumps(results, indent=1))
            draft.replace(options.results)
            print(f"{case.name}: {speedup(results[case.name], 'tuned'):.2f}x", flush=True)
    print(table(results))


if __name__ == "__main__":
    main()
