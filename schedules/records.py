"""A workload's one JSON form, its key, and a line that describes it.

    {"kind": "rows", "extents": [64, 10],
     "inputs": [{"dtype": "float32", "layout": "sc", "strides": [80, 4]}],
     "outputs": [{"dtype": "float32", "layout": "c.", "node": 2}],
     "nodes": ["load 0", "multiply %0 %0", "sum %1"]}

A node names earlier ones as %N. It states its dtype, and an operand its strides, only where they do not
follow from the rest.
"""

from __future__ import annotations

import hashlib
import json
import math
import reprlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, get_args

import numpy as np

from schedules.dtypes import DType
from schedules.expr import COMPARISONS, ELEMENTWISE, LEAVES, REDUCTIONS, Expr, node, walk
from schedules.formula import formula
from schedules.graph import limits
from schedules.workload import BROADCAST, CONTIGUOUS, STRIDED, Kind, Operand, Program, Workload

_STATES_DTYPE = ("scalar", "constant", "cast")
_ARITY = {**dict.fromkeys(LEAVES, 1), **ELEMENTWISE, **REDUCTIONS}
_ON_ANY_TYPE = {"cast", "where", *COMPARISONS}
_ON_INTEGERS = _ON_ANY_TYPE | {"negative", "abs", "add", "subtract", "multiply", "power"}
_ON_INTEGERS |= {"maximum", "minimum", "sum", "max", "min"}
_MOST_AXES = 64  # NumPy's own limit


def _strides(operand: Operand, extents: Sequence[int], given: Sequence[int]) -> tuple[int, ...]:
    """The strides that a layout implies, with those of its strided axes taken from `given`."""
    strides, contiguous = [], operand.dtype.bytes
    for letter, extent, stride in zip(operand.layout[::-1], extents[::-1], given[::-1], strict=True):
        strides.append({BROADCAST: 0, CONTIGUOUS: contiguous, STRIDED: stride}[letter])
        contiguous *= 1 if letter == BROADCAST else extent
    return tuple(strides[::-1])


