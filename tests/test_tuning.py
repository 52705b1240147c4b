"""at.tune, with real children, crashes and kills."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import faults
import numpy as np
import pytest

import autotune as at
from autotune.arguments import Call
from autotune.log import reading
from autotune.runtime.host import cpu_target
from autotune.tuning import TuningError
from autotune.tuning.budget import Budget, turns
from autotune.tuning.standings import Standings
from schedules import templates
from tests.test_log import record as logged

X = at.Spec((16, 100))
WORKLOAD = Call.of(at.softmax, [X], {}).plan.steps[0].workload
DEFAULT = templates.default(WORKLOAD, cpu_target())
OTHERS = [config for config in templates.space(WORKLOAD, cpu_target()).sample(4) if config != DEFAULT][:3]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "new folder" / "log.jsonl"


def records(log, role="trial"):
    return [record for record in reading.read(str(log)).records if record.role == role]


def narrow_space(monkeypatch, configs):
    knobs = templates.space(WORKLOAD, cpu_target()).knobs
    space = at.Space(
        {name: list(dict.fromkeys(c[name] for c in [DEFAULT, *configs])) for name in knobs},
        configs.__contains__,
    )
    monkeypatch.setattr(templates, "space", lambda *_: space)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def test_a_run_logs_each_trial_and_the_next_carries_on(log, monkeypatch):
    x = np.random.default_rng(0).normal(size=X.shape).astype(np.float32)
    out, before, reports = np.full_like(x, 7), x.copy(), []
    monkeypatch.setenv("AUTOTUNE_LOG", str(log))

    def watch(progress):
        reports.append((progress.done, progress.total, len(records(log))))

    result = at.tune(at.softmax, x, out=out, trials=5, progress=watch)
    assert reports == [(done, 5, done) for done in range(1, 6)]
    assert (x == before).all() and (out == 7).all()
    assert records(log)[0].config == DEFAULT and records(log)[0].label.startswith("softmax: float32[16, 100]")
    assert result.interval[0] <= result.speedup <= result.interval[1] and result.speedup >= 1
    kernel = at.load(at.softmax, X)
    assert (kernel.origin, kernel.config) == ("tuned", result.config)

    assert at.tune(at.softmax, X, trials=7, seed=0).trials == 7
    assert len({json.dumps(record.config) for record in records(log)}) == len(records(log)) == 12


def test_plain_calls_see_what_was_just_tuned(log, monkeypatch):
    x, specialised, schedule = np.ones((3, 41), np.float32), [], templates.schedule
    log.parent.mkdir()
    log.touch()
    monkeypatch.setenv("AUTOTUNE_LOG", str(log))
    at.softmax(x)
    at.tune(at.softmax, x, trials=1, strategy="random")
    monkeypatch.setattr(
        templates, "schedule", lambda *a, **k: specialised.append(k["specialised"]) or schedule(*a, **k)
    )
    np.testing.assert_allclose(at.softmax(x), 1 / 41, rtol=1e-6)
    assert specialised == [True]


def test_a_failure_is_one_trial_and_the_default_wins_when_it_is_best(log, monkeypatch):
    narrow_space(monkeypatch, [DEFAULT, *OTHERS])
    faults.inject(monkeypatch, *zip(OTHERS, ["segfault", "do_nothing", "slow"], strict=True))
    result = at.tune(at.softmax, X, trials=10, strategy="grid", log=log)
    assert Counter(record.status for record in records(log)) == {"ok": 2, "crash": 1, "wrong_result": 1}
    assert (result.trials, result.failures) == (4, {"crash": 1, "wrong_result": 1})
    assert (result.config, result.speedup, result.default_won) == (DEFAULT, 1, True)
    assert DEFAULT in [record.config for record in records(log, "finalist")]

    again = at.tune(at.softmax, X, strategy="grid", log=log)
    assert (again.trials, again.config, again.seconds) == (0, DEFAULT, result.seconds)


def test_a_faster_config_wins_with_an_interval_above_one(log, monkeypatch):
    narrow_space(monkeypatch, [DEFAULT, OTHERS[0]])
    faults.inject(monkeypatch, (DEFAULT, "slow"))
    result = at.tune(at.softmax, X, strategy="random", log=log)
    assert result.config == OTHERS[0] and not result.default_won and result.interval[0] > 1


def test_a_lead_within_the_noise_goes_to_the_default(log, monkeypatch):
    def race(self, job, configs, effort):
        lucky = [[0.9e-6], [0.95e-6], [1.1e-6]] * 4
        return [[[1e-6]] * 12 if config == DEFAULT else lucky for config in configs]

    monkeypatch.setattr("autotune.measure.measurer.Measurer.race", race)
    monkeypatch.setattr("autotune.measure.measurer.Measurer.admit", lambda *_: None)
    result = at.tune(at.softmax, X, trials=2, strategy="random", log=log)
    assert records(log)[1].speedup > 1
    assert result.default_won and at.load(at.softmax, X, log=log).config == DEFAULT


def test_a_broken_default_does_not_stop_the_others(log, monkeypatch):
    faults.inject(monkeypatch, (DEFAULT, "refuse"))
    result = at.tune(at.softmax, X, trials=2, strategy="random", log=log)
    assert result.config != DEFAULT and np.isnan(result.speedup)


def test_when_every_candidate_fails_the_error_is_prompt_and_counts_the_kinds(log, monkeypatch):
    faults.inject(monkeypatch, (DEFAULT, "segfault"), (None, "refuse"))
    with pytest.raises(TuningError, match=r"\(5 compile_error, 1 crash\); the first cause: Segmentation"):
        at.tune(at.softmax, X, trials=1000, strategy="random", log=log)


def test_a_space_of_no_config_is_a_clear_error(log, monkeypatch):
    narrow_space(monkeypatch, [])
    with pytest.raises(ValueError, match="no config is legal"):
        at.tune(at.softmax, X, strategy="random", log=log)


def test_a_neighbours_winner_opens_the_search_and_other_conditions_are_kept_apart(log, monkeypatch):
    faults.inject(monkeypatch, (DEFAULT, "slow"))
    first = at.tune(at.softmax, X, trials=2, strategy="random", log=log)
    at.tune(at.softmax, X, trials=2, strategy="grid", log=log, cache="cold")
    assert [(r.config, r.setting.cache) for r in records(log)[2:]] == [
        (DEFAULT, "cold"),
        (first.config, "cold"),
    ]


def test_a_winner_for_one_thread_is_tuned_only_under_that_limit(log, monkeypatch):
    at.tune(at.softmax, X, trials=1, strategy="random", log=log, threads=1)
    assert at.load(at.softmax, X, log=log).origin == ("nearest" if cpu_target().threads > 1 else "tuned")
    monkeypatch.setenv("AUTOTUNE_THREADS", "1")
    assert at.load(at.softmax, X, log=log).origin == "tuned"


def test_a_call_of_several_kernels_tunes_each_however_short_the_time(log):
    norm = at.fuse("x * rsqrt(mean(x * x, axis=-1, keepdims=True)) * w")
    result = at.tune(norm.backward, X, X, at.Spec((100,)), seconds=1e-3, strategy="random", log=log)
    assert result.trials == len(result.winners) == 2
    assert result.seconds == sum(record.timing.p50 for record in result.winners)
    assert result.config == max(result.winners, key=lambda record: record.timing.p50).config


@pytest.mark.parametrize(
    "options",
    [
        {"trials": 0},
        {"trials": 2.5},
        {"trials": None},
        {"seconds": -1},
        {"strategy": "bayes"},
        {"cache": "hot"},
        {"threads": 0},
        {"threads": 1.5},
    ],
)
def test_a_bad_option_is_named(log, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        at.tune(at.softmax, X, log=log, **options)


def test_an_unwritable_log_costs_no_trial(tmp_path):
    (tmp_path / "file").touch()
    for log in (tmp_path, tmp_path / "file" / "log.jsonl"):
        with pytest.raises(OSError, match="cannot write the log"):
            at.tune(at.softmax, X, log=log, progress=pytest.fail)


def test_a_shared_budget_goes_where_the_time_is():
    class FakeTuner:
        is_exhausted, final_seconds = False, 0

        def __init__(self, seconds):
            self.trial = logged(DEFAULT, seconds)
            self.job = SimpleNamespace(workload=WORKLOAD)
            self.standings, self.statuses = Standings(), Counter()

    calls = {FakeTuner(1e-6): 1, FakeTuner(1e-3): 1, FakeTuner(1e-6): 100_000}
    for tuner in turns(calls, Budget(200, None, is_shared=True), time.monotonic()):
        tuner.standings.add(tuner.trial)
        tuner.statuses["ok"] += 1
    rare, slow, frequent = (tuner.standings.count for tuner in calls)
    assert 0 < rare < slow < frequent and rare + slow + frequent == 200


def test_a_script_with_no_main_guard_tunes_from_a_thread_and_runs_once(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('the working directory is not on the path')")
    script = tmp_path / "scripts" / "script.py"
    script.parent.mkdir()
    script.write_text("""
