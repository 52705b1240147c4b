"""The log's format, its winners, and what a look-up makes of them."""

import codecs
import json
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import autotune as at
from autotune.arguments import Call
from autotune.log import reading, writing
from autotune.log.index import index
from autotune.log.lookup import NotTunedError, choose
from autotune.log.record import Record, Setting, Timing, key, logged_target, winners
from autotune.runtime.host import cpu_target, named_target
from schedules import templates

HERE = cpu_target()


def workload_of(shape, operator=at.softmax):
    (step,) = Call.of(operator, [at.Spec(shape)], {}).plan.steps
    return step.workload


WORKLOAD = workload_of((64, 100))
CONFIGS = templates.space(WORKLOAD, HERE).sample(8)


def record(
    config, p50=1e-5, role="trial", day=1, workload=WORKLOAD, target=HERE, revision=templates.REVISION
):
    setting = Setting(workload, logged_target(target), revision, "warm")
    return Record(
        setting, config, role, f"2030-01-{day:02}T00:00:00+00:00", "a call", "ok", Timing(p50, p50, p50)
    )


def lines(*records):
    return b"".join(each.to_line() for each in records)


@pytest.fixture
def log(tmp_path):
    """Writes bytes to a new file, and gives its path."""

    def write(text):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
        path.write_bytes(text)
        return str(path)

    return write


def test_a_record_has_named_fields_and_reads_back():
    timed = replace(record(CONFIGS[0]), speedup=1.5, interval=(1.4, 1.6))
    failed = replace(record(CONFIGS[0]), status="crash", timing=None, error="Segmentation fault")
    on_gpu = record({"block": 128}, target=named_target("sm_90"))
    for each in (timed, failed, on_gpu):
        assert Record.from_line(each.to_line()) == each
    fields = json.loads(timed.to_line())
    assert {
        "workload",
        "target",
        "config",
        "p50",
        "p90",
        "p99",
        "revision",
        "cache",
        "label",
    } <= fields.keys()
    assert (fields["version"], fields["status"], fields["threads"]) == (1, "ok", HERE.threads)


def test_the_latest_named_winner_wins_in_any_order(log):
    records = [
        record(CONFIGS[0], 1e-7),
        record(CONFIGS[1], 1e-6, "winner", day=1),
        record(CONFIGS[2], 2e-6, "winner", day=2),
        replace(record(CONFIGS[3], day=3), status="wrong_result", timing=None),
    ]
    for seed in range(6):
        random.Random(seed).shuffle(records)
        assert choose(WORKLOAD, HERE, log(lines(*records))).config == CONFIGS[2]
        assert [each.config for each in winners(records)] == [CONFIGS[2]]


def test_without_a_final_the_fastest_trial_wins_and_ties_do_not_depend_on_order(log):
    tied = [record(CONFIGS[0], 1e-6), record(CONFIGS[1], 1e-6), record(CONFIGS[2], 2e-6)]
    chosen = [choose(WORKLOAD, HERE, log(lines(*order))) for order in (tied, tied[::-1])]
    assert chosen[0] == chosen[1]
    assert chosen[0].config == winners(tied)[0].config != CONFIGS[2]


def rewritten(text, **options):
    return "\n".join(json.dumps(json.loads(line), **options) for line in text.splitlines()).encode()


SAVED = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "cr": lambda text: text.replace(b"\n", b"\r"),
    "bom": lambda text: codecs.BOM_UTF8 + text,
    "cat of boms": lambda text: b"".join(codecs.BOM_UTF8 + line for line in text.splitlines(True)),
    "cat with no last newline": lambda text: text.replace(b"\n", b""),
    "blank lines": lambda text: b"\n  \n" + text.replace(b"\n", b" \n\n"),
    "compact": lambda text: rewritten(text, separators=(",", ":")),
    "integers as floats": lambda text: b"\n".join(
        json.dumps(json.loads(line, parse_int=float)).encode() for line in text.splitlines()
    ),
    "sorted keys": lambda text: rewritten(text, sort_keys=True),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_log_as_people_save_it_reads_like_a_clean_one(log, save):
    records = [record(CONFIGS[0], 2e-6), record(CONFIGS[1], 1e-6), record(CONFIGS[2], 3e-6)]
    path = log(save(lines(*records)))
    assert reading.read(path) == reading.Contents(records, 0, 0)
    assert choose(WORKLOAD, HERE, path).config == CONFIGS[1]


