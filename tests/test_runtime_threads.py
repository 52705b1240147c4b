"""The pool, and calls from many threads, after a fork and at exit."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import run_python

import autotune as at
from autotune.operators import forget_plans
from autotune.runtime import cpu, host
from autotune.runtime.native.function import Atomic, Function
from schedules.lowering.code import new_module
from schedules.schedule import CpuLaunch, Schedule, Variant

needs_two_cores = pytest.mark.skipif(host.cpu_target().threads < 2, reason="needs two cores")


def emit_tally(variant):
    """Each task takes 1 from its own counter, and notes its worker."""
    module = new_module(variant.isa)
    code = Function(module, variant.isa, "tally", 4)
    arguments, begin, end, worker = code.parameters
    counters, workers = code.words(arguments)[0], code.words(arguments)[1]
    for task in code.range(begin, end):
        Atomic(code, counters + 8 * task).subtract(code.index(1))
        code.words(workers)[task] = worker
    code.leave()
    return module


def tally(tasks, grain, threads, calls):
    counters, workers = np.full(tasks + 1, calls), np.zeros(tasks, np.int64)
    launch = CpuLaunch("tally", tasks, grain, threads)
    run = cpu.bind(
        Schedule(Variant(None, host.host_isa(), None, ()), emit_tally, (), (launch,), 0),
        [counters, workers],
        [],
    )
    for remaining in reversed(range(calls)):
        run()
        assert counters[:-1].min() == remaining == counters[:-1].max()
        assert workers.max() < threads
    assert counters[-1] == calls


SHAPES = [(1, 1, 4), (2, 1, 2), (7, 3, 8), (1000, 1, 3), (5000, 7, 2), (20000, 100, 8), (300, 1000, 2)]


def test_every_task_runs_once_before_the_call_returns():
    for shape in SHAPES:
        tally(*shape, calls=1000)


def test_launches_from_several_threads_share_the_pool():
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda shape: tally(*shape, calls=500), SHAPES))


def test_eight_threads_making_mixed_calls_get_the_right_bits():
    random = np.random.default_rng(0)
    shapes = [(rows, 64) for rows in range(2, 14)] + [(400, 64)]
    cases = [(op, random.standard_normal(s, np.float32)) for op in (at.softmax, at.exp) for s in shapes]
    expected = [operator(x).tobytes() for operator, x in cases]

    def work(seed):
        wrong = 0
        for count, pick in enumerate(np.random.default_rng(seed).integers(len(cases), size=12_500)):
            operator, x = cases[pick]
            wrong += operator(x).tobytes() != expected[pick]
            if count % 5000 == 0:
                forget_plans()  # under the feet of calls that are running
        return wrong

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [0] * 8


def test_calls_at_once_never_share_scratch_space():
    random = np.random.default_rng(0)
    arrays = [random.standard_normal((2, columns), np.float32) for columns in (9000, 20_000, 30_000, 60_000)]

    def wrong(x):
        expected = at.softmax(x).tobytes()
        return sum(at.softmax(x).tobytes() != expected for _ in range(500))

    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(wrong, arrays))


@needs_two_cores
def test_workers_start_late_do_work_and_then_sleep():
    run_python("""
        at.softmax(np.ones((2, 8), "f4"))
        assert threading.active_count() == 1
        x = np.ones((2000, 2000), "f4")
        at.softmax(x, out=x)
        clock = time.pthread_getcpuclockid(threading.enumerate()[1].ident)
        while time.clock_gettime(clock) < 0.01:
            at.softmax(x, out=x)
        time.sleep(0.2)
        used = time.clock_gettime(clock)
        time.sleep(0.1)
        assert time.clock_gettime(clock) - used < 0.001
    """)


@needs_two_cores
def test_the_phases_of_one_short_call_wake_no_worker():
    run_python("""
        from autotune.arguments import Call
        from autotune.runtime import cpu, host
        from schedules import templates
        x, target = np.ones((1, 8192), "f4"), host.cpu_target()
        (step,) = Call.of("softmax(x)", [x], {}).plan.steps
        config = templates.space(step.workload, target).closest({"lanes": 8, "threads": 2, "parts": 2})
        schedule = templates.schedule(step.workload, target, config, specialised=False)
        assert [launch.threads for launch in schedule.launches] == [2, 2, 2]
        run = cpu.bind(schedule, [x, x], [])
        clock, readings = time.pthread_getcpuclockid(threading.enumerate()[1].ident), set()
        for _ in range(60):
            run()
            time.sleep(0.002)
            readings.add(time.clock_gettime(clock))
        assert len(readings) < 30
    """)


@needs_two_cores
def test_a_child_forked_among_running_and_compiling_threads_has_a_pool_of_its_own():
    run_python("""
        import itertools
        x = np.random.default_rng(0).standard_normal((500, 500), "f4")
        expected = at.softmax(x)
        def run():
            while True:
                at.softmax(x)
        def compile():
            for terms in itertools.count(2):
                at.fuse("+".join("x" * terms))(x)
        for target in run, compile:
            threading.Thread(target=target, daemon=True).start()
        for _ in range(5):
            if not (child := os.fork()):
                right = (at.softmax(x) == expected).all() and threading.active_count() > 1
                os._exit(0 if right and (at.subtract(x, x) == 0).all() else 1)
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_calls_work_at_exit_and_may_be_cut_short_by_it():
    output = run_python("""
        import atexit
        x = np.ones((500, 500), "f4")
        atexit.register(lambda: print(at.sum(at.add(x, x))))
        class Late:
            def __del__(self, softmax=at.softmax, x=x, write=os.write):
                write(1, b"%d" % softmax(x).sum().round())
        late = Late()
        at.softmax(x)
        def run():
            while True:
                at.softmax(x)
        threading.Thread(target=run, daemon=True).start()
    """)
    assert "500000.0" in output


def test_the_thread_count_follows_the_environment_and_never_changes_the_answer(monkeypatch):
    x = np.random.default_rng(0).standard_normal((500, 500), np.float32)
    assert host.cpu_target(1).threads == 1
    assert host.cpu_target(10_000).threads <= os.cpu_count()
    monkeypatch.setenv("AUTOTUNE_THREADS", " 1 ")
    assert host.cpu_target(2).threads == 1
    assert_array_equal(at.load(at.add, x, x)(x, x), x + x)
    for setting in ("0", "many"):
        monkeypatch.setenv("AUTOTUNE_THREADS", setting)
        with pytest.raises(ValueError, match=f"AUTOTUNE_THREADS.*{setting}"):
            host.cpu_target()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_process_held_to_one_core_starts_no_worker():
    run_python("""
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        at.softmax(np.ones((500, 500), "f4"))
        assert threading.active_count() == 1
    """)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "2:memory:/\n1:cpu,cpuacct:/gone",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, host.MAX_THREADS),
    ],
)
def test_a_container_quota_limits_the_threads(tmp_path, groups, files, cores):
    assert host.quota_cores(container(tmp_path, groups, files)) == cores


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "1000000", "memory.max": "3000000"}),
        ("2:memory:/gone\n1:cpu:/", {"memory/memory.limit_in_bytes": "1000000"}),
    ],
)
def test_a_container_limits_the_memory(tmp_path, groups, files):
    assert host.memory_bytes(tmp_path) > 1000000
    assert host.memory_bytes(container(tmp_path, groups, files)) == 1000000


def container(root, groups, files):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root