import threading, autotune as at
print("top level")
run = lambda: print(at.tune(at.add, [1.0, 2.0], 3.0, trials=1, strategy="random", log="log").trials)
thread = threading.Thread(target=run)
thread.start()
thread.join()
""")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("top level\n1\n", "")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="finds the children in /proc")
def test_two_tuners_on_one_log_lose_nothing_and_leave_no_child_when_killed(log):
    script = """
import sys, autotune as at, autotune.measure.process as process
seed, log, process.COMMAND = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
at.tune(at.softmax, at.Spec((16, 100)), trials=1000, strategy="random", seed=seed, log=log,
        progress=lambda progress: print(progress.trial.time, flush=True))
"""
    commands = faults.command([]), faults.command([(DEFAULT, "healthy"), (None, "hang")])
    tuners = [
        subprocess.Popen(
            [sys.executable, "-c", script, str(seed), log, *command], stdout=subprocess.PIPE, text=True
        )
        for seed, command in enumerate(commands)
    ]
    try:
        reported = [tuners[0].stdout.readline() for _ in range(4)]
        # The second tuner's child is soon stuck inside a kernel, where it reads no pipe.
        children = [int(wait_for(Path(f"/proc/{t.pid}/task/{t.pid}/children").read_text)) for t in tuners]
        wait_for(lambda: "nanosleep" in Path(f"/proc/{children[1]}/wchan").read_text())
    finally:
        for tuner in tuners:
            os.kill(tuner.pid, signal.SIGKILL)
    for tuner in tuners:
        reported += tuner.communicate()[0].splitlines()
    assert {line.strip() for line in reported} <= {record.time for record in records(log)}
    wait_for(lambda: not any(map(is_running, children)))
    assert at.load(at.softmax, X, log=log).origin == "tuned"
