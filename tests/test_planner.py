"""Calls become the right workloads, and as few as can be."""

import itertools
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from schedules.dtypes import DType
from schedules.graph import functions as f
from schedules.graph.parse import parse
from schedules.graph.planner import plan
from schedules.plan import Array
from tests.interpreter import plan_of, run, scrambled

NUMPY_TYPES = [dtype.numpy for dtype in DType if dtype is not DType.BFLOAT16]


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def workloads(function, *args, **kwargs):
    return [step.workload for step in plan_of(function, *args, **kwargs).steps]


def kinds(function, *args, **kwargs):
    return [workload.program.kind for workload in workloads(function, *args, **kwargs)]


def layer_norm(x, w, axis):
    centred = x - np.mean(x, axis=axis, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, axis=axis, keepdims=True) + 1e-3) * w


#: Functions of (x, w, axis), each with its reference if NumPy cannot run it as it stands.
EXPRESSIONS = [
    (lambda x, w, axis: f.softmax(x + w, axis), lambda x, w, axis: special.softmax(x + w, axis)),
    (lambda x, w, axis: f.log_softmax(x, axis) * w, lambda x, w, axis: special.log_softmax(x, axis) * w),
    (lambda x, w, axis: f.softmax(w, None) + x, lambda x, w, axis: special.softmax(w) + x),
    (lambda x, w, axis: f.logsumexp(x * w, axis), lambda x, w, axis: special.logsumexp(x * w, axis)),
    (layer_norm, None),
    (lambda x, w, axis: (x * w, np.sum(x * w, axis), np.max(w), x.min(axis, keepdims=True)), None),
    (lambda x, w, axis: x - x.sum(0, keepdims=True) * np.max(x + w, axis, keepdims=True), None),
    (lambda x, w, axis: np.sum(np.exp(x - x.mean(-1)[..., None]), axis) + np.sum(w), None),
    (lambda x, w, axis: np.sum(x, axis, where=w > 0, initial=2) + x.max(axis, where=w > 0, initial=-9), None),
    (lambda x, w, axis: np.where((x > w) & ~(x > 1), np.clip(x, -0.5, None), -abs(w)), None),
]


@pytest.mark.parametrize("room_bytes", [None, 16])
@pytest.mark.parametrize(("function", "reference"), EXPRESSIONS)
def test_any_shape_axes_and_layout(function, reference, room_bytes):
    random = np.random.default_rng(0)
    for _ in range(60):
        shape = tuple(random.choice([1, 2, 3, 3, 4], random.integers(1, 5)))
        narrow = [n if random.random() < 0.6 else 1 for n in shape[random.integers(len(shape) + 1) :]]
        axis = tuple(int(axis) for axis in np.flatnonzero(random.random(len(shape)) < 0.5))
        x, w = (scrambled(random.normal(size=each), random) for each in (shape, narrow))
        actual = run(function, x, w, axis, room_bytes=room_bytes)
        expected = (reference or function)(x, w, axis)
        for got, wanted in (
            zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
        ):
            np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-11, strict=True)


def test_a_dropped_axis_broadcasts_as_in_numpy_even_when_square():
    x = np.arange(9.0).reshape(3, 3)
    np.testing.assert_array_equal(run(lambda x: x - x.sum(-1), x), x - x.sum(-1))


def test_a_term_that_does_not_move_still_counts_every_place():
    assert run(f.sum, np.broadcast_to(np.float32(2), (3, 5)), -1).tolist() == [10, 10, 10]


def test_equivalent_calls_are_one_workload():
    (expected,) = workloads(f.softmax, zeros(1536, 128))
    assert workloads(f.softmax, zeros(12, 128, 128)) == [expected]
    assert workloads(f.softmax, zeros(12, 1, 128, 128, 1), axis=3) == [expected]
    assert workloads(f.softmax, zeros(1536, 128).T, axis=0) == [expected]
    assert workloads(f.softmax, zeros(1536, 16, 8), axis=(1, 2), out=zeros(1536, 16, 8)) == [expected]
    assert workloads(f.softmax, zeros(1536, 128), temperature=8.0) == [expected]
    assert workloads(f.softmax, zeros(1536, 128), temperature=8) == [expected]


@pytest.mark.parametrize("function", [f.softmax, f.log_softmax, lambda x: f.mean(x, -1), lambda x: x * 2])
def test_sizes_stay_out_of_the_program(function):
    shapes = [(7, 9), (1, 9), (7, 1), (1, 1), (9,), (3, 4, 1000)]
    assert len({workloads(function, zeros(*shape))[0].program for shape in shapes}) == 1


