"""The tuner's handle on one child process."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from autotune.measure.protocol import REPLY, Failure

#: A new interpreter, not a fork or multiprocessing's spawn, so the user's script never runs again.
COMMAND = [sys.executable, "-P", "-m", "autotune.measure.child"]


class Process:
    def __init__(self) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self._popen = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the tuner to handle
            text=True,
            errors="replace",
        )
        self._replies: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._printed: deque[str] = deque(maxlen=20)
        self._limit_seconds = 0.0
        self._listener = threading.Thread(target=self._listen, name="autotune-measure", daemon=True)
        self._listener.start()

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def send(self, limit_seconds: float, **request: Any) -> None:
        assert self._popen.stdin
        self._limit_seconds = limit_seconds
        with suppress(BrokenPipeError):  # `receive` will say how it died
            print(json.dumps(request | {"limit_seconds": limit_seconds}), file=self._popen.stdin, flush=True)

    def receive(self) -> dict[str, Any]:
        """The reply to the last request, or else a Failure."""
        try:
            line = self._replies.get(timeout=self._limit_seconds)
        except queue.Empty:
            raise Failure("timeout", f"no answer in {self._limit_seconds:.0f} s") from None
        if line is None:
            raise self._cause_of_death()
        reply: dict[str, Any] = json.loads(line)
        if "failure" in reply:
            raise Failure(*reply["failure"])
        return reply

    def kill(self) -> None:
        self._popen.kill()
        self._popen.wait()
        assert self._popen.stdin
        with suppress(BrokenPipeError):
            self._popen.stdin.close()

    def _listen(self) -> None:
        assert self._popen.stdout
        with self._popen.stdout as lines:
            for line in lines:
                if line.startswith(REPLY) and line.endswith("\n"):
                    self._printed.clear()
                    self._replies.put(line.removeprefix(REPLY))
                elif line.strip():
                    self._printed.append(line.strip()[:300])
        self._replies.put(None)

    def _cause_of_death(self) -> Failure:
        status = self._popen.wait()
        for line in self._printed:
            if line.startswith("LLVM ERROR"):
                return Failure("compile_error", line)
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Failure("crash", f"{how}: {self._printed[-1]}" if self._printed else str(how))
