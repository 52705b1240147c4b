"""Finding a log and reading its records. Readers take no lock."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from autotune.log.record import DamagedRecord, NewerRecord, Record, key
from schedules.workload import Workload

LogPath = str | os.PathLike[str]
VARIABLE = "AUTOTUNE_LOG"

_START = b'{"version"'
_BEFORE_START = re.compile(b"(?=%s)" % re.escape(_START))
_PADDING = b" \t\r\n" + codecs.BOM_UTF8


class Contents(NamedTuple):
    records: list[Record]
    damaged: int  # lines skipped because they are not records
    newer: int  # lines skipped because a later version of the format wrote them


def locate(log: LogPath | None) -> Path:
    """`log`, else $AUTOTUNE_LOG, else the file in the user's data directory."""
    if log is None:
        log = os.environ.get(VARIABLE) or _default_path()
    return Path(os.path.expanduser(log))


def _default_path() -> str:
    import platformdirs

    try:
        folder = platformdirs.user_data_dir("autotune", appauthor=False)
    except RuntimeError:
        folder = ""
    if not os.path.isabs(folder):
        raise FileNotFoundError(f"there is no home directory to keep the log in: name a file in ${VARIABLE}")
    return os.path.join(folder, "log.jsonl")


def open_log(path: LogPath) -> BinaryIO:
    return open(path, "rb", buffering=1 << 18)


def placed_lines(file: BinaryIO, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """The offset and text of each record, from where the file stands, which is `offset`.

    `cat` can glue a record to a torn line, or leave a byte-order mark before it.
    """
    for line in file:
        for piece in _BEFORE_START.split(line) if line.rfind(_START) > 0 else (line,):
            if text := piece.strip(_PADDING):
                yield offset, text
            offset += len(piece)


def lines(path: LogPath) -> Iterator[bytes]:
    with open_log(path) as file:
        yield from (text for _, text in placed_lines(file))


def read(path: LogPath, workload: Workload | None = None) -> Contents:
    """Every whole record, or those of one workload."""
    wanted = key(workload).encode() if workload else b""
    records, damaged, newer = [], 0, 0
    for line in lines(path):
        if wanted in line:
            try:
                records.append(Record.from_line(line))
            except NewerRecord:
                newer += 1
            except DamagedRecord:
                damaged += 1
    return Contents([r for r in records if workload in (None, r.setting.workload)], damaged, newer)
