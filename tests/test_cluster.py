"""`--scheduler`, with a real Dask scheduler and real workers on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from autotune.cli import main
from autotune.log import reading

pytest.importorskip("distributed")

WORKLOADS = """
a = { op = "softmax", inputs = [[8, 40]], calls = 1000 }
b = { op = "add", inputs = [[8, 64], [64]] }
c = { op = "sum_to", inputs = [[16, 32]], shape = [32] }
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(*arguments, stdout=subprocess.DEVNULL):
            environment = os.environ | {"TMPDIR": str(tmp_path)}
            command = [sys.executable, "-m", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=stdout))
            stack.callback(process.kill)
            return process

        yield start


def test_every_workload_is_tuned_though_a_worker_is_killed(start, tmp_path):
    import psutil

    contact, workloads, log = (tmp_path / name for name in ("scheduler.json", "workloads.toml", "log.jsonl"))
    workloads.write_text(WORKLOADS)
    start("dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", contact)
    wait_for(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
    address = json.loads(contact.read_text())["address"]
    workers = [start("dask", "worker", address, *LOOPBACK, "--nthreads", 1, "--no-nanny") for _ in range(2)]
    options = ["--scheduler", address, "--log", log, "--trials", 15, "--strategy", "random", "--json"]
    tuner = start("autotune", "tune", "--workloads", workloads, *options, stdout=subprocess.PIPE)

    early = wait_for(lambda: tuner.poll() is not None or (log.exists() and reading.read(log).records))
    assert tuner.poll() is None and {record.role for record in early} == {"trial"}  # they come one by one
    (measuring,) = [worker for worker in workers if psutil.Process(worker.pid).children()]  # one at a time
    measuring.kill()

    result = json.loads(tuner.communicate(timeout=120)[0])
    assert tuner.returncode == 0
    assert [entry["label"] for entry in result["workloads"]] == ["a", "b", "c"]
    assert result["workloads"][0]["trials"] > result["workloads"][1]["trials"]
    lines = log.read_bytes().splitlines()
    assert len(set(lines)) == len(lines) and early[0].to_line().rstrip() in lines
    assert [record.role for record in reading.read(log).records].count("winner") == 3
    assert main(["compile", "--workloads", str(workloads), "--log", str(log), "--missing", "error"]) == 0


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(["tune", "softmax", "--shape", "2,3", "--scheduler", "tcp://127.0.0.1:8786"]) == 1
    assert "`dask` extra" in capsys.readouterr().err
