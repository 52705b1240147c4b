"""The program's side of `autotune record`: each process keeps a journal of its calls.

A journal has a line for each distinct call: a count of fixed width, and then JSON. The count is rewritten in
place at every call, because a pool's workers are killed, or leave by `os._exit`, and so never run `atexit`.
"""

from __future__ import annotations

import json
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from autotune.arguments import Call
from autotune.work import Work
from schedules.plan import Array
from schedules.records import workload_to_json

VARIABLE = "AUTOTUNE_RECORDING"
#: Where the journals go; None unless this process is being recorded.
FOLDER = os.environ.get(VARIABLE) or None
COUNT_DIGITS = 20


class Loaded(NamedTuple):
    """What `load` was given. Its kernel keeps that call's configs, whatever it is then called with."""

    call: Call
    threads: int | None


def tally(call: Call, alignment: int, loaded: Loaded | None) -> Callable[[], None] | None:
    """A function that counts one such call, if this process is being recorded."""
    if FOLDER is None or not call.plan.steps:
        return None
    line = _line(call, alignment, loaded)
    return lambda: _journal.add(line, 1)


def note_load(loaded: Loaded, alignment: int) -> None:
    """Loading compiles, even if no call follows."""
    if FOLDER is not None and loaded.call.plan.steps:
        _journal.add(_line(loaded.call, alignment, loaded), 0)


def _line(call: Call, alignment: int, loaded: Loaded | None) -> bytes:
    subject = loaded.call if loaded and loaded.call.plan.steps else call
    fields = {
        "name": getattr(subject.function, "__name__", "fused"),
        "arguments": {name: _argument(value) for name, value in subject.arguments.items()},
        "pieces": [piece.to_json() for piece in Work.of(subject).pieces],
        "device": call.device,
        "threads": loaded and loaded.threads and int(loaded.threads),
        "is_loaded": loaded is not None and subject is loaded.call,
        "ran": [workload_to_json(step.workload) for step in call.plan.steps],
        "alignment": alignment,
    }
    return json.dumps(fields, default=str).encode() + b"\n"


def _argument(value: object) -> Any:
    return {"shape": value.shape, "dtype": value.dtype} if isinstance(value, Array) else value


class _Journal:
    """It holds no file open, since a program may close descriptors that it does not know."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._lock = threading.RLock()  # a signal handler may make a call in the middle of another
        self._path: str | None = None
        self._size = 0
        self._counts: dict[bytes, tuple[int, int]] = {}  # each line's offset and count

    def add(self, line: bytes, calls: int) -> None:
        with self._lock, suppress(FileNotFoundError):  # a process may outlive the recording
            if self._path is None:
                descriptor, self._path = tempfile.mkstemp(dir=FOLDER)
                os.close(descriptor)
            is_new = line not in self._counts
            offset, count = self._counts.get(line, (self._size, 0))
            self._counts[line] = offset, count + calls
            self._size += (COUNT_DIGITS + len(line)) * is_new
            with open(self._path, "r+b") as file:
                file.seek(offset)
                file.write(b"%*d" % (COUNT_DIGITS, count + calls) + line * is_new)


_journal = _Journal()
os.register_at_fork(after_in_child=_journal.restart)