def test_names_and_scalar_values_stay_out_of_the_program():
    x, b = zeros(4, 5), zeros(5)
    expected = workloads(parse("x * s + b"), x, 2.0, b)
    assert workloads(lambda bias, scale, a: a * scale + bias, b, 7, x) == expected
    assert workloads(lambda a, bias, scale=0.5: a * scale + bias, x, b) == expected


@pytest.mark.parametrize(
    ("text", "shapes", "expected"),
    [
        ("softmax(x, axis=1)", [(4, 21, 8, 8)], ["columns"]),
        ("log(sum(exp(x), -1)) + b", [(4, 5), (4,)], ["rows"]),
        ("softmax(x + b), logsumexp(x + b, -1), x + b", [(4, 5), (5,)], ["rows"]),
        ("(x - mean(x, -1)[:, None]) / max(abs(x), -1, keepdims=True)", [(4, 5)], ["rows"]),
        ("x + b, x * b", [(4, 5), (5,)], ["broadcast"]),
        ("sum_to(x, (6, 1, 1))", [(3, 6, 5, 5)], ["rows", "columns"]),
        ("x - mean(x, 0) - mean(x, 1, keepdims=True)", [(4, 5)], ["rows", "columns"]),
        ("softmax(b) * x", [(5,), (4, 5)], ["rows", "broadcast"]),
    ],
)
def test_reductions_that_share_axes_share_a_kernel(text, shapes, expected):
    assert kinds(parse(text), *(zeros(*shape) for shape in shapes)) == expected


def test_odd_strides_need_no_copy_and_results_follow_the_inputs_order():
    x = zeros(6, 8, 10)
    for view in (x.T, x[::-1], x[:, 1:5, ::2], x.transpose(1, 0, 2), np.broadcast_to(x[0, 0], x.shape)):
        planned = plan_of(f.softmax, view)
        assert (len(planned.steps), planned.temporaries) == (1, ())
        assert plan_of(f.exp, view).results[0].strides == np.exp(view).strides


@pytest.mark.parametrize("shape", [(10_000, 8, 49), (6, 8, 3000), (60, 8, 60)])
def test_a_sum_over_alternating_axes_keeps_no_more_than_a_slice(shape):
    planned = plan_of(f.sum_to, zeros(*shape), (8, 1))
    assert planned.temporaries == (zeros(8, min(shape[::2])).nbytes,)


def test_in_place_lists_only_what_is_read_where_it_is_written():
    x = zeros(4, 4)
    assert plan_of(f.add, x, x[0]).in_place == {"a"}
    assert plan_of(f.add, x, x.T, out=x).in_place == {"a"}
    assert plan_of(f.add, x.astype("int32"), x.astype("float64")).in_place == {"b"}
    assert plan_of(f.softmax_backward, x, x).in_place == {"dy", "y"}
    assert plan_of(lambda x, y: x - x.sum(-1) + y, x, x).in_place == {"x", "y"}
    assert plan_of(lambda x, y: x - x.sum(-1) + y, x, x, room_bytes=8).in_place == {"y"}
    assert not plan_of(lambda x: (x + 1, x + 2), x).in_place
    assert not plan_of(f.sum, x, -1).in_place


OPERATIONS = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.less, np.greater_equal]
OPERATIONS += [np.equal, np.not_equal]


def _edges(dtype):
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 3], dtype)
    return np.array([-2.5, np.inf, 0, 1, np.nan]).astype(dtype)


@pytest.mark.parametrize("ufunc", OPERATIONS)
def test_types_values_and_errors_are_numpys(ufunc):
    arrays = [_edges(dtype) for dtype in NUMPY_TYPES]
    huge = 2**63
    numbers = [True, 3, -3, 300, huge, 0.5]
    pairs = [(a[:, None], b) for a, b in itertools.product(arrays, arrays)]
    pairs += [*itertools.product(arrays, numbers), *itertools.product(numbers, arrays)]
    for a, b in pairs:
        try:
            with np.errstate(all="ignore"):
                expected = ufunc(a, b)
        except (TypeError, OverflowError) as error:
            with pytest.raises(type(error)):
                run(lambda a, b: ufunc(a, b), a, b)
            continue
        actual = run(lambda a, b: ufunc(a, b), a, b)
        assert actual.dtype == expected.dtype, (a, b)
        # NumPy would round 2**63 to float16 first, and we keep numbers in float32.
        if not ((a is huge or b is huge) and np.float16 in map(np.result_type, (a, b))):
            np.testing.assert_array_equal(actual, expected, f"{a!r}, {b!r}")


