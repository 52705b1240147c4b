"""Long runs: many kills, trials, calls and records. AUTOTUNE_TEST_SOAK=1 runs them, and -s shows figures."""

import os
import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from autotune.log import reading
from tests.processes import run_python
from tests.test_log import CONFIGS, record, workload_of
from tests.test_tuning import wait_for

pytestmark = pytest.mark.skipif(
    not os.environ.get("AUTOTUNE_TEST_SOAK") or sys.platform != "linux",
    reason="takes minutes: set AUTOTUNE_TEST_SOAK=1, on Linux",
)

MEGABYTES = """
        def megabytes(process="self", field="VmRSS"):
            return int(open(f"/proc/{process}/status").read().split(field + ":")[1].split()[0]) / 1000
"""
TUNER = """
import sys, autotune as at
at.tune(at.softmax, at.Spec((16, 100)), trials=1000, strategy="random", seed=int(sys.argv[1]), log="log",
        progress=lambda progress: print(progress.trial.time, flush=True))
"""


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            found += [link.parent.name] * (link.readlink() == folder)
    return found


def test_fifty_kills_of_two_tuners_lose_no_trial_and_leave_no_process(tmp_path):
    def start(seed):
        command = [sys.executable, "-c", TUNER, str(seed)]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    draw, tuners, finished = random.Random(0), [start(0), start(1)], []
    try:
        for kill in range(50):
            victim = tuners.pop(draw.randrange(len(tuners)))
            if draw.random() < 0.7:  # however slow the machine, most die in mid-search
                finished += victim.stdout.readline().split()
            time.sleep(draw.uniform(0, 0.6))
            victim.kill()
            finished += victim.stdout.read().split()
            assert victim.wait() == -9
            tuners += [start(kill + 2)] if kill < 48 else []
    finally:
        for tuner in tuners:
            tuner.kill()
    wait_for(lambda: not processes_in(tmp_path.resolve()))
    contents = reading.read(tmp_path / "log")
    print(f"{len(finished)} trials finished, {len(contents.records)} logged, {contents.damaged} torn")
    assert len(finished) > 50 and set(finished) <= {each.time for each in contents.records}


def test_two_thousand_trials_leave_memory_flat(tmp_path):
    output = run_python(
        MEGABYTES
        + """
        def watch(progress):
            children = open(f"/proc/self/task/{os.getpid()}/children").read().split()
            print(megabytes(), sum(map(megabytes, children)))
        result = at.tune(at.softmax, at.Spec((16, 1000)), trials=2000, log="log", progress=watch)
        assert (result.trials, result.failures) == (2000, {}), result
        """,
        cwd=tmp_path,
        timeout_seconds=3600,
    )
    peaks = np.loadtxt(output.splitlines()).reshape(4, 500, 2).max(axis=1)
    print(f"peak MB in each 500 trials: tuner {peaks[:, 0]}, child {peaks[:, 1]}")
    # The child is replaced every 256 requests, so its peak follows only the largest kernel among those.
    assert (peaks[-1] < [1.03, 1.15] * peaks[0]).all()


def test_a_million_calls_leave_memory_flat():
    output = run_python(
        MEGABYTES
        + """
        x, chain = np.ones((8, 64), "f4"), at.fuse("x - sum(x, axis=0) - sum(x, axis=1)[:, None]")
        kernel, rows, out = at.load(at.add, x, x[0]), [x[:, :n] for n in range(20, 60)], x.copy()
        for count in range(200_000):
            if count in (10_000, 199_999):
                print(megabytes())
            kernel(x, x[0], out=out), at.add(out, out[::-1], out=out), chain(x), at.logsumexp(x)
            at.softmax(rows[count % 40], temperature=count + 1.0)
        """
    )
    early, late = map(float, output.split())
    print(f"{early} MB after 50,000 calls, {late} MB after a million")
    assert late - early < 1


def test_the_first_load_grows_no_faster_than_the_log(tmp_path):
    program = """
        load, x = at.load, at.Spec((64, 100))
        start, before = time.process_time(), megabytes()
        assert load(at.softmax, x, log="log").origin == "tuned"
        print(time.process_time() - start, megabytes(field="VmHWM") - before)
        """
    log, costs = tmp_path / "log", []
    for heights in (range(1, 1_001), range(1_001, 10_001)):
        with log.open("ab") as file:
            for height in heights:  # a hundred trials of each workload, and every one beats the last
                line = record(CONFIGS[0], 0.5, workload=workload_of((height, 100))).to_line()
                file.writelines(line.replace(b'"p50": 0.5', b'"p50": %de-7' % (999 - n)) for n in range(100))
        runs = [run_python(MEGABYTES + program, cwd=tmp_path).split() for _ in range(3)]
        costs.append(min([*map(float, run)] for run in runs))
        print(f"{100 * heights[-1]:,} records: {costs[-1][0]:.2f} s, {costs[-1][1]:.1f} MB more")
    log.unlink()
    assert costs[0][0] < 0.5 and all(large <= 10 * small for small, large in zip(*costs, strict=True))