@lru_cache(maxsize=256)
def _spell(program: Program) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Each node's text, and each result's position."""
    positions = {expr: position for position, expr in enumerate(program.nodes)}
    texts = []
    for expr in program.nodes:
        words = [f"%{positions[arg]}" for arg in expr.args] or [repr(expr.value)]
        texts.append(" ".join([expr.op, *[expr.dtype] * (expr.op in _STATES_DTYPE), *words]))
    return tuple(texts), tuple(positions[result] for result in program.results)


def workload_to_json(workload: Workload) -> dict[str, Any]:
    program = workload.program
    nodes, results = _spell(program)
    operands: list[dict[str, Any]] = [
        {"dtype": operand.dtype.value, "layout": operand.layout}
        | ({"strides": list(strides)} if STRIDED in operand.layout else {})
        for operand, strides in zip(program.operands, workload.strides, strict=True)
    ]
    count = len(program.inputs)
    return {
        "kind": program.kind,
        "extents": list(workload.extents),
        "inputs": operands[:count],
        "outputs": [output | {"node": at} for output, at in zip(operands[count:], results, strict=True)],
        "nodes": list(nodes),
    }


def workload_key(workload: Workload) -> str:
    """The same for equal workloads, in every process and on every machine."""
    text = json.dumps(workload_to_json(workload), separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def describe(workload: Workload) -> str:
    """For example, "softmax(a) float32 1024x1024 rows"."""
    program = workload.program
    strided = any(STRIDED in operand.layout for operand in program.operands)
    words = [formula(program), program.outputs[0].dtype, "x".join(map(str, workload.extents))]
    return " ".join(words + [program.kind] * (program.kind != "broadcast") + ["strided"] * strided)


def _expect(holds: object, expected: str, came: object) -> None:
    if not holds:
        raise ValueError(f"not a workload: expected {expected}, got {reprlib.repr(came)}")


def _list(data: Any, of: type, name: str, least: int, most: int) -> list[Any]:
    holds = isinstance(data, list) and least <= len(data) <= most and all(type(x) is of for x in data)
    _expect(holds, f"{name} to be a list of {least} to {most} of type {of.__name__}", data)
    return list(data)


def _dtype(name: object) -> DType:
    _expect(name in tuple(DType), "a dtype", name)
    return DType(str(name))


def _read_operand(data: dict[str, Any], extents: list[int], *more: str) -> tuple[Operand, tuple[int, ...]]:
    layout = data.get("layout")
    letters = {BROADCAST, CONTIGUOUS, STRIDED}
    holds = isinstance(layout, str) and len(layout) == len(extents) and set(layout) <= letters
    _expect(holds, "a layout with one letter for each axis", layout)
    operand = Operand(_dtype(data.get("dtype")), str(layout))
    fields = {"dtype", "layout", *more, *["strides"] * (STRIDED in operand.layout)}
    _expect(data.keys() == fields, f"an operand with the fields {sorted(fields)}", data)
    given = _list(data.get("strides", extents), int, "strides", len(extents), len(extents))
    strides = _strides(operand, extents, given)
    _expect("strides" not in data or list(strides) == given, f"strides that suit the layout {layout}", given)
    reach = sum(abs(stride) * extent for stride, extent in zip(strides, extents, strict=True))
    _expect(reach < 2**63, "an operand that fits in memory", data)
    return operand, strides


def _read_leaf(op: str, dtype: DType | None, word: str, inputs: Sequence[Operand]) -> Expr:
    number = float(word) if op == "constant" and dtype and dtype.is_float else int(word)
    if dtype is None:
        _expect(0 <= number < len(inputs), "the number of an input", word)
        dtype = inputs[int(number)].dtype.compute
    elif op == "scalar":
        _expect(dtype.bits == 64 and 0 <= number < limits.OPERATIONS.most, "a 64-bit scalar's number", word)
    elif dtype.is_float:
        fits = not math.isfinite(number) or abs(number) <= float(np.finfo(dtype.numpy).max)
        _expect(fits, f"a {dtype} constant", word)
    else:
        low, high = (0, 1) if dtype is DType.BOOL else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
        _expect(low <= number <= high, f"a {dtype} constant", word)
    return node(op, dtype, value=number)


def _read_node(text: str, earlier: Sequence[Expr], inputs: Sequence[Operand]) -> Expr:
    op, *words = text.split(" ")
    _expect(len(words) - (op in _STATES_DTYPE) == _ARITY.get(op), "an operation and its arguments", text)
    stated = _dtype(words.pop(0)) if op in _STATES_DTYPE else None
    _expect(stated is None or stated is stated.compute, "a type that is computed in", text)
    if op in LEAVES:
        return _read_leaf(op, stated, words[0], inputs)
    positions = [int(word.removeprefix("%")) for word in words]
    _expect(all(0 <= position < len(earlier) for position in positions), "earlier nodes", text)
    args = [earlier[position] for position in positions]
    dtype = args[-1].dtype
    wanted = [DType.BOOL, dtype, dtype] if op == "where" else [dtype] * len(args)
    if op == "logical_not":
        suits = dtype is DType.BOOL
    else:
        suits = dtype.is_float or op in (_ON_ANY_TYPE if dtype is DType.BOOL else _ON_INTEGERS)
    _expect(suits and [arg.dtype for arg in args] == wanted, "arguments of the operation's types", text)
    return node(op, stated or (DType.BOOL if op in COMPARISONS else dtype), *args)


def _check_program(program: Program) -> None:
    axis = program.reduced_axis
    reduces = any(expr.is_reduction for expr in program.nodes)
    _expect(reduces == (axis is not None), "reductions in rows and columns alone", program.kind)
    for output, result in zip(program.outputs, program.results, strict=True):
        narrows = result.dtype is DType.FLOAT64 and output.dtype.is_float
        _expect(narrows or result.dtype is output.dtype.compute, f"a result for {output.dtype}", result.dtype)
        still = [each for each in range(-program.rank, 0) if not output.moves(each)]
        _expect(still in ([], [axis]), "an output that moves along every kept axis", output.layout)
        if still:
            loads = [e for e in walk([result], stop=lambda e: e.is_reduction) if e.op == "load"]
            varies = any(program.inputs[load.index].moves(still[0]) for load in loads)
            _expect(not varies, "one value for each line of a reduced output", output.layout)


def workload_from_json(data: Any) -> Workload:
    """Read data from anywhere. All but a well-formed workload raises ValueError."""
    fields = {"kind", "extents", "inputs", "outputs", "nodes"}
    _expect(isinstance(data, dict) and data.keys() == fields, f"the fields {sorted(fields)}", data)
    _expect(data["kind"] in get_args(Kind), f"a kind among {get_args(Kind)}", data["kind"])
    extents = _list(data["extents"], int, "extents", 2, _MOST_AXES)
    most = limits.OPERATIONS.most
    inputs = [_read_operand(each, extents) for each in _list(data["inputs"], dict, "inputs", 0, most)]
    outputs = [
        _read_operand(each, extents, "node") for each in _list(data["outputs"], dict, "outputs", 1, most)
    ]
    operands, strides = zip(*inputs, *outputs, strict=True)

    nodes: list[Expr] = []
    for text in _list(data["nodes"], str, "nodes", 1, most):
        nodes.append(_read_node(text, nodes, operands[: len(inputs)]))
    positions = [output["node"] for output in data["outputs"]]
    _expect(all(type(at) is int and 0 <= at < len(nodes) for at in positions), "nodes' numbers", positions)
    results = tuple(nodes[at] for at in positions)
    program = Program(data["kind"], operands[: len(inputs)], operands[len(inputs) :], results)
    _check_program(program)

    _expect(min(extents) > 0 and math.prod(extents) < 2**63, "positive extents that fit in 64 bits", extents)
    return Workload(program, tuple(extents), strides)
