"""The numerical contract of the softmax family, through the public operators."""

import numpy as np
import pytest
from scipy import special

import autotune as at
from autotune.runtime import cache
from tests import contract
from tests.contract import (
    FLOATS,
    assert_log_softmax,
    assert_same,
    assert_softmax,
    assert_within,
    normal,
    precise,
    true_softmax,
)

call = contract.call

INF, NAN = np.inf, np.nan
BOTH = [(at.softmax, assert_softmax), (at.log_softmax, assert_log_softmax)]
each_form = pytest.mark.parametrize(("operator", "check"), BOTH, ids=["softmax", "log_softmax"])


def f32(*rows):
    return np.array(rows, "float32")


@each_form
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_float_type(call, operator, check, dtype):
    x = normal(5, 67, dtype=dtype, scale=8)
    y = call(operator, x)
    assert y.dtype == dtype
    check(y, x)


@each_form
@pytest.mark.parametrize("axis", [1, (0, 2), None])
def test_other_axes(call, operator, check, axis):
    x = normal(3, 21, 19)
    check(call(operator, x, axis), x, axis)


@each_form
def test_long_rows(call, operator, check):
    n = 250_000
    for row in (normal(n), np.linspace(0, 20, n, dtype="float32"), np.zeros(n, "float32")):
        check(call(operator, row), row)


def test_70000_float16_zeros(call):
    assert_same(call(at.softmax, np.zeros(70_000, "float16")), np.full(70_000, 1 / 70_000, "float16"))


def test_softmin_is_softmax_of_the_negative(call):
    x = normal(5, 67)
    assert_softmax(call(at.softmin, x, temperature=0.3), -x, temperature=0.3)
    counts = np.array([0, 1, 200], "uint8")
    y = call(at.softmin, counts)
    assert y.dtype == "float64"
    assert_softmax(y, -counts.astype(float))


def test_log_softmax_keeps_its_digits_at_the_maximum(call):
    np.testing.assert_allclose(call(at.log_softmax, f32(0, -20)), [-2.0611536e-9, -20], rtol=1e-5)
    x = f32([0, -80, -70], [5, 5, -30], [1e30, 0, -1e30])
    assert_log_softmax(call(at.log_softmax, x), x)


@each_form
@pytest.mark.parametrize(("n", "axis"), [(3, -1), (66, -1), (66, 0), (40_000, -1)])
def test_non_finite_rows(call, operator, check, n, axis):
    x = normal(7, n)
    x[0, :-2], x[0, -2:] = -INF, [1, 2]
    x[1, 1], x[2, -1], x[3], x[4, 0], x[5, 1:] = NAN, INF, -INF, NAN, -INF
    y = call(operator, x) if axis else call(operator, np.ascontiguousarray(x.T), 0).T
    assert np.isnan(y[1:5]).all()
    check(y[[0, 5, 6]], x[[0, 5, 6]])
    assert (y[0, :-2] == (0 if operator is at.softmax else -INF)).all()


@pytest.mark.parametrize("n", [3, 40_000])
def test_logsumexp_gives_scipys_values(call, n):
    x = normal(7, n)
    x[0], x[1, 1], x[2, 0], x[3, [0, -1]], x[4, :2], x[5, :-1] = -INF, INF, NAN, INF, [INF, NAN], -INF
    assert_within(call(at.logsumexp, x, -1), precise(special.logsumexp(x.astype(float), -1)), 8)


def test_logsumexp_takes_numpys_axes(call):
    x = normal(3, 21, 19) + 1000
    for options in ({}, {"axis": 1, "keepdims": True}, {"axis": (0, 2)}):
        assert_within(
            call(at.logsumexp, x, **options), precise(special.logsumexp(x.astype(float), **options)), 4
        )


@each_form
def test_dropped_places(call, operator, check):
    x, mask, length = normal(4, 37), normal(37, seed=1) > -2, np.array([37, 0, 20, 9])
    keep, dropped = mask & (np.arange(37) < length[:, None]), 0 if operator is at.softmax else -INF
    x = np.where(keep, x, np.resize(f32(NAN, INF, 3e38), x.shape))
    x[3, np.argmax(keep[3])] = NAN
    y = call(operator, x, mask=mask, length=length)
    assert (y[~keep] == dropped).all()
    assert np.isnan(y[3, keep[3]]).all()
    check(y[[0, 2]], np.where(keep, x, -INF)[[0, 2]])


def test_length_along_another_axis_and_as_a_number(call):
    x, length = normal(2, 5, 3), np.array([1, 5, 3], "uint8")
    keep = np.arange(5)[:, None] < length
    assert_softmax(call(at.softmax, x, 1, length=length), np.where(keep, x, -INF), 1)
    assert_softmax(call(at.softmax, x, length=2), np.where([True, True, False], x, -INF))


