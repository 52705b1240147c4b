"""The kernel cache."""

import dataclasses
import os
import stat

import numpy as np
import pytest
from processes import run_python

import autotune as at
from autotune.arguments import Call
from autotune.runtime import cache, host
from schedules import templates

COUNT = """
    from autotune.runtime.cache import compiles
    assert at.softmax(np.ones((2, 4), "f4")).tolist() == [[0.25] * 4] * 2
    print(compiles.total())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_second_process_compiles_nothing_and_the_files_are_private(folder):
    assert [run_python(COUNT), run_python(COUNT)] == ["2", "0"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [
        0o700,
        0o600,
        0o600,
    ]


def test_calls_work_where_nothing_can_be_written(folder):
    folder.write_text("a file in the folder's place")
    assert run_python(COUNT) == "2"


def test_without_a_home_directory_nothing_lands_in_the_current_one(tmp_path, monkeypatch):
    for name in ("AUTOTUNE_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert cache.cached("kernel", "key", lambda: b"code") == b"code"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        lambda path, _: path.write_bytes(b""),
        lambda path, _: path.write_bytes(path.read_bytes()[:-1]),
        lambda path, _: path.write_bytes(path.read_bytes().replace(b"first", b"worst")),
        lambda path, other: path.write_bytes(other.read_bytes()),
        lambda path, _: path.chmod(0o666),
    ],
    ids=["empty", "torn", "altered", "swapped", "writable by others"],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.cached("kernel", 1, lambda: b"first")
    (path,) = folder.iterdir()
    cache.cached("kernel", 2, lambda: b"other")
    (other,) = set(folder.iterdir()) - {path}
    damage(path, other)
    assert cache.cached("kernel", 1, lambda: b"again") == b"again"
    assert cache.cached("kernel", 1, pytest.fail) == b"again"


def test_the_size_is_bounded_and_other_files_are_spared(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 64_000)
    folder.mkdir()
    others = [folder / f"{digit:x}{'0' * 63}.txt" for digit in range(16)]
    for path in others:
        path.write_bytes(bytes(10_000))
        os.utime(path, (0, 0))
    for key in range(300):
        cache.cached("kernel", key, lambda: bytes(1000))
    assert 32_000 < sum(path.stat().st_size for path in folder.glob("*.kernel")) <= 64_000
    assert all(path.exists() for path in others)


def test_the_key_covers_whatever_shapes_the_code(folder, monkeypatch):
    def schedule(text="x + y", dtype="f4", cpu="haswell", specialised=False):
        (step,) = Call.of(text, [at.Spec((8, 100), dtype), at.Spec(100, dtype)], {}).plan.steps
        target = host.named_target(cpu)
        config = templates.default(step.workload, target)
        return templates.schedule(step.workload, target, config, specialised=specialised)

    changes = [
        {},
        {"text": "x - y"},
        {"dtype": "i4"},
        {"cpu": "znver3"},
        {"specialised": True},
        {"cpu": "sm_90"},
    ]
    codes = [cache.compiled(schedule(**change)) for change in changes]
    assert len(list(folder.iterdir())) == len(changes)
    assert cache.compiled(dataclasses.replace(schedule(), emitter=pytest.fail)) == codes[0]

    monkeypatch.setattr(cache, "fingerprint", lambda _: "another release")
    cache.compiled(schedule())
    assert len(list(folder.iterdir())) == len(changes) + 1


def test_a_growing_sequence_compiles_few_kernels(folder):
    program = """
        from autotune.runtime.cache import compiles
        for length in range(1, 1001):
            assert np.allclose(at.softmax(np.ones((4, length), "f4")), 1 / length)
        print(compiles["kernel"])
    """
    assert int(run_python(program)) <= 20


def test_new_scalars_compile_nothing():
    x = np.ones((4, 50), np.float32)

    def calls(number):
        at.softmax(x, temperature=number + 0.5)
        assert at.add(x, number)[0, 0] == 1 + number

    calls(5)
    before = cache.compiles["kernel"]
    for number in range(6, 12):
        calls(number)
    assert cache.compiles["kernel"] == before
