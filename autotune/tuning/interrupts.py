"""Python drops a Ctrl-C that lands in a finaliser, such as that of the log's lock. Tuning must not."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

State = TypeVar("State")


@contextmanager
def interruptible(report: Callable[[State], object]) -> Iterator[Callable[[State], object]]:
    """Gives a function that reports, and then raises any interrupt that was dropped in the meantime."""
    if threading.current_thread() is not threading.main_thread():  # no other is ever interrupted
        yield report
        return
    usual_hook, was_dropped = sys.unraisablehook, False

    def catch(unraisable: sys.UnraisableHookArgs) -> None:
        nonlocal was_dropped
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            was_dropped = True
        else:
            usual_hook(unraisable)

    def report_or_stop(state: State) -> None:
        report(state)
        if was_dropped:
            raise KeyboardInterrupt

    sys.unraisablehook = catch
    try:
        yield report_or_stop
    finally:
        sys.unraisablehook = usual_hook
