"""The emulator catches each kind of fault, planted in a kernel that is otherwise right."""

import re
from dataclasses import replace

import numpy as np
import pytest

from autotune.runtime.host import named_target
from schedules import templates
from schedules.cuda import thread
from schedules.dtypes import DType
from schedules.graph import functions as f
from tests.cases import placed
from tests.gpu import emulator
from tests.gpu.machine import Fault, KernelError
from tests.gpu.workloads import workloads

TARGET = named_target("sm_80")
STAGED = {"block": 64, "width": 4, "unroll": 1, "team": 64, "keep": "shared"}
STAGED |= {"online": False, "cluster": 1, "parts": 1}
X = np.linspace(-3, 3, 1024, dtype=np.float32).reshape(2, 512)


def schedule_of(config=STAGED):
    (workload,) = workloads(f.softmax, "float32", x=list(X.shape))
    return templates.schedule(workload, TARGET, config, specialised=False)


def softmax(schedule, edit=lambda text: text, offset_bytes=0):
    x, y = placed(X, X.strides, offset_bytes), placed(np.zeros_like(X), X.strides)
    scalars = [1.0] * schedule.variant.program.scalar_count
    emulator.run(schedule, [x, y], scalars, emulator.Kernels(edit(str(schedule.emit()))))
    return y


def fault_of(*arguments, **options):
    with pytest.raises(KernelError) as caught:
        softmax(*arguments, **options)
    return caught.value.fault


def only_below(limit, operation):
    """The operation, skipped by the threads from `limit` on."""

    def skipping(first, *rest):
        code = getattr(first, "code", first)
        with code.when(thread.thread_index(code) < limit):
            operation(first, *rest)
        return first

    return skipping


def test_the_unharmed_kernel_is_right():
    np.testing.assert_allclose(softmax(schedule_of()), np.exp(X) / np.exp(X).sum(1, keepdims=True), 1e-5)


@pytest.mark.parametrize("keep", ["shared", "registers"])
def test_a_block_too_many_is_out_of_bounds(keep):
    schedule = schedule_of(STAGED | {"keep": keep})
    launches = tuple(launch._replace(blocks=launch.blocks + 1) for launch in schedule.launches)
    assert fault_of(replace(schedule, launches=launches)) is Fault.OUT_OF_BOUNDS


def test_shared_memory_one_byte_short_is_out_of_bounds():
    schedule = schedule_of()
    launches = tuple(launch._replace(shared_bytes=launch.shared_bytes - 1) for launch in schedule.launches)
    assert fault_of(replace(schedule, launches=launches)) is Fault.OUT_OF_BOUNDS


def test_too_little_scratch_is_out_of_bounds():
    schedule = schedule_of(STAGED | {"keep": "none", "parts": 2})
    assert fault_of(replace(schedule, scratch_bytes=schedule.scratch_bytes // 2)) is Fault.OUT_OF_BOUNDS


@pytest.mark.parametrize("keep", ["shared", "registers"])
def test_a_broken_promise_of_alignment(keep):
    assert fault_of(schedule_of(STAGED | {"keep": keep}), offset_bytes=8) is Fault.MISALIGNED


def test_a_missing_barrier(monkeypatch):
    monkeypatch.setattr(thread, "barrier", lambda code: None)
    assert fault_of(schedule_of()) is Fault.UNWRITTEN_SHARED_MEMORY


def test_two_threads_that_write_one_cell_race():
    assert fault_of(schedule_of(), lambda text: re.sub(r"(udiv i32 \S+), 32", r"\1, 64", text)) is Fault.RACE


def test_a_copy_that_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(thread, "finish_copies", lambda code: None)
    assert fault_of(schedule_of()) is Fault.UNWRITTEN_SHARED_MEMORY


def test_a_warp_that_skips_a_barrier(monkeypatch):
    monkeypatch.setattr(thread, "finish_copies", only_below(32, thread.barrier))
    monkeypatch.setattr(thread, "start_copy", lambda cell, source: cell.store(source.load(DType.FLOAT32, 4)))
    assert fault_of(schedule_of()) is Fault.DEADLOCK


def test_a_thread_that_skips_a_shuffle(monkeypatch):
    monkeypatch.setattr(thread, "exchange", only_below(31, thread.exchange))
    assert fault_of(schedule_of()) is Fault.DIVERGENT_WARP


def test_scratch_starts_poisoned():
    schedule = schedule_of(STAGED | {"keep": "none", "parts": 2})
    assert np.isfinite(softmax(schedule)).all()
    assert np.isnan(softmax(replace(schedule, launches=schedule.launches[-1:]))).all()
