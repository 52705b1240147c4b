"""The numerical contract of arithmetic, types, sums and fused expressions, through the public operators."""

import numpy as np
import pytest
from scipy import special

import autotune as at
from tests import contract
from tests.contract import FLOATS, assert_same, assert_within, normal, precise, true_softmax

call = contract.call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edges(dtype):
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        return np.array([info.min, info.min + 1, 0, 1, 2, 7, info.max // 2 + 1, info.max], dtype)
    info = np.finfo(dtype)
    sizes = np.array(
        [0, info.smallest_subnormal, info.tiny, 0.1, 1, 3, 1 + info.eps, info.max, np.inf], dtype
    )
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def arithmetic(a, b):
    return a + b, a - b, a * b, a / b, a * b + a, a / 3, np.sqrt(a * 1.0), np.where(a < b, -a, abs(b))


def comparisons(a, b):
    return a < b, a <= b, a > b, a >= b, a == b, a != b


@pytest.mark.parametrize(
    "dtypes",
    ["float32 float32", "float64 float64", "int8 int8", "uint8 int16", "int64 uint64", "int32 float32"],
)
def test_arithmetic_gives_numpys_values(call, dtypes):
    a, b = map(edges, dtypes.split())
    a = a[:, None]
    for function in (arithmetic, comparisons):
        for actual, expected in zip(call(at.fuse(function), a, b), function(a, b), strict=True):
            assert_same(actual, expected)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_each_binary_operator(call, name):
    a, b = edges("float32")[:, None], edges("float32")
    actual, expected = call(getattr(at, name), a, b), getattr(np, name)(a, b)
    if name in ("maximum", "minimum"):  # the sign of a zero is open
        actual, expected = actual + 0, expected + 0
    assert_same(actual, expected)


def test_no_fma_or_reciprocal_replaces_an_operator(call):
    x, m, s = normal(50, 3), normal(3, seed=1), normal(3, seed=2)
    scaled, shifted = call(at.fuse("(x - m) / s, x * s + m"), x, m, s)
    assert_same(scaled, (x - m) / s)
    assert_same(shifted, x * s + m)


def test_bool_arithmetic(call):
    a, b = np.array([[False], [True]]), np.array([False, True])

    def logic(a, b):
        return a + b, a * b, np.maximum(a, b), np.minimum(a, b), a < b, a**b, a / b, ~a & b, np.where(a, b, 2)

    for actual, expected in zip(call(at.fuse(logic), a, b), logic(a, b), strict=True):
        assert_same(actual, expected)


def test_python_numbers_take_the_arrays_type(call):
    small = np.array([100, -100], "int8")
    assert_same(call(at.add, small, 100), small + 100)
    assert_same(call(at.multiply, 0.1, normal(4)), 0.1 * normal(4))
    assert_same(call(at.multiply, normal(4), np.float64(0.1)), normal(4) * np.float64(0.1))
    assert_same(call(at.add, edges("uint64"), 2**64 - 1), edges("uint64") + (2**64 - 1))
    assert_same(call(at.where, small, 1.5, small), np.where(small, 1.5, small))


def test_numpys_errors(call):
    small = np.array([1, -2], "int8")
    with pytest.raises(OverflowError, match="300"):
        call(at.add, small, 300)
    with pytest.raises(TypeError, match="boolean subtract"):
        call(at.subtract, small > 0, small > 0)
    for exponent in (small, -1):
        with pytest.raises(ValueError, match="negative integer powers"):
            call(at.power, small, exponent)
    with pytest.raises(ValueError, match="broadcast"):
        call(at.add, small, np.ones(3))


def test_powers(call):
    a, b = edges("int32")[:, None], np.array([0, 1, 2, 5, 31, 1000], "int32")
    assert_same(call(at.power, a, b), a**b)
    x, y = edges("float32")[:, None], edges("float32")
    assert_within(call(at.power, x, y), precise((x.astype(float) ** y).astype("float32")), 4)
    x = normal(40)
    for actual, expected in zip(
        call(at.fuse("x ** 2, x ** 3, x ** 4"), x), (x * x, x * x * x, (x * x) * (x * x)), strict=True
    ):
        assert_same(actual, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_expressions_are_rounded_once(call, dtype):
    x, b = normal(9, 33, dtype=dtype, scale=300), normal(33, dtype=dtype, seed=1)
    wide = x.astype("float32")
    assert_same(
        call(at.fuse("(x * x + b) / 70001.3"), x, b), ((wide * wide + b.astype("f")) / 70001.3).astype(dtype)
    )


def test_every_function_at_its_edges(call):
    x = np.concatenate([edges("float32"), normal(200)])
    true = {name: getattr(np, name) for name in ("exp", "exp2", "log", "log1p", "tanh")}
    true |= {"erf": special.erf, "sigmoid": special.expit, "rsqrt": lambda x: 1 / np.sqrt(x)}
    results = call(at.fuse(", ".join(f"{name}(x)" for name in true)), x)
    for actual, function in zip(results, true.values(), strict=True):
        assert_within(actual, precise(function(x.astype(float)).astype("float32")), 4)


def test_activations(call):
    x = np.concatenate([normal(300), np.array([0, 50, -50, 1e30, -1e30], "float32")])
    v = x.astype(float)
    gates = special.expit(v), special.ndtr(v), (1 + np.tanh(np.sqrt(2 / np.pi) * (v + 0.044715 * v**3))) / 2
    results = call(at.fuse("silu(x), gelu(x), gelu(x, approximate='tanh')"), x)
    for actual, gate in zip(results, gates, strict=True):
        assert_within(actual, precise(v * gate), 8, abs(np.maximum(v, -8)))


def test_functions_and_sums_of_integers_widen(call):
    x = np.full((3, 200), 127, "int8")
    assert_same(call(at.sqrt, x), np.sqrt(x.astype(float)))
    assert_same(call(at.sum_to, x, (3, 1)), x.sum(1, keepdims=True))
    assert_same(call(at.sum_to, x.astype("uint8"), 200), x.astype("uint8").sum(0))
    assert_same(call(at.sum, x > 0), np.int64(600))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *[((7, 1), dtype) for dtype in FLOATS],
        *[(shape, "float32") for shape in [(), (33,), (6, 1, 33), (5, 6, 7, 33)]],
    ],
)
def test_sum_to(call, shape, dtype):
    dy = normal(5, 6, 7, 33, dtype=dtype)
    axes = tuple(axis for axis, n in enumerate((1,) * (4 - len(shape)) + shape) if n == 1)
    true, scale = (terms.sum(axes).reshape(shape) for terms in (precise(dy), abs(precise(dy))))
    total = call(at.sum_to, dy, shape)
    assert total.dtype == dtype
    assert_within(total, true, 32, scale)


def test_sum_to_accumulates(call):
    out = np.ones((3, 1), "float32")
    assert_same(call(at.sum_to, np.ones((2, 3, 4), "float32"), (3, 1), accumulate=True, out=out), out * 0 + 9)
    assert_same(call(at.sum_to, np.ones((0, 3, 4), "float32"), (3, 1), accumulate=True, out=out), out * 0 + 9)


def test_float16_sums_do_not_stick(call):
    assert_same(call(at.sum_to, np.ones((4096, 2), "float16"), (2,)), np.full(2, 4096, "float16"))


def test_float32_sums_do_not_stick(call):
    assert_same(call(at.sum_to, np.ones((20_000_000, 2), "float32"), (2,)), np.full(2, 2e7, "float32"))
    tenths = np.full(5_000_000, 0.1, "float32")
    assert_within(call(at.sum, tenths), precise(tenths[0]) * tenths.size, 32)


def test_empty_arrays(call):
    assert_same(call(at.add, normal(0, 5), normal(5)), normal(0, 5))
    assert_same(call(at.add, normal(5, 0), normal(5, 1)), normal(5, 0))
    assert_same(call(at.sum_to, normal(0, 5), (5,)), np.zeros(5, "float32"))


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_propagate_nan(call, axis):
    x = normal(35, 35)
    x[3, 4], x[34, 0], x[7], x[:, 9] = np.nan, np.nan, -np.inf, -np.inf
    high, low = call(at.fuse("max(x, k), min(x, k)"), x, axis)
    assert_same(high, x.max(axis))
    assert_same(low, x.min(axis))


@at.fuse
def layer_norm(x, w, b, eps=1e-5):
    centred = x - np.mean(x, axis=-1, keepdims=True)
    return centred * at.rsqrt(at.mean(centred**2, axis=-1, keepdims=True) + eps) * w + b


def test_layer_norm_and_its_gradient(call):
    x, w, b, dy = normal(6, 5, 40), normal(40, seed=1), normal(40, seed=2), normal(6, 5, 40, seed=3)
    deviation = np.sqrt(x.astype(float).var(-1, keepdims=True) + 0.5)
    unit, g = (x - x.astype(float).mean(-1, keepdims=True)) / deviation, dy.astype(float) * w
    dx = (g - g.mean(-1, keepdims=True) - unit * (g * unit).mean(-1, keepdims=True)) / deviation
    actual = call(layer_norm, x, w, b, 0.5), *call(layer_norm.backward, dy, x, w, b, eps=0.5)
    for got, true in zip(actual, (unit * w + b, dx, (dy * unit).sum((0, 1)), dy.sum((0, 1))), strict=True):
        np.testing.assert_allclose(got, true, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("components", [8, 40_000])
def test_a_mixtures_e_step(call, components):
    x, log_weights = normal(6, components), normal(components, seed=1)
    x[0, :2] = 50 - log_weights[:2]
    step = at.fuse("softmax(x + w), logsumexp(x + w, -1)")
    shares, evidence = call(step, x, log_weights)
    assert_within(shares, *true_softmax(x + log_weights))
    assert_within(evidence, precise(special.logsumexp((x + log_weights).astype(float), -1)), 16)


def test_gradients_of_bool_and_integer_arrays_are_none(call):
    x, n = normal(2, 3), np.array([1, 2, 3], "int8")
    none, dx, also_none = call(at.fuse("where(m, x * n, 0)").backward, np.ones_like(x), x > 0, x, n)
    assert none is also_none is None
    assert_same(dx, ((x > 0) * n).astype("float32"))
