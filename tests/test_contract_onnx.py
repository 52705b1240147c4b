"""The cases that the onnx package ships for the operators that we share with it."""

import importlib
from functools import reduce

import numpy as np
import pytest
from onnx.backend.test.case import node

import autotune as at
from tests import contract

call = contract.call

ELEMENTWISE = {"Add": at.add, "Sub": at.subtract, "Mul": at.multiply, "Div": at.divide, "Pow": at.power}
ELEMENTWISE |= {"Where": at.where}
ALONG_AXIS = {"Softmax": at.softmax, "LogSoftmax": at.log_softmax}
VARIADIC = {"Max": at.maximum, "Min": at.minimum}


def _cases():
    # onnx's own collect_testcases would build the cases of all its operators, which takes far longer.
    for name in (*ELEMENTWISE, *ALONG_AXIS, *VARIADIC, "ReduceSum"):
        importlib.import_module(f"{node.__name__}.{name.lower()}")
    for case in node._NodeTestCases:
        ((inputs, (expected,)),) = case.data_sets
        operation = case.model.graph.node[0]
        integer_only = operation.op_type in ("Div", "Pow") and expected.dtype.kind != "f"  # ONNX truncates
        if "expanded" not in case.name and not integer_only:
            yield pytest.param(operation, inputs, expected, id=case.name)


def _run(call, name, inputs, attributes):
    if name in ELEMENTWISE:
        return call(ELEMENTWISE[name], *inputs)
    if name in ALONG_AXIS:
        return call(ALONG_AXIS[name], *inputs, **attributes)
    if name in VARIADIC:
        return reduce(lambda a, b: call(VARIADIC[name], a, b), inputs * (2 if len(inputs) == 1 else 1))
    axes = tuple(inputs[1].tolist()) or (() if attributes.get("noop_with_empty_axes") else None)
    return call(at.sum, inputs[0], axes, keepdims=bool(attributes["keepdims"]))


@pytest.mark.parametrize(("operation", "inputs", "expected"), list(_cases()))
def test_case(call, operation, inputs, expected):
    inputs = [np.asarray(x) for x in inputs]
    actual = _run(call, operation.op_type, inputs, {each.name: each.i for each in operation.attribute})
    if operation.op_type == "Pow":  # ONNX keeps the base's type, where NumPy promotes
        actual = actual.astype(expected.dtype)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(actual, expected)
