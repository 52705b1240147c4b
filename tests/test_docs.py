"""Every example in the README and docs/ runs, page by page and in order, with a token tuning budget."""

import itertools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from autotune.cli import cases, main
from autotune.operators import forget_plans
from autotune.tuning import budget, session

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

#: A GPU, a download, a cluster, or minutes of training. The last two have tests of their own.
OUT_OF_REACH = re.compile(r"cupy|cuda|transformers|distilgpt2|--scheduler|model (collect|train|evaluate)")
SMALL = ["--points", "2000", "--iterations", "2"]
QUICKER = {"examples/gaussian_mixture.py": SMALL, "examples/sinkhorn.py": SMALL}


def commands(block):
    """Each command's words, without a prompt, a comment or a virtual environment's path."""
    for line in block.replace("\\\n", "").splitlines():
        words = shlex.split(line.removeprefix("$ "), comments=True)
        for is_between, command in itertools.groupby(words, "&&".__eq__):
            if not is_between:
                program, *arguments = command
                yield [Path(program).name, *arguments]


def run(words, monkeypatch):
    """Installing, testing and benchmarking are left to CI's own steps."""
    if OUT_OF_REACH.search(" ".join(words)):
        return
    if script := next((word for word in words if word.startswith("examples/")), None):
        words = [sys.executable if word == "python" else word for word in words] + QUICKER.get(script, [])
    if words[0] == "export":
        for name, _, value in (word.partition("=") for word in words[1:] if word.startswith("AUTOTUNE")):
            monkeypatch.setenv(name, value)
    elif words[0] == "autotune" and "compile" not in words:
        assert main(words[1:]) == 0, words
    elif words[0] == "autotune":  # it is for a process's start to fill the cache
        subprocess.run([sys.executable, "-m", *words], check=True, timeout=120)
    elif script:
        subprocess.run(words, check=True, timeout=120)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    def first_trials(calls, _, start):
        return budget.turns(calls, budget.Budget(1, None), start)

    monkeypatch.setattr(session, "turns", first_trials)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOTUNE_LOG", str(tmp_path / "log.jsonl"))
    (tmp_path / "log.jsonl").touch()
    os.symlink(ROOT / "examples", "examples")
    yield tmp_path
    forget_plans()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, scratch, monkeypatch):
    names = {"__name__": page.stem}
    for block in MarkdownIt().parse(page.read_text()):
        if block.info in ("sh", "console"):
            for words in commands(block.content):
                run(words, monkeypatch)
        elif block.info == "toml":
            (scratch / "workloads.toml").write_text(block.content)
            assert cases.from_file(scratch / "workloads.toml", "cpu")
        elif block.info == "python" and not OUT_OF_REACH.search(block.content):
            if "import torch" in block.content:
                pytest.importorskip("torch")
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), names)
