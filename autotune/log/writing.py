"""Adding to a log, and replacing one. Writers share a lock, so that neither loses the other's records."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from autotune.log.reading import LogPath
from autotune.log.record import Record


def append(path: LogPath, records: Iterable[Record]) -> None:
    """Add records, making the file and its folder if need be. With no records, it tests that it could."""
    text = b"".join(record.to_line() for record in records)
    with _locked(path) as log, log.open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        is_torn = size > 0 and file.read(1) != b"\n"
        file.write(b"\n" * is_torn + text)


def rewrite(path: LogPath, select: Callable[[], Iterable[Record]]) -> None:
    """Replace the file at one stroke. `select` runs under the lock, so it may read this very log."""
    with _locked(path) as log:
        draft = log.with_name(log.name + ".draft")
        try:
            with draft.open("wb") as file:
                file.writelines(record.to_line() for record in select())
                file.flush()
                os.fsync(file.fileno())
            if log.exists():
                shutil.copymode(log, draft)
            draft.replace(log)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _locked(path: LogPath) -> Iterator[Path]:
    log = Path(os.path.realpath(path))  # every name for the file takes the same lock
    try:
        if log.exists() and not log.is_file():
            raise OSError(None, "it is not a regular file")
        log.parent.mkdir(parents=True, exist_ok=True)
        lock = log.with_name(log.name + ".lock")
        if not os.path.lexists(lock):
            lock.touch()  # where no file can be made, FileLock may try for ever
        with FileLock(lock):
            yield log
    except OSError as error:
        raise type(error)(f"cannot write the log {path}: {error.strerror or error}") from error