@pytest.mark.parametrize(
    ("other", "expected"),
    [("int8", "bfloat16"), ("int16", "float32"), ("float16", "float32"), ("float64", "float64")],
)
def test_bfloat16_promotes_as_float16_does(other, expected):
    x = zeros(3, dtype=ml_dtypes.bfloat16)
    assert plan_of(f.add, x, zeros(3, dtype=other)).results[0].dtype == expected
    assert plan_of(f.divide, x, 2.0).results[0].dtype == "bfloat16"


def test_python_numbers_keep_to_pythons_rules_until_they_meet_an_array():
    x = np.ones(2, "float32")
    assert run(parse("x / sqrt(2) * (1 - s) * 10**-1"), x, 0.5).dtype == "float32"
    assert run(lambda x: x * np.float64(2), x).dtype == "float64"
    assert run(lambda x, n: x * (n + 1) ** 2, x.astype("int8"), 2).tolist() == [9, 9]
    assert run(lambda x, flag=False: -x if flag else x, x, True).tolist() == [-1, -1]
    assert run(lambda x, dim: x.sum(dim - 1), np.ones((2, 3)), 1).tolist() == [2, 2, 2]
    assert run(lambda x: np.clip(x, -5, 300), np.array([0, 255], "uint8")).tolist() == [0, 255]


def test_closed_over_arrays_are_constants():
    weights = np.arange(6.0)[::2]
    assert len(plan_of(lambda x: x * weights + weights, np.ones((2, 3))).constants) == 1
    assert run(lambda x: weights * x + [1, 1, 1], np.ones(3)).tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ("softmax(x, temperature=t)", 1e-30, 0.0),
        ("softmax(x, temperature=t)", np.array(2.0), np.array(np.nan)),
        ("softmax(x, temperature=sqrt(t))", 1e59, 1e61),
        ("softmax(x, length=t + 1)", np.array([-1, 2]), np.array([0, 3])),
        ("x ** (t - 1)", np.array([1, 2, 3]), np.array([1, 0, 3])),
        ("x ** t", 0, -1),
    ],
)
def test_values_are_guarded(text, good, bad):
    for value, outcome in ((good, nullcontext()), (bad, pytest.raises(ValueError, match=r"got|negative"))):
        with outcome:
            assert run(parse(text), np.ones((2, 3), "int32"), value).shape == (2, 3)


def test_the_default_temperature_costs_no_guard():
    assert not plan_of(f.softmax, zeros(3)).guards


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x + np.ones(3), ValueError, r"x of shape \(3, 4\) with shape \(3,\)"),
        (lambda x: f.softmax(x, 2), np.exceptions.AxisError, "axis 2"),
        (lambda x: f.softmax(x, (1, -1)), ValueError, "each axis once"),
        (lambda x: f.softmax(x, 1.0), TypeError, "axis must be an int"),
        (lambda x: f.softmax(x, dtype="flaot32"), TypeError, "did you mean 'float32'"),
        (lambda x: f.softmax(x, None, length=1), ValueError, "one axis"),
        (lambda x: f.softmax(x, temperature=x.sum()), TypeError, "outside the fused function"),
        (lambda x: f.gelu(x, "fast"), ValueError, "'none' or 'tanh'"),
        (lambda x: f.sum_to(x, (2,)), ValueError, "must broadcast"),
        (lambda x: f.sum_to(x, 4, accumulate=True), ValueError, "needs out="),
        (lambda x: f.max(x[..., None] + np.ones(0)), ValueError, "over nothing"),
        (lambda x: x if x > 0 else -x, TypeError, "use where"),
        (lambda x: np.asarray(x), TypeError, "no value until"),
        (lambda x: np.sin(x), TypeError, "sin cannot be fused"),
        (lambda x: x[0], TypeError, "only None"),
        (lambda x: x + 1j, TypeError, "real number"),
        (lambda x: None, TypeError, "must return"),
        (lambda x, y: x, TypeError, "missing the argument 'y'"),
        (lambda xs=1: xs, TypeError, "did you mean 'xs'"),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        plan(function, {"x": Array(DType.FLOAT32, (3, 4), (16, 4))}, None)


def test_limits_are_named():
    def deep(x):
        for _ in range(10**9):
            x = x + 1

    def broad(x):
        return sum(sum(x * (100 * i + j) for j in range(30)) for i in range(30))

    with pytest.raises(ValueError, match="500 operations in one chain"):
        plan_of(deep, zeros(3))
    with pytest.raises(ValueError, match="2,000 operations in one kernel"):
        plan_of(broad, zeros(3))
    with pytest.raises(ValueError, match="64 arrays"):
        plan_of(lambda *xs: sum(xs), *[zeros(3)] * 65)
    assert run(lambda *xs: sum(xs), *[np.ones(1)] * 64) == 64
    assert run(parse("x" + "+x" * 490), np.ones(1)) == 491
