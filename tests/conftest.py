"""No test reads or writes the user's own log or kernel cache."""

import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    """This comes before the tests are imported, which may already compile. They all share one cache."""
    folder, patch = tempfile.TemporaryDirectory(prefix="autotune-"), pytest.MonkeyPatch()
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    log = Path(folder.name, "log.jsonl")
    log.touch()
    patch.setenv("AUTOTUNE_LOG", str(log))
    patch.setenv("AUTOTUNE_CACHE", str(Path(folder.name, "cache")))
    patch.delenv("AUTOTUNE_THREADS", raising=False)
