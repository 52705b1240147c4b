"""The reference accepts whatever the contract allows, and little else."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from schedules import intervals
from schedules.graph.parse import parse
from schedules.intervals import Interval
from schedules.reference import _ON_FLOATS, _ON_INTEGERS, bounds
from tests.interpreter import plan_of

EPS = np.finfo("float32").eps
EDGES = [
    0.0,
    -0.0,
    1,
    -1,
    2,
    -3,
    0.5,
    1e-45,
    -1e-40,
    1e-20,
    88,
    -104,
    1e20,
    3e38,
    -3e38,
    np.inf,
    -np.inf,
    np.nan,
]
HOSTILE = np.array(EDGES, "float32")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def allowed(text, *arrays):
    """The bounds of an expression that is one kernel, on arrays of one shape."""
    (step,) = plan_of(parse(text), *arrays).steps
    names = list(parse(text).__signature__.parameters)
    inputs = [arrays[names.index(b.key)].reshape(step.workload.extents) for b in step.buffers[:-1]]
    return bounds(step.workload.program, inputs, step.scalars)[0]


def accepts(limits, values):
    return not limits.wrong(np.asarray(values).astype(limits.low.dtype).reshape(limits.low.shape)).any()


def test_arithmetic_is_exact():
    a, b, c = (each.ravel() for each in np.meshgrid(HOSTILE, HOSTILE, HOSTILE))
    limits = allowed("where(a < b, sqrt(a * b + c), maximum(a / c, -b))", a, b, c)
    expected = np.where(a < b, np.sqrt(a * b + c), np.maximum(a / c, -b))[None]
    np.testing.assert_array_equal(limits.low, expected)
    np.testing.assert_array_equal(limits.high, expected)
    np.testing.assert_array_equal(limits.nan_allowed, np.isnan(expected))
    np.testing.assert_array_equal(limits.nan_required, np.isnan(expected))
    np.testing.assert_array_equal(limits.wrong(np.zeros_like(expected)), expected != 0)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log1p", "tanh")},
    **{"erf": special.erf, "sigmoid": special.expit, "rsqrt": lambda x: 1 / np.sqrt(x)},
}
ACTIVATIONS = {
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_get_four_ulp(name):
    x = np.linspace(0.1, 5, 200, dtype="float32")
    limits, true = allowed(f"{name}(x)", x), FUNCTIONS[name](x.astype(float))
    ulp = np.abs(np.spacing(true.astype("float32")))
    assert accepts(limits, true + 3.5 * ulp)
    assert accepts(limits, true - 3.5 * ulp)
    assert limits.wrong((true + 10 * ulp).astype("float32")).all()
    assert accepts(allowed(f"{name}(x)", HOSTILE), FUNCTIONS[name](HOSTILE.astype(float)))


def _ranges(random, pool, count=4000):
    """Random intervals, and a value from each."""
    low, value, high = np.sort(random.choice(pool[pool == pool], (3, count)), axis=0)
    point = random.random(count) < 0.3
    low, high = np.where(point, value, low), np.where(point, value, high)
    nan = (random.random(count) < 0.1) & (pool.dtype.kind == "f")
    if nan.any():
        value = np.where(nan & (random.random(count) < 0.5), np.nan, value)
        low, high = (np.where(point & (value != value), np.nan, end) for end in (low, high))
    return Interval(low, high, nan), value


def _in_float64(function):
    return lambda *args: function(*(x.astype(float) for x in args)).astype("float32")


PLAIN = ["add", "subtract", "multiply", "maximum", "minimum", "less", "less_equal", "equal", "not_equal"]
RULES = [
    *[(_ON_FLOATS[op], getattr(np, op), 2, HOSTILE) for op in (*PLAIN, "divide")],
    *[(_ON_FLOATS[op], getattr(np, op), 1, HOSTILE) for op in ("negative", "abs", "sqrt")],
    *[(_ON_FLOATS[op], _in_float64(true), 1, HOSTILE) for op, true in (FUNCTIONS | ACTIVATIONS).items()],
    (_ON_FLOATS["power"], _in_float64(np.power), 2, HOSTILE),
    (_ON_FLOATS["fma"], _in_float64(lambda a, b, c: a * b + c), 3, HOSTILE),
    (_ON_FLOATS["fma"], lambda a, b, c: a * b + c, 3, HOSTILE),
    *[(_ON_INTEGERS[op], getattr(np, op), 2, np.arange(-128, 128, 5, "int8")) for op in PLAIN],
    *[(_ON_INTEGERS[op], getattr(np, op), 1, np.arange(-128, 128, 5, "int8")) for op in ("negative", "abs")],
    (
        lambda a, b, c: intervals.where(_ON_FLOATS["less"](a, b), b, c),
        lambda a, b, c: np.where(a < b, b, c),
        3,
        HOSTILE,
    ),
]


@pytest.mark.parametrize(("rule", "true", "arity", "pool"), RULES)
def test_every_rule_holds_for_any_value_in_its_operands_range(rule, true, arity, pool):
    random = np.random.default_rng(0)
    operands, values = zip(*(_ranges(random, pool) for _ in range(arity)), strict=True)
    result, actual = rule(*operands), true(*values)
    inside = (result.low <= actual) & (actual <= result.high) | (actual != actual) & result.nan
    assert inside.all(), [[part[~inside][0] for part in operand] for operand in operands]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_gets_about_the_contracts_bound(dtype):
    x = np.random.default_rng(0).normal(0, 5, (20, 300)).astype(dtype)
    z = x.astype(np.longdouble) - x.max(-1, keepdims=True)
    true = np.exp(z) / np.exp(z).sum(-1, keepdims=True)
    limits, bound = allowed("softmax(x)", x), (64 + 2 * abs(z)) * np.finfo(dtype).eps
    for sign in (1, -1):
        assert accepts(limits, true * (1 + sign * 0.7 * bound))
        assert limits.wrong((true * (1 + sign * 1.5 * bound)).astype(dtype)).all()


def test_log_softmax_is_held_to_its_digits_at_the_maximum():
    limits = allowed("log_softmax(x)", np.array([0, -20], "float32"))
    assert accepts(limits, [-np.log1p(np.exp(-20)), -20])
    assert not accepts(limits, [-2.062e-9, -20])


@pytest.mark.parametrize("text", ["softmax(x)", "log_softmax(x)"])
def test_non_finite_rows_must_be_nan(text):
    x = np.array([[-np.inf, -np.inf], [1, np.inf], [np.nan, 1], [-np.inf, 1]], "float32")
    limits = allowed(text, x)
    assert limits.nan_required.tolist() == [[True] * 2] * 3 + [[False] * 2]
    assert limits.low[3, 0] == limits.high[3, 0] == (0 if text == "softmax(x)" else -np.inf)


@pytest.mark.parametrize(
    ("terms", "right", "wrong"),
    [
        ([1e8, 0.5, -1e8], [0, 0.5, 700], [900, np.nan]),
        ([1, 2, 4], [7], [7 + 4 * EPS]),
        ([3e38, 3e38, -3e38, -3e38], [0, np.inf, -np.inf, np.nan], []),
        ([3e38, 3e38, -3e38], [3e38, np.inf], [0, np.nan]),
        ([np.inf, 1], [np.inf], [3e38, np.nan]),
        ([np.inf, -np.inf], [np.nan], [0, np.inf]),
        ([1e-40, 1e-40], [0, 2e-40], [1e-30]),
    ],
)
def test_sums_may_come_in_any_order(terms, right, wrong):
    limits = allowed("sum(x)", np.array(terms, "float32"))
    assert [accepts(limits, value) for value in right + wrong] == [True] * len(right) + [False] * len(wrong)


def test_a_close_comparison_may_go_either_way():
    x = np.array([1, 1, 1], "float32")
    limits = allowed("where(exp(x) < t, 1, 2)", x, np.array([2.7, np.e, 2.8], "float32"))
    assert (limits.low.tolist(), limits.high.tolist()) == ([[2, 1, 1]], [[2, 2, 1]])


def test_an_inexact_score_does_not_loosen_its_softmax_much():
    limits = allowed(
        "log_softmax(tanh(x) * 3)", np.random.default_rng(0).normal(size=(9, 50)).astype("float32")
    )
    assert (limits.high - limits.low < 300 * EPS * abs(limits.low)).all()


def test_scores_too_large_to_tell_apart_may_tie_or_not():
    limits = allowed("softmax(gelu(x))", np.array([1e20, 1e20, 0], "float32"))
    assert accepts(limits, [0.5, 0.5, 0])
    assert accepts(limits, [1, 0, 0])


def test_a_count_of_close_comparisons_has_a_range():
    limits = allowed("sum(exp(x) < t)", np.ones(3, "float32"), np.array([2.7, np.e, 2.8], "float32"))
    assert (limits.low.item(), limits.high.item()) == (1, 2)


def test_a_run_time_exponent_of_one_half_is_pow_and_not_sqrt():
    assert accepts(allowed("x ** y", np.array([-np.inf]), np.array([0.5])), np.inf)


def test_float64_goes_to_bfloat16_in_one_rounding():
    x = np.array([1 + 2**-8 + 2**-40, 1 + 2**-8, -1 - 3 * 2**-8 + 2**-40, 1e300, np.nan])
    low = allowed("sum(x, (), dtype=bfloat16)", x).low
    assert low.dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(low[0].astype(float), [1 + 2**-7, 1, -1 - 2**-7, np.inf, np.nan])
