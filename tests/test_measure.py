"""The measuring child: what it rejects, what it survives, and how it times."""

import itertools
from contextlib import closing

import faults
import numpy as np
import pytest

import autotune as at
from autotune.arguments import Call
from autotune.measure import layout, patterns, timing
from autotune.measure.child import Station
from autotune.measure.measurer import Measurer, TuningError
from autotune.measure.protocol import Effort, Failure, Job
from autotune.runtime.host import cpu_target
from schedules import templates

QUICK = Effort(least_rounds=1, most_rounds=1, seconds=0)


def jobs_of(operator, *args, cache="warm", **kwargs):
    call = Call.of(operator, args, kwargs)
    return [Job(step.workload, call.scalars(step), "cpu", None, cache) for step in call.plan.steps]


def configs_of(job, count):
    return templates.space(job.workload, cpu_target()).sample(count)


def test_each_fault_is_named_and_the_next_candidate_is_measured(monkeypatch):
    expected = {
        "segfault": ("crash", "Segmentation fault"),
        "llvm_fatal_error": ("compile_error", "LLVM ERROR"),
        "refuse": ("compile_error", "no such instruction"),
        "do_nothing": ("wrong_result", "expected"),
        "hang": ("timeout", "no answer"),
    }
    (job,) = jobs_of(at.softmax, at.Spec((8, 50)))
    *spoilt, sound = configs_of(job, len(expected) + 1)
    faults.inject(monkeypatch, *zip(spoilt, expected, strict=True), (sound, "chatter"))
    with closing(Measurer()) as measurer:
        for config, (kind, cause) in zip(spoilt, expected.values(), strict=True):
            with monkeypatch.context() as patch, pytest.raises(Failure, match=cause) as caught:
                if kind == "timeout":
                    patch.setattr("autotune.measure.measurer.LIMIT_SECONDS", 0.5)
                measurer.race(job, [config], QUICK)
            assert caught.value.kind == kind
        ((samples,),) = measurer.race(job, [sound], QUICK)
    assert min(samples) > 0


def test_a_child_that_cannot_start_is_an_error_of_its_own(monkeypatch):
    monkeypatch.setattr("autotune.measure.process.COMMAND", ["sh", "-c", "echo no module >&2; exit 3"])
    (job,) = jobs_of(at.softmax, at.Spec((8, 50)))
    with closing(Measurer()) as measurer, pytest.raises(TuningError, match="exit status 3: no module"):
        measurer.race(job, configs_of(job, 1), QUICK)


def admit_with(fault, job, monkeypatch):
    """Check the default kernel, spoilt by a fault, in this process."""
    from autotune.runtime import cpu

    bind = cpu.bind

    def faulty_bind(schedule, arrays, scalars):
        run = bind(schedule, arrays, scalars)
        return lambda: fault(run, arrays)

    with monkeypatch.context() as patch:
        patch.setattr(cpu, "bind", faulty_bind)
        Station(job).admit(templates.default(job.workload, cpu_target()))


@pytest.mark.parametrize("shape", [(1, 50), (3000, 100)])
def test_the_check_rejects_subtly_wrong_softmaxes(shape, monkeypatch):
    (job,) = jobs_of(at.softmax, at.Spec(shape))
    admit_with(faults.honest_softmax, job, monkeypatch)
    wrong = [
        faults.skip_tail,
        faults.overrun,
        faults.no_peak,
        faults.first_as_peak_if_infinite,
        faults.swallow_nan,
    ]
    for fault in wrong + [faults.misplace_rows] * (shape[0] > 64):
        with pytest.raises(Failure, match="wrong_result"):
            admit_with(fault, job, monkeypatch)


@pytest.mark.parametrize(("text", "dtype"), [("x > 1", "float32"), ("x * x", "int8"), ("exp(x)", "bfloat16")])
def test_an_unwritten_element_is_found_in_any_type(text, dtype, monkeypatch):
    (job,) = jobs_of(at.fuse(text), at.Spec((500, 1001), dtype))
    with pytest.raises(Failure, match="wrong_result"):
        admit_with(faults.skip_tail, job, monkeypatch)


def test_a_sum_that_misses_part_of_a_long_axis_is_rejected(monkeypatch):
    def miss_the_end(run, arrays):
        arrays[0][..., -1000:] = 0
        run()

    (job,) = jobs_of(at.sum, at.Spec((1_000_000,)))
    assert patterns.periods(job.workload)[-1] < 1_000_000
    with pytest.raises(Failure, match="wrong_result"):
        admit_with(miss_the_end, job, monkeypatch)


