"""NVIDIA's assembler, which needs no GPU."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

needs_ptxas = pytest.mark.skipif(shutil.which("ptxas") is None, reason="ptxas is not installed")


@dataclass(frozen=True)
class Usage:
    """The most of any kernel in a module."""

    registers: int
    spilled_bytes: int
    shared_bytes: int


def assemble(ptx, architecture):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = ["ptxas", "--verbose", f"--gpu-name={architecture}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    patterns = (r"(\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes smem")
    return Usage(*(max(map(int, re.findall(pattern, done.stderr)), default=0) for pattern in patterns))
