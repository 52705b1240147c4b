"""No test reads or writes the user's own log or kernel cache."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """One cache for the whole run, so that tests share their compiles."""
    log = tmp_path_factory.mktemp("log") / "log.jsonl"
    log.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("AUTOTUNE_LOG", str(log))
        patch.delenv("AUTOTUNE_THREADS", raising=False)
        yield
