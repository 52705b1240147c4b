"""The `autotune` command."""

import codecs
import json
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import autotune as at
from autotune.cli import cases, main, spelling
from autotune.log import reading, writing

COMMAND = [sys.executable, "-m", "autotune"]
WORKLOADS = """\
[softmax]
small = { op = "softmax", inputs = [[8, 40]], calls = 100000 }
again = { op = "softmax", inputs = [[2, 4, 40]] }

[others]
"bias [bold]" = { op = "gelu(x + b)", inputs = [[8, 64], [64]], dtype = "float16" }
"""


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def workloads(tmp_path):
    path = tmp_path / "workloads.toml"
    path.write_text(WORKLOADS)
    return path


@pytest.fixture(scope="module")
def tuned_log(tmp_path_factory):
    log = tmp_path_factory.mktemp("tuned") / "log.jsonl"
    at.tune(at.softmax, at.Spec((8, 40)), trials=3, strategy="random", log=log)
    return log


def test_help_imports_nothing_slow():
    script = (
        "import sys, autotune.cli as c; assert c.main(['--help']) == 0; print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert all(command in done.stdout for command in ("tune", "best", "bench", "show", "compile"))
    assert not {"numpy", "rich", "llvmlite", "optuna"} & set(done.stderr.split())


def test_tune_prints_the_result_and_python_loads_it(run, tmp_path):
    log = tmp_path / "log"
    arguments = "tune", "Log-Softmax", "--shape", "4x6x30", "--axis", "1", "--dtype", "fp16", "--log", log
    options = "--temperature", "2", "--mask-shape", "(6, 1)", "--trials", "2", "--strategy", "Random"
    first = run(*arguments, *options)
    assert (first.status, first.err) == (0, "")
    assert all(word in first.out for word in ("default", "best", "speed-up", "GB/s", "lanes="))
    result = json.loads(run(*arguments, *options, "--json").out)
    mask = np.ones((6, 1), bool)
    kernel = at.load(at.log_softmax, np.ones((4, 6, 30), "float16"), 1, temperature=0.5, mask=mask, log=log)
    assert (kernel.origin, kernel.config, result["trials"]) == ("tuned", result["config"], 2)


def test_a_workloads_file_shares_one_budget_and_resumes(run, workloads, tmp_path):
    arguments = "tune", "--workloads", workloads, "--strategy", "random", "--log", tmp_path / "log"
    table = run(*arguments, "--trials", 16).out
    assert "others/bias [bold]" in table and "100,000" in table and "all calls" in table
    entries = json.loads(run(*arguments, "--trials", 3, "--json").out)["workloads"]
    assert [entry["trials"] for entry in entries] == [3, 3, 0]  # the first two are one workload
    assert sum(record.role == "trial" for record in reading.read(tmp_path / "log").records) == 19


def test_ctrl_c_in_a_finaliser_is_not_lost(tmp_path, monkeypatch):
    class Unlucky:
        def __del__(self):
            raise KeyboardInterrupt

    append, log = writing.append, tmp_path / "log"
    monkeypatch.setattr(writing, "append", lambda *arguments: (append(*arguments), Unlucky())[0])
    assert main(["tune", "softmax", "--shape", "8,40", "--strategy", "random", "--log", str(log)]) == 130
    assert len(reading.read(log).records) == 1


def test_ctrl_c_keeps_the_trials_prints_the_best_and_exits_130(tmp_path):
    log = tmp_path / "log"
    arguments = ["tune", "softmax", "--shape", "8,40", "--seconds", "100", "--strategy", "random", "--json"]
    with subprocess.Popen(
        [*COMMAND, *arguments, "--log", log],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    ) as tuner:
        while tuner.poll() is None and not (log.exists() and log.read_bytes().count(b"\n") >= 3):
            time.sleep(0.02)
        tuner.send_signal(signal.SIGINT)
        out, err = tuner.communicate()
    assert tuner.returncode == 130 and b"Interrupted" in err and b"Traceback" not in err
    assert json.loads(out)[0]["config"] in [record.config for record in reading.read(log).records]


def test_a_full_disk_is_one_line(tmp_path):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    arguments = ["tune", "softmax", "--shape", "8,40", "--strategy", "random", "--log", tmp_path / "log"]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, preexec_fn=limit_file_size)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "cannot write the log" in done.stderr


