"""The page. Its template escapes every value, so markup in a label, path or CPU name shows as text."""

from __future__ import annotations

from pathlib import Path

import jinja2

from autotune.cli import output
from autotune.log.reading import Contents
from autotune.report import plots
from autotune.report.bandwidth import copy_bytes_per_second
from autotune.report.findings import Findings, gather
from schedules.records import describe


def render(contents: Contents, log: Path) -> str:
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "duration": output.duration,
        "ratio": output.ratio,
        "bandwidth": output.bandwidth,
        "knobs": output.knobs,
        "conditions": output.conditions,
        "describe": describe,
        "image_url": plots.image_url,
    }
    found = gather(contents.records)
    return environment.get_template("page.html").render(
        log=log, contents=contents, workloads=[(each, _copy_share(each)) for each in found]
    )


def _copy_share(findings: Findings) -> float | None:
    best = findings.winner
    if not (best and best.timing and (copy := copy_bytes_per_second(findings.setting))):
        return None
    return findings.setting.workload.bytes_moved / best.timing.p50 / copy
