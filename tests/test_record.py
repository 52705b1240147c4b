"""`autotune record`, and the file that it writes, through `tune` and `compile`."""

import json
import sys
import tomllib

import pytest

import autotune as at
from autotune.arguments import Call
from autotune.cli import cases, main
from autotune.measure.measurer import Measurer
from autotune.measure.protocol import Failure
from tests.processes import PRELUDE, run_python

EVERY_KIND = """
@at.fuse
def rms_norm(x, w, eps=1e-6):
    return x * at.rsqrt(at.mean(x * x, axis=-1, keepdims=True) + eps) * w

x, w = np.ones((8, 40), "float32"), np.ones(40, "float32")
for _ in range(25):
    at.softmax(x, temperature=0.5, mask=x > 0)
at.fuse("gelu(x + b)")(x.astype("float16"), w)
rms_norm.backward(x, x, w)
at.softmax(x, length=np.arange(8))
at.add(x.T[::2], 2.5)
at.multiply(x.astype("int32"), 3)
at.add(x[:0], w)
for n in range(1, 70):
    at.log_softmax(np.ones((4, 80), "float32")[:, :n])
kernel = at.load(at.softmin, at.Spec((8, 700)), threads=1)
kernel(x), kernel(x), kernel(np.ones((3, 9, 5), "float32").transpose(1, 0, 2))
at.load(at.exp, at.Spec((5, 5)))
"""


def record(folder, program):
    script, file = folder / "program.py", folder / "workloads.toml"
    script.write_text(PRELUDE + program)
    return main(["record", "--output", str(file), "--", sys.executable, str(script), "--help"]), file


def entries(file):
    return list(tomllib.loads(file.read_text()).values())


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    status, file = record(tmp_path_factory.mktemp("recorded"), EVERY_KIND)
    assert status == 0
    return file


def test_plain_calls_are_written_as_a_person_would(every_kind):
    by_op = {entry.get("op"): entry for entry in entries(every_kind)}
    options = {"temperature": 0.5, "mask": [8, 40], "device": "cpu", "calls": 25}
    assert by_op["softmax"] == {"op": "softmax", "inputs": [[8, 40]], "dtype": "float32", **options}
    assert by_op["gelu(x + b)"]["dtype"] == ["float16", "float32"]
    assert [by_op["softmin"][key] for key in ("calls", "threads", "loaded")] == [3, 1, True]


def test_other_calls_reach_the_same_workloads(every_kind):
    found = {case.work.workloads: case for case in cases.from_file(every_kind, "cpu")}
    call = Call.of(at.softmax, [at.Spec((8, 40))], {"length": at.Spec(8, "int64")})
    assert found[tuple(step.workload for step in call.plan.steps)].calls == 1
    assert {(2.5,), (3,)} <= {case.work.pieces[0].scalars for case in found.values()}


def test_many_lengths_become_a_few_workloads(every_kind):
    lengths = [case for case in cases.from_file(every_kind, "cpu") if case.name.startswith("log_softmax")]
    assert 2 <= len(lengths) <= 6
    assert sum(case.calls for case in lengths) == sum(1 + len(case.others) for case in lengths) == 69


def test_after_compile_no_recorded_call_compiles(every_kind, tmp_path, capsys):
    log, cache = tmp_path / "log.jsonl", tmp_path / "cache"
    arguments = ["--workloads", str(every_kind), "--log", str(log)]
    assert main(["tune", *arguments, "--trials", "1", "--strategy", "random"]) == 0
    compiling = f"from autotune.cli import main; sys.exit(main({['compile', *arguments, '--missing=error']}))"
    run_python(compiling, AUTOTUNE_CACHE=cache)
    # Permissions do not bind root, so the process is refused any write by an audit hook.
    nowhere_to_write = """
def refuse(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(30, "Read-only file system")
sys.addaudithook(refuse)
"""
    count = "from autotune.runtime import cache; print(cache.compiles.total())"
    assert run_python(nowhere_to_write + EVERY_KIND + count, AUTOTUNE_CACHE=cache, AUTOTUNE_LOG=log) == "0"


def test_child_processes_and_threads_are_counted_however_they_end(tmp_path):
    status, file = record(
        tmp_path,
        """
import multiprocessing

def work(_=None):
    for _ in range(50):
        at.softmax(np.ones((2, 9), "float32"))

if __name__ == "__main__":
    work()
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.map(work, range(2))
    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    os.kill(os.getpid(), 9)
""",
    )
    assert status == 128 + 9
    assert [entry["calls"] for entry in entries(file)] == [400]


def test_tensors_and_their_gradients_are_recorded(tmp_path):
    pytest.importorskip("torch")
    program = "import torch\nat.softmax(torch.ones(4, 7, requires_grad=True)).sum().backward()"
    status, file = record(tmp_path, program)
    assert status == 0
    found = {entry.get("op", "gradient"): entry["calls"] for entry in entries(file)}
    assert found == {"softmax": 1, "gradient": 1}


def test_a_program_that_calls_nothing_leaves_the_file_alone(tmp_path, capsys):
    file = tmp_path / "workloads.toml"
    file.write_text("earlier")
    assert main(["record", "--output", str(file), sys.executable, "-c", "pass"]) == 1
    assert main(["record", "--output", str(file), str(tmp_path / "absent")]) == 1
    assert main(["record", "--output", str(tmp_path), sys.executable]) == 1
    assert file.read_text() == "earlier"
    nothing, absent, folder = capsys.readouterr().err.splitlines()
    assert "called no autotune operator" in nothing and "No such file" in absent and "cannot write" in folder


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("scalars = [2.5]", 'scalars = ["2.5"]', "scalars must be"),
        ('"load 0"', '"__import__ 0"', "not a workload"),
        ("loaded = true", "loaded = 1", "true or false"),
        ("threads = 1", "threads = 0", "threads must be"),
        ("others = [", "others = [3,", "others must be"),
        ("kernels = [", 'op = "add"\nkernels = [', "takes no op"),
    ],
)
def test_a_damaged_entry_is_refused(every_kind, tmp_path, old, new, complaint):
    file = tmp_path / "damaged.toml"
    file.write_text(every_kind.read_text().replace(old, new))
    with pytest.raises(ValueError, match=complaint):
        cases.from_file(file, "cpu")


def test_one_hopeless_workload_does_not_stop_the_rest(tmp_path, monkeypatch, capsys):
    ask = Measurer._ask

    def fail_on_one(self, job, *args, **kwargs):
        if job.workload.extents[-1] == 77:
            raise Failure("crash", "on purpose")
        return ask(self, job, *args, **kwargs)

    monkeypatch.setattr(Measurer, "_ask", fail_on_one)
    file = tmp_path / "workloads.toml"
    file.write_text('bad = {op = "softmax", inputs = [[9, 77]]}\ngood = {op = "softmax", inputs = [[2, 9]]}')
    options = ["--trials", "12", "--strategy", "random", "--json", "--log", str(tmp_path / "log")]
    assert main(["tune", "--workloads", str(file), *options]) == 1
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert [[entry["label"] for entry in result[key]] for key in ("workloads", "failed")] == [
        ["good"],
        ["bad"],
    ]
    assert "every candidate for bad failed" in err
