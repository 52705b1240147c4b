"""Run a test's program in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import os, sys, threading, time\nimport numpy as np\nimport autotune as at\n"


def run_python(program, cwd=None, timeout_seconds=120, **environment):
    """Its output. It must exit cleanly, and write nothing to stderr."""
    finished = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(program)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout_seconds,
    )
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout.strip()