def test_a_missing_home_directory_is_one_line(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "XDG_DATA_HOME", "AUTOTUNE_LOG"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    done = run("tune", "softmax", "--shape", "8,40")
    assert (done.status, done.err.count("\n")) == (1, 1) and "no home directory" in done.err
    assert not list(tmp_path.iterdir())


def test_best_counts_damage_and_writes_a_small_log(run, tuned_log, tmp_path):
    log, small = tmp_path / "log", tmp_path / "small"
    log.write_bytes(tuned_log.read_bytes() + b'{"version": 1, "ke')
    listed = run("best", "--log", log, "--output", small)
    assert "softmax: float32[8, 40]" in listed.out and "1 damaged" in listed.err
    (winner,) = json.loads(run("best", "--log", small, "--json").out)
    assert winner["config"] == at.load(at.softmax, at.Spec((8, 40)), log=log).config
    assert at.load(at.softmax, at.Spec((8, 40)), log=small).origin == "tuned"
    assert run("best", "--log", log, "--output", log).status == 0
    assert log.read_bytes() == small.read_bytes()


def test_a_label_prints_in_any_locale(tuned_log, tmp_path, monkeypatch):
    (tmp_path / "log").write_bytes(tuned_log.read_bytes().replace(b"softmax:", "σ:".encode()))
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert rb"\u03c3: float32" in subprocess.check_output([*COMMAND, "best", "--log", tmp_path / "log"])


def test_best_overwrites_nothing_that_it_cannot_read(run, tuned_log, tmp_path):
    log, empty = tmp_path / "log", tmp_path / "empty"
    text = tuned_log.read_bytes() + b'{"version": 2}\n'
    log.write_bytes(text)
    empty.touch()
    for source in (log, empty):
        assert run("best", "--log", source, "--output", log).status == 1
        assert log.read_bytes() == text


def test_show(run, tuned_log):
    call = "show", "softmax", "--shape", "8,40", "--log", tuned_log
    shown = run(*call)
    assert json.loads(shown.out) == at.load(at.softmax, at.Spec((8, 40)), log=tuned_log).config
    assert "tuned" in shown.err
    assert "define void" in run(*call, "--emit", "llvm").out
    haswell = run(*call, "--emit", "asm", "--target", "haswell").out
    assert "ymm" in haswell and "zmm" not in haswell
    assert ".target sm_90" in run(*call, "--emit", "PTX", "--target", "sm_90", "--device", "cuda").out


def test_compile_fills_the_cache_and_can_insist_on_tuning(run, workloads, tuned_log, tmp_path, monkeypatch):
    refused = run("compile", "--workloads", workloads, "--log", tuned_log, "--missing", "error")
    assert refused.status == 1 and "others/bias" in refused.err and "small" not in refused.err

    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("AUTOTUNE_LOG", str(tuned_log))
    printed = subprocess.check_output([*COMMAND, "compile", "--workloads", workloads, "--json"])
    assert [entry["origin"] for entry in json.loads(printed)] == ["tuned", "tuned", "default"]
    script = """
import numpy as np, autotune as at, autotune.runtime.cache as cache
at.softmax(np.ones((8, 40), "float32"))
at.fuse("gelu(x + b)")(np.ones((8, 64), "float16"), np.ones(64, "float16"))
assert not cache.compiles, cache.compiles
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bench_times_tuned_against_default_and_numpy(run, tuned_log, monkeypatch):
    from autotune.measure import peers

    monkeypatch.setattr(peers, "_PEERS", {"NumPy/SciPy": peers._PEERS["NumPy/SciPy"]})
    times = json.loads(run("bench", "softmax", "--shape", "8,40", "--log", tuned_log, "--json").out)[
        "seconds"
    ]
    assert list(times) == ["tuned", "default", "NumPy/SciPy"] and min(times.values()) > 0


def test_every_installed_peer_computes_what_we_do(tmp_path):
    path = tmp_path / "cases.toml"
    path.write_text("""
a = { op = "softmin", inputs = [[3, 40]], mask = [40], temperature = 8 }
b = { op = "log_softmax_backward", inputs = [[40, 3], [40, 3]], axis = 0 }
c = { op = "softmax_backward", inputs = [[3, 9], [3, 9]], temperature = 2 }
d = { op = "sum_to", inputs = [[2, 3, 4]], shape = [3, 1] }
e = { op = "maximum(gelu(x + b) * -pi, 0) / rsqrt(mean(x**2, -1, keepdims=True))", inputs = [[3, 4], [4]] }
f = { op = "logsumexp", inputs = [[3, 9]] }
g = { op = "where", inputs = [[9], [3, 9], []] }
""")
    script = f"""
import pathlib, numpy as np
from autotune.cli import cases, contenders
from autotune.measure import peers
for case in cases.from_file(pathlib.Path({str(path)!r}), "cpu"):
    calls, skipped = contenders.contenders(case, None, peers.installed("cpu"))
    assert not skipped and "NumPy/SciPy" in calls, skipped
    for name, call in calls.items():
        np.testing.assert_allclose(call(), calls["default"](), rtol=1e-4, atol=1e-4, err_msg=name)
"""
    subprocess.run([sys.executable, "-c", script], check=True)  # so that their thread pools stay out of here


MISTAKES = {
    "tune sofmax --shape 8": "did you mean 'softmax'",
    "tune gellu(x) --shape 8": "did you mean 'gelu'",
    "tune softmax --shape 8 --dtype flaot32": "did you mean 'float32'",
    "tune softmax --shape 8 --trails 3": "--trials",
    "tnue": "tune",
    "tune": "give an operator",
    "tune softmax": "needs a shape in --shape for each of (x), got 0",
    "tune softmax --shape 1,024": "whole numbers",
    "tune softmax --shape 8,0": "nothing to tune",
    "tune softmax --shape 9999999,9999999": "limit",
    "tune softmax --shape 8 --axis 3": "axis",
    "tune softmax --shape 8 --temperature 0": "temperature",
    "tune softmax --shape 8 --trials 0": "trials",
    "tune softmax --shape 8 --cache hot": "warm, cold",
    "tune softmax --shape 8 --device tpu": "device",
    "tune softmax --workloads w.toml": "takes no OP",
    "tune add --shape 8 --shape 9": "broadcast",
    "bench add --shape 8 --shape 8 --axis 0": "add takes no --axis",
    "show sum_to --shape 8,8": "--to-shape",
    "show softmax --shape 8 --emit ptx": "--target sm_90",
    "show softmax --shape 8 --target pentium": "haswell",
    "show __import__('os').getcwd() --shape 8": "",
}


@pytest.mark.parametrize(("line", "advice"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_gets_one_line_and_status_2(run, line, advice):
    done = run(*line.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert advice in done.err


def test_a_missing_file_gets_one_line_and_status_1(run, tmp_path):
    for arguments in (["best", "--log"], ["tune", "--workloads"], ["show", "exp", "--shape", "8", "--log"]):
        done = run(*arguments, tmp_path / "absent")
        assert (done.status, done.err.count("\n")) == (1, 1) and "absent: No such file" in done.err


def test_values_as_people_type_them():
    typed = (
        "1024x768|1024,768|(1024, 768)| [1024 ,768,] |1024 X 768|1_024×768|1024 768|torch.Size([1024, 768])"
    )
    assert {spelling.shape(text, "shape") for text in [*typed.split("|"), [1024, 768]]} == {(1024, 768)}
    assert [spelling.shape(text, "shape") for text in ("()", "(3,)", "3")] == [(), (3,), (3,)]
    assert {spelling.dtype(text) for text in ("fp16", "Half", " FLOAT16", "np.float16")} == {"float16"}
    assert [spelling.axis(text) for text in ("-1", "(0, 2)", "None", 1)] == [-1, (0, 2), None, 1]
    for text in ("", "1,024x768", "8,,8", "8,-1", "2.5", [True]):
        with pytest.raises(ValueError, match="whole numbers"):
            spelling.shape(text, "shape")


def test_a_workloads_file_as_people_save_it_reads_like_a_clean_one(workloads):
    clean = cases.from_file(workloads, "cpu")
    typed = WORKLOADS.replace('op = "softmax"', 'OP = " Softmax"').replace("[[8, 40]]", '["8 x 40"]')
    workloads.write_bytes(
        codecs.BOM_UTF8 + typed.replace("float16", "FP16").replace("\n", "\r\n\r\n").encode()
    )
    assert cases.from_file(workloads, "cpu") == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("calls", "cals", r"softmax/small: .* did you mean 'calls'"),
        ("inputs", "input", "did you mean 'inputs'"),
        ("[[8, 40]]", "[8, 40]", "a list of shapes"),
        ("100000", "-1", "calls must be 0 or more"),
        ("}", "", "not valid TOML.*line 2"),
        (WORKLOADS, "", "no entries"),
    ],
)
def test_a_mistake_in_a_workloads_file_is_named(workloads, old, new, message):
    workloads.write_text(WORKLOADS.replace(old, new))
    with pytest.raises(ValueError, match=message):
        cases.from_file(workloads, "cpu")
