"""Text becomes a function without being evaluated, and bad text gets a clear error."""

import inspect

import numpy as np
import pytest

from schedules.graph.parse import parse
from tests.interpreter import plan_of, run

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("(x - m) / s + x", "x m s"),
        ("c * b ** a - pi * inf", "c b a"),
        ("softmax(q + k, mask=keep, temperature=t, dtype=float16)", "q k keep t"),
        ("max(exp, -1) + exp(max)", "exp max"),
        ("σ * (x + μ)", "σ x μ"),
    ],
)
def test_parameters_come_in_order_of_first_appearance(text, names):
    assert list(inspect.signature(parse(text)).parameters) == names.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x ** 2 + 2 ** -1 * 3 - 1 - 1", -(X**2) - 0.5),
        ("where((x > 0) & (x != 3), x, -inf)", np.where((X > 0) & (X != 3), X, -np.inf)),
        ("x - sum(x, axis=(-1,), keepdims=True)", X - X.sum(-1, keepdims=True)),
        ("x / max(x, 1)[:, None]", X / X.max(1)[:, None]),
        ("np.abs(x) * np.pi", abs(X) * np.pi),
        ("\ufeff  x +\r\n\t1e-3\n", X + 1e-3),
        ("where(x > 0, x, nan)", np.where(X > 0, X, np.nan)),
        ("x + 1 / 0", X + np.inf),
    ],
)
def test_meaning(text, expected):
    np.testing.assert_array_equal(run(parse(text), X), expected, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cannot read"),
        ("gelu(x + ", "never closed"),
        ("sofmax(x)", "did you mean 'softmax'"),
        ("GELU(x)", "did you mean 'gelu'"),
        ("sum(x, axsi=1)", "did you mean 'axis'"),
        ("where(x, y)", r"expected where\(condition, a, b\)"),
        ("x ^ 2", r"written \*\*"),
        ("0 < x < 1", "&"),
        ("a if c else b", "use where"),
        ("x[0]", "only None"),
        ("x # twice\n * 2", "no comments"),
        ("__import__('os').getcwd()", "the name of a function"),
        ("print(x)", "no such function"),
        ("x.shape", "expected names"),
        ("(lambda: 1)", "expected names"),
        ("x" + " " * 10_000, "10,000 characters"),
        ("exp(" * 70 + "x" + ")" * 70, "64 levels of nesting"),
        ("(" * 4000 + "x" + ")" * 4000, "64 levels of nesting"),
        ("-" * 9000 + "x", "limit of"),
        ("x" + "+x" * 4000, "500 operations"),
        ("+".join(f"x{i}" for i in range(65)), "64 arrays"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def test_a_tower_of_powers_is_refused_at_once():
    with pytest.raises(ValueError, match="1,024 bits"):
        plan_of(parse("x + 9 ** 9 ** 9 ** 9"), X)
