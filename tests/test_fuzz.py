"""Whatever the parsers are given, they read it soundly or refuse it in one line of our own.

AUTOTUNE_FUZZ_SECONDS=600 runs each fuzzer for that much processor time, in place of a few seeds.
"""

import inspect
import itertools
import json
import os
import random
import time
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import autotune as at
from autotune.cli import cases, spelling
from autotune.log import reading
from autotune.log.lookup import choose
from autotune.log.record import winners
from autotune.runtime.host import named_target
from schedules import templates
from schedules.graph.functions import OPERATORS
from schedules.graph.gradient import backward
from schedules.graph.parse import parse
from schedules.records import describe, workload_from_json, workload_to_json
from tests.interpreter import plan_of
from tests.test_log import HERE, record, workload_of

SECONDS = float(os.environ.get("AUTOTUNE_FUZZ_SECONDS", 0))
ROOT = Path(at.__file__).parents[1]
X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])


def _mistype(draw, text):
    cut = draw.randrange(len(text) + 1)
    return text[:cut] + draw.choice("()[]{},.*-=#'\"\\\0\n é٣\ud800x09") + text[cut + draw.randrange(3) :]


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


def expression(draw, _):
    text = _expression(draw, draw.randint(1, 4))
    for plan in _plans(_mistype(draw, text) if draw.random() < 0.2 else text):
        for step in plan.steps:
            assert workload_from_json(workload_to_json(step.workload)) == step.workload
            assert describe(step.workload)


EXTENTS = [0, 1, 1, 1, 2, 3, 3, 3, 3, 64, 1000, 2**31, 2**62, 2**63]
SHAPED_OPS = {"softmax": 1, " Log-Softmax": 1, "logsumexp": 1, "sum_to": 1, "x * y": 2, "where": 3}
ODD_FIELDS = [True, -1, 1.0, 2.5, 1e308, 10**30, "", "none", "nan", "FP16", "int8", "0,1", [], [[]], [0]]


def _typed_shape(draw):
    """A shape as someone might type it, perhaps with a slip. Without one it has to be read right."""
    extents = tuple(draw.choice(EXTENTS) for _ in range(draw.choice([0, 1, 1, 2, 2, 2, 3, 3, 5, 70])))
    joined = draw.choice([",", ", ", " , ", "x", "X", " x ", "×", " "]).join(map(str, extents))
    text = draw.choice(["({})", "[{}]", " ( {} ) ", "torch.Size([{}])", *["{}"] * bool(extents)]).format(
        joined
    )
    assert spelling.shape(text, "a shape") == extents
    return _mistype(draw, text) if draw.random() < 0.15 else text


def shape(draw, folder):
    op, count = draw.choice(list(SHAPED_OPS.items()))
    entry = {"op": op, "inputs": [_typed_shape(draw) for _ in range(count)]}
    for key in ("op", "inputs", "dtype", "axis", "temperature", "mask", "shape", "calls"):
        if draw.random() < (0.9 if (op, key) == ("sum_to", "shape") else 0.06):
            entry[key] = draw.choice([_typed_shape(draw), draw.choice(ODD_FIELDS)])
    text = "[case]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
    path = folder / "workloads.toml"
    path.unlink(missing_ok=True)  # writing over a file would wait for the disk
    path.write_text(_mistype(draw, text) if draw.random() < 0.1 else text, "utf-8", "surrogatepass")
    for case in cases.from_file(path, "cpu"):
        for step in case.call.plan.steps:
            assert workload_from_json(workload_to_json(step.workload)) == step.workload


ODD_VALUES = [None, True, -1, 0, 1, 3, 2.5, 8.0, 2**62, 10**400, np.nan, "", "\ud800", [], [1], {}, {"a": []}]
ODD_VALUES += ["int8", "bfloat16", "columns", "cuda", "neon", "cs", "..", "load 1", "exp %0", "winner"]
WORKLOADS = [workload_of((64, 100)), workload_of((64, 120)), workload_of((5, 900), "gelu(x) + 1")]
TARGETS = [HERE, named_target("sm_90")]


def _places(holder):
    for name in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, name
        if isinstance(holder[name], dict | list):
            yield from _places(holder[name])


def _mangled_line(draw):
    workload, target = draw.choice(WORKLOADS), draw.choice(TARGETS)
    sound = record(
        templates.default(workload, target), draw.uniform(1e-6, 1), workload=workload, target=target
    )
    fields = json.loads(replace(sound, speedup=1.0, interval=(1.0, 1.0)).to_line())
    for holder, name in draw.sample(list(_places(fields)), draw.randrange(3)):
        holder[name] = draw.choice(ODD_VALUES)
    line = bytearray(json.dumps(fields, sort_keys=draw.random() < 0.1).encode() + b"\n")
    if draw.random() < 0.3:
        cut = draw.randrange(len(line))
        line[cut : cut + draw.choice([0, 1, 1, 9, 999])] = draw.randbytes(draw.randrange(2))
    return line


def log(draw, folder):
    """No log is refused: damaged lines are skipped, and what is left gives a legal config."""
    path = folder / f"{draw.random()}.jsonl"
    path.write_bytes(b"".join(_mangled_line(draw) for _ in range(draw.randint(1, 3))))
    try:
        winners(reading.read(path).records)
        workload, target = draw.choice(WORKLOADS), draw.choice(TARGETS)
        assert choose(workload, target, path).config in templates.space(workload, target)
    except Exception as error:
        raise AssertionError(f"a log was refused: {error!r}") from error
    path.unlink()


def _is_our_own(error):
    """Whether it is one line, from a `raise` of ours, that shows none of our insides."""
    frame, message = traceback.extract_tb(error.__traceback__)[-1], str(error)
    return (
        isinstance(error, ValueError | TypeError | OverflowError)
        and Path(frame.filename).parent.is_relative_to(ROOT)
        and (
            frame.line.startswith("raise ") or "numpy boolean" in message
        )  # promotion has NumPy's own errors
        and len(message.splitlines()) == 1
        and not any(word in message for word in ("Tensor", "NoneType", "zip()", "to unpack"))
    )


@pytest.mark.parametrize(("fuzzer", "count"), [(expression, 2000), (shape, 1000), (log, 400)])
def test_only_our_own_clear_errors_come_out(fuzzer, count, tmp_path):
    deadline = time.process_time() + SECONDS
    seeds = itertools.takewhile(lambda _: time.process_time() < deadline, itertools.count())
    accepted, faults = 0, {}
    for seed in seeds if SECONDS else range(count):
        try:
            fuzzer(random.Random(seed), tmp_path)
            accepted += 1
        except Exception as error:
            if not _is_our_own(error):
                frame = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
                fault = f"seed {seed}, {frame.filename}:{frame.lineno}: {error!r:.200}"
                if faults.setdefault((frame.filename, frame.lineno), fault) is fault:
                    print(fault)
    print(f"{fuzzer.__name__}: accepted {accepted:,} of {seed + 1:,}")
    assert not faults
    assert accepted > seed / 20
