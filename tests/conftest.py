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


@pytest.fixture
def fresh_arenas(monkeypatch):
    """Every call allocates its own temporaries and scratch space, so that tracemalloc sees them."""
    from autotune.operators import forget_plans

    monkeypatch.setattr("autotune.runtime.memory._SPARE_ARENA_BYTES", 0)
    forget_plans()