@each_form
def test_temperatures_are_run_time_values(call, operator, check):
    x = np.concatenate(
        [normal(2, 3), normal(1, 3, scale=1e-30), normal(1, 3, scale=1e30), normal(1, 3) + 1e4]
    )
    call(operator, x)
    before = cache.compiles["kernel"]
    for temperature in (0.01, 0.7, 8, 1e30):
        check(call(operator, x, temperature=temperature), x, temperature=temperature)
    check(call(operator, x[:3], temperature=1e-30), x[:3], temperature=1e-30)
    assert cache.compiles["kernel"] == before
    far = f32(3e38, -3e38)
    check(call(operator, far, temperature=1e30), far, temperature=1e30)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        *[({"temperature": bad}, ValueError) for bad in (0.0, 0, -1.0, 1e-31, 1e31, INF, NAN)],
        ({"temperature": "hot"}, TypeError),
        ({"mask": np.ones(3)}, TypeError),
        ({"mask": np.ones(2, bool)}, ValueError),
        ({"length": np.array([1, 4])}, ValueError),
        ({"length": np.array([-1, 3])}, ValueError),
        ({"length": np.array([2**32 + 1, 3])}, ValueError),
        ({"length": 4}, ValueError),
        ({"length": np.ones(3, int)}, ValueError),
        ({"length": np.ones(2)}, TypeError),
        ({"dtype": "int32"}, TypeError),
        ({"axis": 2}, ValueError),
    ],
)
def test_bad_options_are_named(call, options, error):
    with pytest.raises(error, match=next(iter(options))):
        call(at.softmax, normal(2, 3), **options)


@pytest.mark.parametrize(("source", "result"), [("float64", "float16"), ("float16", "float64")])
def test_dtype_does_not_round_the_input(call, source, result):
    x = (normal(3, 9, dtype="float64") + 1000).astype(source)
    y = call(at.softmax, x, dtype=result)
    assert y.dtype == result
    assert_softmax(y, x)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "softmin"])
@pytest.mark.parametrize("masked", [False, True])
def test_backward(call, name, masked):
    dy, temperature = normal(5, 67, seed=1), 0.5
    keep = normal(5, 67, seed=2) > 0 if masked else np.ones((5, 67), bool)
    y, _ = true_softmax(np.where(keep, normal(5, 67), -INF))
    y = np.log(np.where(keep, y, 1)).astype("float32") if name == "log_softmax" else y.astype("float32")
    d, p = precise(dy) * keep, precise(y) * keep
    if name == "log_softmax":
        true, eps = d - np.exp(p) * d.sum(-1, keepdims=True), 64 + 2 * abs(p)
        scale = abs(d) + np.exp(p) * abs(d).sum(-1, keepdims=True)
    else:
        true, eps = p * (d - (d * p).sum(-1, keepdims=True)) * (-1 if name == "softmin" else 1), 64
        scale = p * (abs(d) + abs(d * p).sum(-1, keepdims=True))
    dy[~keep], y[~keep] = NAN, INF
    options = {"temperature": temperature, "mask": keep if masked else None}
    dx = call(getattr(at, f"{name}_backward"), dy, y, **options)
    assert_within(dx, true * keep / temperature, eps, scale * keep / temperature)


def test_backward_accumulates(call):
    dy, y, start = (
        normal(5, 67, seed=1),
        true_softmax(normal(5, 67))[0].astype("float32"),
        normal(5, 67, seed=2),
    )
    dx = call(at.softmax_backward, dy, y)
    out = call(at.softmax_backward, dy, y, accumulate=True, out=start.copy())
    assert_within(out, precise(start) + dx, 64, abs(y) * (abs(dy) + abs(dy * y).sum(-1, keepdims=True)))
    with pytest.raises(ValueError, match="out"):
        call(at.softmax_backward, dy, y, accumulate=True)


def test_sizes(call):
    for shape in [(0, 5), (5, 0)]:
        assert_same(call(at.softmax, normal(*shape)), normal(*shape))
        assert_same(call(at.log_softmax, normal(*shape), 0), normal(*shape))
    assert_same(call(at.logsumexp, normal(2, 0), -1), f32(-INF, -INF))
    assert_same(call(at.softmax, np.array(7, "float32")), np.float32(1))


def test_a_growing_sequence_is_right_and_seldom_compiles(call):
    before, x = cache.compiles["kernel"], normal(1000)
    for n in range(1, 1001):
        assert_softmax(call(at.softmax, x[None, :n]), x[None, :n])
    assert cache.compiles["kernel"] - before <= 20
