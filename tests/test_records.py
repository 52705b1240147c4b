"""A workload's JSON form is stable, and nothing malformed gets through it."""

import copy
import json
import random

import numpy as np
import pytest

from schedules.graph.parse import parse
from schedules.records import describe, workload_from_json, workload_key, workload_to_json
from schedules.reference import bounds
from tests.interpreter import plan_of

X = np.zeros((64, 20), "float32")
RECORD = {
    "kind": "rows",
    "extents": [64, 10],
    "inputs": [{"dtype": "float32", "layout": "sc", "strides": [80, 4]}],
    "outputs": [{"dtype": "float32", "layout": "c.", "node": 2}],
    "nodes": ["load 0", "multiply %0 %0", "sum %1"],
}


def workload(text, *args):
    return plan_of(parse(text), *args).steps[0].workload


def test_the_form_and_the_key_do_not_drift():
    squares = workload("sum(x * x, -1)", X[:, :10])
    assert workload_to_json(squares) == RECORD
    assert workload_from_json(RECORD) == squares
    assert workload_key(squares) == "a69f56a53616a2cb7055"


def test_constants_survive_strict_json():
    workloads = [workload(f"x * {number}", X) for number in ("0.0", "-0.0", "inf", "(inf - inf)", "0.1")]
    for each in workloads:
        assert workload_from_json(json.loads(json.dumps(workload_to_json(each), allow_nan=False))) == each
    assert len(set(map(workload_key, workloads))) == len(workloads)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("softmax(x)", "softmax(a) float32 64x20 rows"),
        ("log_softmax(x * 2, 0)", "log_softmax(a * 2) float32 64x20 columns"),
        ("logsumexp(x)", "logsumexp(a) float32 1x1280 rows"),
        ("(x - 1) / -x - (x - 2)", "(a - 1) / -a - (a - 2) float32 1x1280"),
    ],
)
def test_descriptions(text, expected):
    assert describe(workload(text, X)) == expected


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "broadcast"},
        {"kind": "columns"},
        {"extents": [0, 10]},
        {"extents": [64, True]},
        {"extents": [2**40, 2**40]},
        {"inputs": []},
        {"inputs": [{"dtype": "float32", "layout": "sc"}]},
        {"inputs": [{"dtype": "float32", "layout": "sc", "strides": [80, 8]}]},
        {"inputs": [{"dtype": "int32", "layout": "cc"}]},
        {"nodes": ["load 0", "multiply %0 %1", "sum %1"]},
        {"nodes": ["load 0", "sum %0", "add %0 %1"]},
        {"nodes": ["load 0", "where %0 %0 %0", "sum %1"]},
        {"nodes": ["load 0", "system %0", "sum %1"]},
        {"unknown": 1},
    ],
)
def test_malformed_records_are_refused(change):
    with pytest.raises(ValueError, match="not a workload"):
        workload_from_json(RECORD | change)


def test_a_damaged_record_is_refused_or_else_sound():
    draw = random.Random(0)
    original = workload_to_json(workload("log_softmax(x, mask=m), sum(n, -1)", X, X[0] > 0, X.astype("int8")))
    junk = [None, True, -1, 0, 3, 2**70, 1.5, "", "c.", "float16", "load x", [], [[]], {}, *original["nodes"]]
    for _ in range(1500):
        parent = record = copy.deepcopy(original)
        key = draw.choice(list(record))
        while isinstance(parent[key], list | dict) and draw.random() < 0.9:
            parent = parent[key]
            key = draw.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = draw.choice(junk)
        try:
            read = workload_from_json(record)
        except ValueError:
            continue
        program = read.program
        inputs = [np.ones((1, 1), operand.dtype.numpy) for operand in program.inputs]
        assert len(bounds(program, inputs, [1] * program.scalar_count)) == len(program.outputs)
        assert describe(read)
