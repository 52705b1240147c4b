"""Temporaries between kernels do not grow with the input, and working in slabs changes no answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autotune as at
from autotune.arguments import Call
from autotune.cli import cases
from autotune.work import Work
from schedules.graph.gradient import backward
from tests.allocation import peak_bytes
from tests.cases import expected_deviation, layer_norm, rescale
from tests.interpreter import plan_of, run, scrambled

RMS_NORM = at.fuse("x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-6) * w")


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("function", [layer_norm, rescale, expected_deviation])
def test_gradients_are_the_same_in_slabs(function):
    random, cut = np.random.default_rng(0), 0
    for _ in range(25):
        shape = tuple(random.integers(2, 8, random.integers(2, 5)))
        narrow = [n if random.random() < 0.5 else 1 for n in shape]
        axis = tuple(int(a) for a in random.choice(len(shape), random.integers(1, 3), replace=False))
        arrays = [random.normal(size=each) for each in (shape, shape, narrow)]
        arrays = [scrambled(array, random) if random.random() < 0.3 else array for array in arrays]
        call, room_bytes = (backward(function), *arrays, axis), int(random.choice([8, 32, 100]))
        cut += len(plan_of(*call, room_bytes=room_bytes).loops) > 1
        for got, wanted in zip(run(*call, room_bytes=room_bytes), run(*call), strict=True):
            assert_allclose(got, wanted, rtol=1e-9, atol=1e-9)
    assert cut > 10


@pytest.mark.parametrize(
    ("operator", "shapes", "options"),
    [
        (RMS_NORM.backward, [("n", 24), ("n", 24), (24,)], {}),
        (RMS_NORM.backward, [(2, "n", 24), (2, "n", 24), (24,)], {}),
        (at.fuse("softmax(x + b)").backward, [("n", 9), ("n", 9), (9,)], {}),
        ("mean(logsumexp(x, -1) - y)", [("n", 10), ("n",)], {}),
        ("mean(logsumexp(x + b, -1))", [(3, "n", 10), ("n", 1)], {}),
        ("max(softmax(x), 0)", [("n", 10)], {}),
        ("x / sum(x, 1, keepdims=True) / sum(x, 0)", [("n", 10)], {}),
        ("x / sum(x, 0) / sum(x, 1, keepdims=True)", [("n", 10)], {}),
        (at.sum_to, [("n", 8, "n")], {"shape": (8, 1)}),
        (at.softmax, [(3, "n", 5)], {"axis": (0, 2)}),
        (at.log_softmax, [(5, "n", 3)], {"axis": (0, 2)}),
        (at.logsumexp, [(300, "n", 300)], {"axis": (0, 2)}),
        (at.softmax_backward, [("n", 7, "n")] * 2, {"axis": (0, 2)}),
    ],
)
def test_temporaries_stop_growing(operator, shapes, options):
    def temporaries(n):
        specs = [at.Spec([n if extent == "n" else extent for extent in shape]) for shape in shapes]
        return Call.of(operator, specs, options).plan.temporaries

    assert temporaries(1_000_000) == temporaries(10_000_019)
    assert max(temporaries(1_000_000), default=0) <= 256 * 1024


@pytest.mark.usefixtures("fresh_arenas")
def test_a_norms_gradient_is_right_and_allocates_no_more_for_more_rows():
    peaks, w = [], normal(12)
    for rows in (140_001, 500_001):
        dy, x = normal(rows, 12) + 1, normal(rows, 12)
        out = np.empty_like(x), np.empty_like(w)
        peaks.append(peak_bytes(lambda dy=dy, x=x, out=out: RMS_NORM.backward(dy, x, w, out=out)))
        dy, x = dy.astype("float64"), x.astype("float64")
        scale = (np.mean(x * x, -1, keepdims=True) + 1e-6) ** -0.5
        dx = scale * (dy * w - x * scale**2 * np.mean(dy * w * x, -1, keepdims=True))
        assert_allclose(out[0], dx, atol=1e-5)
        assert_allclose(out[1], (dy * x * scale).sum(0), rtol=1e-5)
    assert peaks[1] <= peaks[0] < 400_000


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sum_over_many_slabs_keeps_its_bound(dtype):
    eps = np.finfo(dtype).eps
    x = np.zeros((300, 2), dtype)
    x[0, 0], x[1:, 0] = 1, eps / 3  # each would be rounded away
    total = run(lambda x: np.sum(np.max(x, -1)), x, room_bytes=1)
    assert abs(total - (1 + 299 * eps / 3)) <= 2 * eps


@pytest.mark.parametrize("special_value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("reduce", [np.sum, np.max, np.min])
def test_infinities_and_nan_carry_through(reduce, special_value):
    x = np.ones((200_000, 3), "float32")
    x[5, 1] = special_value
    assert_array_equal(at.fuse(lambda x: reduce(x.sum(-1)))(x), reduce(x.sum(-1)))


def test_accumulating_adds_once_and_integers_are_exact():
    x = np.random.default_rng(0).integers(-(2**62), 2**62, (7, 15_000, 8))
    out = np.ones((15_000, 1), "int64")
    assert_array_equal(at.sum_to(x, out.shape, out=out, accumulate=True), 1 + x.sum((0, 2))[:, None])


@pytest.mark.usefixtures("fresh_arenas")
def test_a_softmax_over_alternating_axes_works_in_place_with_no_copy():
    x = normal(3, 200_000, 5)
    expected = special.softmax(x.astype("float64"), (0, 2))
    assert_allclose(at.softmax(x, (0, 2), out=x), expected, rtol=1e-5)
    assert peak_bytes(lambda: at.softmax(x, (0, 2), out=x)) < x.nbytes / 10


def test_tuning_counts_every_slab_and_its_winners_load(tmp_path):
    call = "sum(max(x, -1))", at.Spec((3 * 65536, 4))
    result = at.tune(*call, trials=1, strategy="random", log=tmp_path / "log")
    seconds = [record.timing.p50 for record in result.winners]  # start, rows, carry, finish
    assert result.seconds == pytest.approx(np.dot(seconds, [1, 3, 2, 1]))
    kernel = at.load(*call, log=tmp_path / "log", missing="error")
    for rows in (3 * 65536, 300_000, 10):
        x = normal(rows, 4)
        assert_allclose(kernel(x), x.max(-1).sum(dtype="float64"), rtol=1e-5)


def test_a_workloads_file_holds_the_slabs():
    work = Work.of(Call.of("sum(max(x, -1))", [at.Spec((200_000, 4))], {}))
    kernels = [piece.to_json() for piece in work.pieces]
    assert cases.from_entry({"kernels": kernels}, "cpu").work == work
    with pytest.raises(ValueError, match="slabs must be a whole number, 1 or more, got 0"):
        cases.from_entry({"kernels": [kernels[0] | {"slabs": 0}]}, "cpu")
