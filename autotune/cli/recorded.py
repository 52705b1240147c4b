"""Writing recorded calls as a workloads file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tomlkit

from autotune.cli import cases, other_runs
from autotune.cli.journals import Group

_HEADING = "Written by `autotune record`, for `autotune tune --workloads` and `autotune compile --workloads`."


def to_toml(groups: Sequence[Group]) -> str:
    document = tomlkit.document().add(tomlkit.comment(_HEADING))
    taken: Counter[str] = Counter()
    for group in groups:
        stem = "-".join(re.findall(r"[A-Za-z0-9_]+", group.name))[:32].strip("-") or "call"
        name = f"{stem}-{'x'.join(map(str, group.extents))}"
        taken[name] += 1
        document[name if taken[name] == 1 else f"{name}-{taken[name]}"] = _entry(group)
    return tomlkit.dumps(document)


def _entry(group: Group) -> dict[str, Any]:
    work = group.work
    entry = _by_operator(group) or {"kernels": _one_a_line([piece.to_json() for piece in work.pieces])}
    entry |= {"device": work.device, "calls": group.calls}
    if work.threads:
        entry["threads"] = work.threads
    if group.is_loaded:
        entry["loaded"] = True
    if others := other_runs.to_json(group.runs, work.workloads):
        entry["others"] = _one_a_line(others)
    return entry


def _by_operator(group: Group) -> dict[str, Any] | None:
    """The entry that a person would write, if that reaches the very same workloads."""
    arguments = dict(group.arguments)
    options: dict[str, Any] = {
        key: arguments.pop(key) for key in ("axis", "temperature", "shape") if key in arguments
    }
    if options.get("axis", 0) is None:
        options["axis"] = "none"
    if group.name.isidentifier() and isinstance(arguments.get("mask"), dict):
        options["mask"] = arguments.pop("mask")["shape"]
    arrays = [value for value in arguments.values() if isinstance(value, dict)]
    dtypes = [array["dtype"] for array in arrays]
    entry = {
        "op": group.name,
        "inputs": [array["shape"] for array in arrays],
        "dtype": dtypes[0] if len(set(dtypes)) == 1 else dtypes,
        **options,
    }
    with suppress(ValueError, TypeError, OverflowError):
        if cases.from_entry(entry, group.work.device).work.workloads == group.work.workloads:
            return entry
    return None


def _one_a_line(items: list[Any]) -> tomlkit.items.Array:
    array = tomlkit.array()
    for item in items:
        array.add_line(item)
    array.add_line(indent="")
    return array
