"""Gradients agree with finite differences, and behave at ties, masks and extremes."""

import numpy as np
import pytest

from schedules.expr import COMPARISONS, ELEMENTWISE
from schedules.graph import functions as f
from schedules.graph.gradient import RULES, backward
from schedules.graph.parse import parse
from tests.interpreter import plan_of, run

MASK = np.array([[True, False, True, True], [False] * 4, [True] * 4])
RMS_NORM = "x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-6) * w"

SIGNED = ["exp", "exp2", "tanh", "erf", "sigmoid", "silu", "gelu", "abs", "relu", "softmin", "logsumexp"]
CASES = [
    *[(f"{name}(x)", [(3, 4)]) for name in SIGNED],
    *[(f"{name}(x * x + 0.5)", [(3, 4)]) for name in ("sqrt", "rsqrt", "log", "log1p")],
    *[(f"{name}(a, b)", [(3, 1), (4,)]) for name in ("add", "subtract", "divide", "maximum", "minimum")],
    *[
        (f"{name}(x, (0, 2))", [(2, 3, 2)])
        for name in ("sum", "mean", "max", "min", "softmax", "log_softmax")
    ],
    *[(f"{name}_backward(a, y, 0)", [(3, 4), (3, 4)]) for name in ("softmax", "log_softmax", "softmin")],
    ("gelu(x + b, approximate='tanh')", [(3, 4), (4,)]),
    ("abs(a) ** b - a ** 3 + a ** 5 + 2 ** b + abs(b) ** 0.5", [(3, 4), (3, 1)]),
    ("where(a > b, a * b, -b) + clip(a, b, 1)", [(3, 4), ()]),
    ("softmax(x, temperature=t * t + 1) + log_softmax(x, 0, temperature=exp(t))", [(3, 4), ()]),
    ("sum_to(x, (3, 1)) * b[None]", [(2, 3, 4), (5,)]),
    (RMS_NORM, [(2, 3, 4), (4,)]),
    ("softmax(x + b), logsumexp(x + b, -1), x > b, x", [(3, 4), (4,)]),
    (lambda x: f.softmax(x, mask=MASK, temperature=0.7), [(3, 4)]),
    (lambda x: f.exp(f.log_softmax(x, length=[2, 4, 0])), [(3, 4)]),
    (lambda dy, y: f.softmax_backward(dy, y, mask=MASK), [(3, 4), (3, 4)]),
    (lambda x, unused: f.mean(x, 0, where=MASK), [(3, 4), (2,)]),
]


@pytest.mark.parametrize(("source", "shapes"), CASES)
def test_against_finite_differences(source, shapes):
    function, random = parse(source) if isinstance(source, str) else source, np.random.default_rng(1)
    args = [random.normal(size=shape) for shape in shapes]

    def results(values):
        returned = run(function, *map(np.asarray, values))
        return returned if isinstance(returned, tuple) else (returned,)

    dy = tuple(random.normal(size=y.shape) for y in results(args))
    gradients = run(backward(function), dy if len(dy) > 1 else dy[0], *args)
    assert [dx.shape for dx in gradients] == shapes
    for position, dx in enumerate(gradients):
        for _ in range(2):
            step = 1e-5 * random.normal(size=dx.shape)
            losses = []
            for sign in (1, -1):
                moved = [x + sign * step if i == position else x for i, x in enumerate(args)]
                losses.append(sum(np.sum(d * y) for d, y in zip(dy, results(moved), strict=True)))
            assert np.sum(dx * step) == pytest.approx((losses[0] - losses[1]) / 2, rel=1e-5, abs=1e-12)


def test_every_operation_that_a_user_can_reach_has_a_rule():
    assert set(ELEMENTWISE) - set(RULES) == {*COMPARISONS, "logical_not", "fma"}


def gradients(text, *args):
    function, args = parse(text), [np.array(arg, float) for arg in args]
    return [dx.tolist() for dx in run(backward(function), np.ones_like(run(function, *args)), *args)]


def test_ties_share_and_kinks_give_zero():
    assert gradients("max(x)", [1, 3, 3, 3, 3]) == [[0, 0.25, 0.25, 0.25, 0.25]]
    assert gradients("minimum(a, b)", [1, 2, 3], [2, 2, 2]) == [[1, 0.5, 0], [0, 0.5, 1]]
    assert gradients("relu(x)", [-1, 0, 1]) == [[0, 0, 1]]
    assert gradients("abs(x)", [-1, 0, 1]) == [[-1, 0, 1]]
    np.testing.assert_allclose(gradients("a ** b", [0, 0], [0, 2]), np.zeros((2, 2)), atol=1e-300)


@pytest.mark.parametrize("text", ["silu(x)", "gelu(x)", "gelu(x, 'tanh')"])
def test_activations_saturate(text):
    np.testing.assert_allclose(gradients(text, [-np.inf, -1e300, -900]), [[0, 0, 0]], atol=1e-9)
    np.testing.assert_allclose(gradients(text, [np.inf, 1e300, 900]), [[1, 1, 1]], atol=1e-4)


def test_small_slopes_keep_their_digits():
    np.testing.assert_allclose(gradients("sigmoid(x)", [50, -50]), [[np.exp(-50)] * 2], rtol=1e-12)
    np.testing.assert_allclose(gradients("tanh(x)", [30]), [[4 * np.exp(-60)]], rtol=1e-12)


@pytest.mark.parametrize("operator", [f.softmax, f.log_softmax, f.softmin])
def test_dropped_places_have_no_gradient_whatever_they_hold(operator):
    x = dy = np.where(MASK, np.arange(4.0), np.nan)
    (dx,) = run(backward(operator), dy, x, mask=MASK)
    assert np.isfinite(dx).all()
    assert not dx[~MASK].any()


def test_each_float_array_gets_a_gradient_of_its_own_type():
    arrays = np.ones((2, 3), "float16"), np.ones(3, "int8"), 2.0, np.ones((2, 1), "float64")
    dx, dw = run(backward(parse("x * n * s * w")), np.ones((2, 3)), *arrays)
    assert (dx.dtype, dx.tolist()) == ("float16", [[2] * 3] * 2)
    assert (dw.dtype, dw.tolist()) == ("float64", [[6]] * 2)


def test_an_empty_batch_gives_a_bias_no_gradient():
    dx, db = run(backward(f.add), np.ones((0, 3)), np.ones((0, 3)), np.ones(3))
    assert (dx.shape, db.tolist()) == ((0, 3), [0, 0, 0])


def test_dy_must_match_the_results():
    both, x = backward(parse("x * 2, x * 3")), np.ones(2)
    assert run(both, (None, x), x)[0].tolist() == [3, 3]
    with pytest.raises(ValueError, match="each of the 2 results"):
        run(both, x, x)
    with pytest.raises(ValueError, match=r"dy\[1\] must have its result's shape \(2,\)"):
        run(both, (x, np.ones(3)), x)


@pytest.mark.parametrize(
    ("text", "expected"), [("gelu(x + b)", ["columns"]), (RMS_NORM, ["rows", "columns"])]
)
def test_gradients_share_kernels(text, expected):
    x = np.ones((2, 3, 4))
    steps = plan_of(backward(parse(text)), x, x, np.ones(4)).steps
    assert [step.workload.program.kind for step in steps] == expected
