"""Time each case of a workloads file beside the installed libraries, and beside a copy of as many bytes.

Results are saved case by case. A second run with the same `--results` times only what is not there yet.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import autotune
from autotune.cli import cases
from autotune.cli.contenders import contenders
from autotune.measure import peers
from autotune.measure.contest import contest

OURS = ("tuned", "default")


def traced(formula: peers.Formula, arrays: Sequence[Any], device: str) -> tuple[Any, list[Any]]:
    """PyTorch's plain operators as a module, with none of the formula's closures to guard; and its inputs."""
    library, tensors = peers.pytorch(formula, arrays, device).args
    return make_fx(lambda *inputs: formula(library, inputs), tracing_mode="fake")(*tensors), tensors


def torch_compile(formula: peers.Formula, arrays: Sequence[Any], device: str) -> Callable[[], object]:
    module, tensors = traced(formula, arrays, device)
    torch.compiler.reset()
    return partial(torch.compile(module.forward, dynamic=False), *tensors)


def onnx_runtime(formula: peers.Formula, arrays: Sequence[Any], device: str) -> Callable[[], object]:
    import onnxruntime

    module, tensors = traced(formula, arrays, device)
    model = torch.onnx.export(module.eval(), tuple(tensors), opset_version=20, verbose=False).model_proto
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")  # then leave the cores free
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for declared, array in zip(session.get_inputs(), arrays, strict=True):
        binding.bind_cpu_input(declared.name, array)
    binding.bind_output(session.get_outputs()[0].name)
    return partial(session.run_with_iobinding, binding)


def copy(size_bytes: int, device: str) -> Callable[[], object]:
    """Reads half of the bytes and writes the other half."""
    source, target = (torch.randn(size_bytes // 8, device=device) for _ in range(2))
    return partial(target.copy_, source)


def measure(case: cases.Case, log: Path, trials: int) -> dict[str, Any]:
    start, device = time.perf_counter(), case.call.device
    autotune.tune(case.operator, *case.arrays, **case.keywords, trials=trials, log=log)
    tuning_seconds = time.perf_counter() - start
    libraries = peers.installed(device) | {"torch.compile": torch_compile}
    if device == "cpu":
        libraries["ONNX Runtime"] = onnx_runtime
    calls, skipped = contenders(case, log, libraries)
    size_bytes = case.call.plan.bytes_moved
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


def plot(results: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    labels = sorted(results, key=lambda label: speedup(results[label], "tuned"))
    figure = Figure((7, 1.2 + 0.22 * len(labels)), layout="constrained")
    axes = figure.subplots()
    for name, marker, color in (("copy", "|", "0.4"), ("default", "x", "C1"), ("tuned", "o", "C0")):
        speedups = [speedup(results[label], name) for label in labels]
        axes.plot(speedups, [label.rpartition("/")[2] for label in labels], marker, color=color, label=name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="speed-up over the fastest library", ylim=(-1, len(labels)))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a workloads file")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument(
        "--results", type=Path, required=True, help="a JSON file; the tuning log goes beside it"
    )
    parser.add_argument("--plot", type=Path, help="an image to draw")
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
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
