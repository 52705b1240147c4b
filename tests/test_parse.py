"""Text becomes a function without being evaluated, and bad text gets a clear error."""

import inspect
import os
import random

import numpy as np
import pytest

from schedules.graph.functions import OPERATORS
from schedules.graph.gradient import backward
from schedules.graph.parse import parse
from schedules.records import describe, workload_from_json, workload_to_json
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


ATOMS = ["x", "y", "x", "y", "n", "m", "s", "k", "0", "1", "-1", "2", "0.5", "300", "1e400", "inf", "True"]
ODD_ATOMS = ["None", "'tanh'", "'int8'", "()", "(0, 1)", "2**70", "1j", "b''", "..."]
SIGNS = ["+", "-", "*", "/", "**", "<", ">=", "==", "&", "|", ","]
VALUES = {"x": X, "y": X[0].astype("float16"), "n": np.ones((2, 1), "int8"), "m": X > 0, "s": 0.5, "k": 1}


def _expression(draw, depth):
    roll = draw.random()
    if depth == 0 or roll < 0.15:
        return draw.choice(ODD_ATOMS if draw.random() < 0.05 else ATOMS)
    if roll < 0.5:
        return f"({_expression(draw, depth - 1)} {draw.choice(SIGNS)} {_expression(draw, depth - 1)})"
    if roll < 0.6:
        return draw.choice(["-{}", "+{}", "~{}", "{}[None]", "{}[:, :, None]"]).format(
            _expression(draw, depth - 1)
        )
    name = draw.choice(list(OPERATORS))
    words = [
        _expression(draw, depth - 1) if each.default is each.empty else f"{each.name}={_expression(draw, 0)}"
        for each in inspect.signature(OPERATORS[name]).parameters.values()
        if each.default is each.empty or draw.random() < 0.25
    ]
    return f"{name}({', '.join(words)})"


def _plans(text):
    function = parse(text)
    arguments = {name: VALUES.get(name, X) for name in inspect.signature(function).parameters}
    planned = plan_of(function, **arguments)
    dy = tuple(np.ones(result.shape) for result in planned.results)
    return [planned, plan_of(backward(function), dy, **arguments)] if dy else [planned]


def test_fuzzed_text_gives_sound_workloads_or_a_clear_error():
    """FUZZ_CASES lengthens the run."""
    draw, cases, planned = random.Random(0), int(os.environ.get("FUZZ_CASES", 3000)), 0
    for _ in range(cases):
        text = _expression(draw, 3)
        if draw.random() < 0.2:
            cut = draw.randrange(len(text))
            text = text[:cut] + draw.choice("()[],.*='\"\\\0 é\ud800x9") + text[cut + draw.randrange(3) :]
        try:
            plans = _plans(text)
        except (ValueError, TypeError, OverflowError) as error:
            assert len(str(error).splitlines()) == 1, text
            assert not any(word in str(error) for word in ("Tensor", "NoneType", "zip()", "unpack")), text
            continue
        planned += 1
        for step in (step for each in plans for step in each.steps):
            assert workload_from_json(workload_to_json(step.workload)) == step.workload, text
            assert describe(step.workload)
    assert planned > cases / 4