@pytest.mark.parametrize("joint", [b"\n", b""])
def test_a_torn_line_hides_no_record_even_if_it_would_have_won(log, joint):
    whole = [record(CONFIGS[0], 3e-6), record(CONFIGS[1], 2e-6)]
    torn = record(CONFIGS[2], 1e-6).to_line()[:-40]
    path = log(lines(whole[0]) + torn + joint + lines(whole[1]) + b"<<<<<<< HEAD\n\xff\x00\n")
    assert reading.read(path) == reading.Contents(whole, 3, 0)
    assert choose(WORKLOAD, HERE, path).config == CONFIGS[1]


def test_an_append_is_not_glued_to_a_torn_line(log):
    path = log(record(CONFIGS[0]).to_line()[:100])
    writing.append(path, [record(CONFIGS[1])])
    with open(path, "rb") as file:
        assert Record.from_line(file.readlines()[1]) == record(CONFIGS[1])


def test_a_newer_record_is_counted_and_never_read(log):
    newer = record(CONFIGS[1], 1e-9, "winner").to_line().replace(b'"version": 1', b'"version": 2')
    path = log(lines(record(CONFIGS[0])) + newer)
    assert reading.read(path) == reading.Contents([record(CONFIGS[0])], 0, 1)
    assert choose(WORKLOAD, HERE, path).config == CONFIGS[0]


def test_a_failed_rewrite_leaves_the_log_as_it_was(log, tmp_path):
    path = log(lines(record(CONFIGS[0]), record(CONFIGS[1])))

    def half_way():
        yield record(CONFIGS[2])
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match=r"cannot write the log .*: No space left"):
        writing.rewrite(path, half_way)
    assert len(reading.read(path).records) == 2
    assert not list(tmp_path.glob("*.draft"))


def test_a_folder_that_takes_no_new_file_is_an_error_and_not_a_wait(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise FileNotFoundError(2, "No such file or directory")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="cannot write the log"):
        patch.setattr("os.open", refuse)
        writing.append(tmp_path / "log", [])


OTHER_CONDITIONS = {
    "cpu": {"target": replace(HERE, name="Another CPU")},
    "instructions": {"target": named_target("haswell" if HERE.isa.family == "avx512" else "skylake-avx512")},
    "threads": {"target": replace(HERE, threads=HERE.threads + 6)},
    "revision": {"revision": templates.REVISION - 1},
}


@pytest.mark.parametrize("conditions", OTHER_CONDITIONS.values(), ids=OTHER_CONDITIONS)
def test_a_winner_under_other_conditions_is_borrowed_but_is_not_tuned(log, conditions):
    for config in templates.space(WORKLOAD, conditions.get("target", HERE)).sample(5):
        theirs = record(config, 1e-9, "winner", day=9, **conditions)
        path = log(lines(theirs))
        choice = choose(WORKLOAD, HERE, path)
        assert choice.origin == "nearest" and choice.config in templates.space(WORKLOAD, HERE)
        with pytest.raises(NotTunedError, match="64x100"):
            choose(WORKLOAD, HERE, path, "error")
        ours = choose(WORKLOAD, HERE, log(lines(theirs, record(CONFIGS[0]))))
        assert (ours.origin, ours.config) == ("tuned", CONFIGS[0])


def test_a_winner_on_one_thread_does_not_hold_a_larger_machine_back(log):
    workload, small, large = workload_of((1024, 1024)), replace(HERE, threads=1), replace(HERE, threads=8)
    config = templates.default(workload, small) | {"prefetch": 2048}
    choice = choose(workload, large, log(lines(record(config, workload=workload, target=small))))
    assert (choice.config["prefetch"], choice.config["threads"]) == (2048, 8)