X = np.zeros((40, 70), np.float32)
CALLS = {
    "masked": (
        at.softmax,
        [at.Spec((4, 3, 9, 33))],
        {"mask": at.Spec((4, 1, 1, 33), "bool"), "temperature": 8.0},
    ),
    "length": (at.log_softmax, [at.Spec((9, 33), "float16")], {"length": np.arange(9)}),
    "columns": (at.softmax, [at.Spec((7, 21, 3000), "bfloat16")], {"axis": 1}),
    "backward": (at.log_softmax_backward, [at.Spec((20, 50), "float64")] * 2, {}),
    "reversed": (at.softmax, [X[::-2, ::-3]], {}),
    "windows": (at.softmax, [np.lib.stride_tricks.sliding_window_view(X[0], 8)], {}),
    "strided out": (at.add, [X[:, :35], 2.5], {"out": X.copy()[:, ::2]}),
    "outer": (at.power, [at.Spec((300, 1), "int32"), at.Spec((1, 400), "int32")], {}),
    "alternating": (at.sum_to, [at.Spec((6, 5, 40))], {"shape": (5, 1)}),
    "long row": (at.log_softmax, [at.Spec((300_007,))], {}),
    "long column": (at.logsumexp, [at.Spec((200_000, 2))], {"axis": 0}),
    "long norm": (at.fuse("x * rsqrt(mean(x * x, axis=-1, keepdims=True))"), [at.Spec((1, 300_007))], {}),
}


@pytest.mark.parametrize(("operator", "args", "kwargs"), CALLS.values(), ids=CALLS)
def test_sound_candidates_pass_in_any_layout(operator, args, kwargs):
    for job in jobs_of(operator, *args, **kwargs):
        samples = Station(job).race(configs_of(job, 2), QUICK)
        assert np.min(samples[0]) > 0 and np.min(samples[1]) > 0


def test_the_reference_stays_small_for_huge_workloads():
    for shape, axis in [((1 << 20, 4096), -1), ((1 << 32,), -1), ((64, 21, 1 << 22), 1)]:
        (job,) = jobs_of(at.softmax, at.Spec(shape), axis=axis)
        assert np.prod(patterns.periods(job.workload)) < 200_000


def test_a_workload_past_the_memory_limit_is_refused():
    (job,) = jobs_of(at.softmax, at.Spec((1 << 24, 1 << 20)))
    with pytest.raises(ValueError, match=r"logits needs 140,737\.5 GB .* limit .* half"):
        layout.check_memory(job.workload, "logits", "cpu")


class FakeClock:
    """A kernel returns its own time, and the machine grows slower by `drift` at each reading."""

    def __init__(self, drift=1.0):
        self.slowness, self.drift, self.events = 1.0, drift, []

    def seconds(self, kernel, calls):
        self.slowness *= self.drift
        self.events.append(calls)
        return kernel() * calls * self.slowness

    def flush(self):
        self.events.append("flush")


def test_taking_turns_cancels_drift():
    ours, reference = timing.race(
        FakeClock(1.01), [lambda: 1e-5, lambda: 2e-5], Effort(20, 20, 0), cold=False
    )
    assert ours[-1][0] > 3 * ours[0][0]
    assert np.median(timing.speedups(ours, reference)) == pytest.approx(2, rel=0.01)


def test_only_a_hopeless_candidate_is_dropped_early():
    effort = Effort(9, 9, 0, hopeless_speedup=0.9)
    for seconds, rounds in [(3e-5, 2), (2e-5, 9)]:
        ours, _ = timing.race(FakeClock(), [lambda s=seconds: s, lambda: 2e-5], effort, cold=False)
        assert len(ours) == rounds


def test_every_cold_call_follows_a_flush():
    clock = FakeClock()
    timing.race(clock, [lambda: 1e-6, lambda: 1e-6], Effort(3, 3, 0), cold=True)
    assert clock.events == ["flush", 1] * 6


def test_the_interval_holds_the_median_nineteen_times_in_twenty():
    random = np.random.default_rng(0)
    for count in (6, 11, 41):
        intervals = [
            timing.median_interval(random.lognormal(size=count)) for _ in itertools.repeat(None, 1000)
        ]
        assert 0.94 < np.mean([low <= 1 <= high for low, high in intervals]) < 0.995
