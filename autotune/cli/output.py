"""How results are printed. What comes from a user or a log is always shown as text, never as markup."""

from __future__ import annotations

import json
import math
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from autotune.log.record import Setting
from schedules.target import CpuTarget
from schedules.templates import REVISION

_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))


def console(*, stderr: bool = False) -> Console:
    """Lines are not wrapped when they go to a file or a pipe."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=None if is_terminal else 1000
    )


def print_json(value: object) -> None:
    print(json.dumps(_without_nan(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[str] = ()) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(header))
    for title in header:
        table.add_column(title, justify="right" if title in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    out = console()
    with out.capture() as captured:
        out.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())


def check_writable(path: Path) -> None:
    """Find out before the work is done, and leave the file as it is."""
    try:
        if path.exists() and not path.is_file():
            raise OSError(None, "it is not a regular file")
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from None


def replace_file(path: Path, text: str) -> None:
    """At one stroke, so that a full disk does not cost the earlier file."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, "utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "-"
    unit, size = next((pair for pair in _UNITS if seconds >= 0.9995 * pair[1]), _UNITS[-1])
    return f"{seconds / size:#.3g}".removesuffix(".") + f" {unit}"


def ratio(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.2f}x"


def bandwidth(bytes_per_second: float) -> str:
    return f"{bytes_per_second / 1e9:,.1f}"


def knobs(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())


def conditions(setting: Setting) -> str:
    words = [
        setting.target.name,
        isinstance(setting.target, CpuTarget) and f"{setting.target.threads} thread(s)",
        setting.cache == "cold" and "cold",
        setting.revision != REVISION and f"templates of revision {setting.revision}",
    ]
    return ", ".join(word for word in words if word)


def _without_nan(value: object) -> object:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _without_nan(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and math.isnan(value) else value
