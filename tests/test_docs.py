"""Every example in the README and docs/ runs, page by page and in order, with a token tuning budget."""

import gzip
import itertools
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from autotune.cli import cases, main
from autotune.model import store
from autotune.operators import forget_plans
from autotune.tuning import budget, session

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

#: These need a GPU or a download. The speed suite's download is the `benchmarks` extra.
OUT_OF_REACH = re.compile(r"cupy|cuda|_gpu|transformers|distilgpt2|pip|venv|pytest|speed\.py")
#: What to add to a command that holds these words, to keep it short.
QUICKER = {
    "examples/": "--points 2000 --iterations 2",
    "model collect": "--seconds 0.1 --into made",
    "benchmarks.prediction": "--workloads 1 --trials 2",
    "benchmarks.ranking": "--workloads 1 --configs 4",
    "benchmarks.transfer": "--only sum-rows --configs 8 --seeds 1 --logs shipped",
    "benchmarks/search.py": "--seeds 1 --trials 8",
    "benchmarks/sweep.py": "--count 1",
    "benchmarks/accuracy.py": "--stride 1000003 --samples 64",
}


def commands(block):
    """Each command's words, without a prompt, a comment or a virtual environment's path."""
    for line in block.replace("\\\n", "").splitlines():
        words = shlex.split(line.removeprefix("$ "), comments=True)
        for is_between, command in itertools.groupby(words, "&&".__eq__):
            if not is_between:
                program, *arguments = command
                yield [Path(program).name, *arguments]


def run(words, monkeypatch):
    line = " ".join(words)
    if OUT_OF_REACH.search(line):
        return
    words = [sys.executable if word == "python" else word for word in words]
    words += [word for part, more in QUICKER.items() if part in line for word in more.split()]
    if words[0] == "export":
        for name, _, value in (word.partition("=") for word in words[1:]):
            monkeypatch.setenv(name, value)
    elif words[0] == "autotune" and "compile" not in words:
        assert main(words[1:]) == 0, words
    else:  # `compile` is for a process's start to fill the cache
        subprocess.run([sys.executable, "-m"] * (words[0] == "autotune") + words, check=True, timeout=120)


def run_cluster(block):
    """Every machine is this one, on loopback and a free port."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    Path("workloads.toml").write_text('one = { op = "softmax", inputs = [[8, 40]] }')
    script = re.sub(r"(?m)^(dask .*?) *(#.*|&)$", r"\1 --host 127.0.0.1 &", block).replace(
        "HEAD", "127.0.0.1"
    )
    script = script.replace("8786", port).replace("dask scheduler", f"dask scheduler --port {port}")
    script = script.replace("autotune tune", "autotune tune --trials 1 --strategy random")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen(["bash", "-ec", script], env=environment, start_new_session=True) as shell:
        try:
            assert shell.wait(120) == 0
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    def first_trials(calls, _, start):
        return budget.turns(calls, budget.Budget(1, None), start)

    monkeypatch.setattr(session, "turns", first_trials)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOTUNE_LOG", str(tmp_path / "log.jsonl"))
    (tmp_path / "log.jsonl").touch()
    for folder in ("examples", "benchmarks", "tools"):
        os.symlink(ROOT / folder, folder)
    for folder in ("docs", "shipped", "FOLDER"):
        os.mkdir(folder)
    Path("FOLDER/space.csv").write_text("n,milliseconds\n" + "".join(f"{n},{n}\n" for n in range(1, 20)))
    shipped = store.logs_in(store.SHIPPED_LOGS, "cpu")[0]
    with gzip.open(shipped) as whole, gzip.open(Path("shipped", shipped.name), "wb") as part:
        part.writelines(itertools.islice(whole, 200))
    monkeypatch.setattr(store, "SHIPPED_LOGS", tmp_path / "shipped")
    yield tmp_path
    forget_plans()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, scratch, monkeypatch):
    names = {"__name__": page.stem}
    for block in MarkdownIt().parse(page.read_text()):
        if block.info == "sh" and "dask scheduler" in block.content:
            run_cluster(block.content)
        elif block.info in ("sh", "console"):
            for words in commands(block.content):
                run(words, monkeypatch)
        elif block.info == "toml":
            (scratch / "workloads.toml").write_text(block.content)
            assert cases.from_file(scratch / "workloads.toml", "cpu")
        elif block.info == "python" and not OUT_OF_REACH.search(block.content):
            if "import torch" in block.content:
                pytest.importorskip("torch")
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), names)