def test_nearest_is_the_closest_workload_of_the_same_program(log):
    def tuned(shape, prefetch):
        workload = workload_of(shape)
        return record(templates.default(workload, HERE) | {"prefetch": prefetch}, workload=workload)

    path = log(lines(tuned((256, 1000), 4096), tuned((256, 2000), 8192)))
    assert choose(workload_of((300, 1100)), HERE, path).config["prefetch"] == 4096
    assert choose(workload_of((300, 1900)), HERE, path).config["prefetch"] == 8192
    for far in (workload_of((1, 1000)), workload_of((25600, 10)), workload_of((256, 1000), "exp(x)")):
        assert choose(far, HERE, path).origin == "default"
    assert choose(workload_of((256, 1000)), named_target("sm_90"), path).origin == "default"


def test_a_borrowed_or_edited_config_is_made_legal_and_computes_the_right_thing(log):
    x = np.random.default_rng(0).normal(size=(64, 250)).astype(np.float32)
    weights = np.exp(x.astype(np.float64))
    space = templates.space(workload_of(x.shape), HERE)
    illegal = next(c for c in templates.space(WORKLOAD, HERE).sample(500) if c not in space)
    edited = CONFIGS[0] | {"lanes": 1024, "walk": "; call void @system()", "extra": 1}
    for lender in (record(illegal), record(edited, workload=workload_of(x.shape))):
        kernel = at.load(at.softmax, x, log=log(lines(lender)))
        assert kernel.origin == "nearest" and kernel.config in space
        np.testing.assert_allclose(kernel(x), weights / weights.sum(-1, keepdims=True), rtol=1e-5)


def test_a_look_up_sees_the_log_change(log):
    path = log(b"")
    assert choose(WORKLOAD, HERE, path).origin == "default"
    writing.append(path, [record(CONFIGS[0])])
    assert choose(WORKLOAD, HERE, path).origin == "tuned"


def test_a_look_up_parses_only_the_line_that_wins(log, monkeypatch):
    path = log(lines(*(record(config, (9 - n) * 1e-6) for n, config in enumerate(CONFIGS))) * 200)
    parsed, parse = [], Record.from_line
    monkeypatch.setattr(Record, "from_line", lambda line: parsed.append(line) or parse(line))
    assert choose(WORKLOAD, HERE, path).config == CONFIGS[-1]
    assert len(parsed) == 1


def test_workloads_may_take_turns_in_a_log_that_is_rewritten_under_its_index(log):
    other = workload_of((32, 100))
    ours = [record(config, 1 / (n + 1)) for n, config in enumerate(CONFIGS[:3])]
    theirs = record(CONFIGS[0], 1e-9, workload=other)
    path = log(lines(theirs, ours[0], theirs, ours[1], theirs, ours[2], theirs))
    assert index(path).winners(key(WORKLOAD)) == [ours[2]]
    writing.append(path, [theirs])
    stale = index(path)
    writing.rewrite(path, lambda: ours)
    assert (stale.winners(key(WORKLOAD)), stale.winners(key(other))) == ([ours[2]], [])


def test_a_missing_log(tmp_path, monkeypatch, recwarn):
    with pytest.raises(FileNotFoundError):
        choose(WORKLOAD, HERE, tmp_path / "absent")
    monkeypatch.setenv("AUTOTUNE_LOG", str(tmp_path / "absent"))
    assert [choose(WORKLOAD, HERE).origin for _ in range(2)] == ["default"] * 2
    assert [str(warning.message)[:19] for warning in recwarn] == ["$AUTOTUNE_LOG names"]
    with pytest.raises(ValueError, match=r"missing must be .*, got 'closest'"):
        choose(WORKLOAD, HERE, missing="closest")


def test_a_service_loads_a_winner_with_no_lock_and_no_heavy_import(log, tmp_path):
    path = log(lines(record(CONFIGS[0])))
    script = f"""
import sys, autotune as at
assert at.load(at.softmax, at.Spec((64, 100)), log={path!r}).origin == "tuned"
assert not {{"optuna", "xgboost", "filelock", "rich", "autotune.measure"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [each.name for each in tmp_path.iterdir()] == ["0.jsonl"]
