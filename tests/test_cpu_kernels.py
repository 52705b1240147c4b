"""The CPU templates, on random calls under random configs, for every instruction set that runs here."""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from autotune.runtime import cpu
from autotune.runtime.host import cpu_target, named_target
from schedules import templates
from schedules.graph import functions
from schedules.lowering import compiler
from tests import cases

#: Raise it for a longer search.
CASES = int(os.environ.get("AUTOTUNE_TEST_CASES", 270))

HOST = cpu_target()
OLDER = {"avx512": ["haswell"], "avx2": [], "sse": [], "neon": []}[HOST.isa.family]
#: More threads than there may be cores, so that every way of cutting the work up is drawn.
TARGETS = [replace(target, threads=4) for target in (HOST, *map(named_target, OLDER))]


#: Even sampling seldom draws these, as few shapes allow them.
RARE = [
    lambda config: config["parts"] > 1,
    lambda config: config["parts"] > 1 and config["keep"] != "none",
    lambda config: config["walk"] in ("packed", "across"),
    lambda config: config["keep"] == "registers",
    lambda config: config["overlap"] and config["keep"] != "none",
    lambda config: config["lanes"] >= 32,
    lambda config: config["store"] == "staged",
    lambda config: config["store"] == "stream",
]


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_call_meets_the_contract(seed):
    target, preferred = TARGETS[seed % len(TARGETS)], RARE[seed % 11 : seed % 11 + 1]
    cases.check(seed, target, lambda *arguments: cpu.bind(*arguments)(), *preferred)


@pytest.mark.parametrize("keep", ["none", "costly", "all"])
@pytest.mark.parametrize("shares", [1, 4])
def test_few_long_rows_are_cut_into_parts(keep, shares):
    x = np.random.default_rng(0).normal(size=(4, 9001))
    (step,) = cases.Case(functions.softmax, {"x": x}).plan().steps
    config = templates.default(step.workload, TARGETS[0])
    config |= {"keep": keep, "threads": 4, "shares": shares, "parts": 4, "tracks": 1}
    assert config in templates.space(step.workload, TARGETS[0])
    y = np.empty_like(x)
    cpu.bind(templates.schedule(step.workload, TARGETS[0], config, specialised=True), [x, y], [1.0])()
    np.testing.assert_allclose(y, special.softmax(x, -1), 1e-14)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.isa.family)
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("walk", ["along", "down"])
def test_a_tail_of_any_length_is_moved_whole_and_alone(target, dtype, walk):
    for columns in range(2, 68):
        x = np.random.default_rng(columns).integers(1, 50, (3, columns)).astype(dtype)
        (step,) = cases.Case(functions.add, {"a": x, "b": x[0]}).plan().steps
        config = templates.space(step.workload, target).closest({"walk": walk, "lanes": 64})
        memory = np.zeros(x.size + 64, dtype)
        schedule = templates.schedule(step.workload, target, config, specialised=columns in (7, 21))
        cpu.bind(schedule, [x, x[0], memory], [])()
        np.testing.assert_array_equal(memory, [*(x + x[0]).ravel(), *[0] * 64])


@pytest.mark.parametrize("seed", range(2 * len(cases.FAMILIES)))
def test_a_random_call_compiles_for_neon_with_no_library_call(seed):
    target, draw = named_target("neoverse-n1"), cases.Draw(seed)
    for step in cases.draw_case(draw, cases.FAMILIES[seed % len(cases.FAMILIES)]).plan().steps:
        (config,) = templates.space(step.workload, target).sample(1, seed)
        schedule = templates.schedule(step.workload, target, config, specialised=seed % 2 == 0)
        assert "\tbl\t" not in compiler.assembly(schedule.emit(), target.isa)


@pytest.mark.skipif(HOST.isa.family == "neon", reason="only x86 has stores that go round the cache")
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.isa.family)
@pytest.mark.parametrize(
    ("store", "shape"),
    [("stream", (700, 12)), ("stream", (1, 9001)), ("staged", (700, 11)), ("staged", (3, 9001))],
)
@pytest.mark.parametrize("function", [functions.abs, functions.softmax])
def test_rows_are_streamed_whole_at_any_alignment(target, store, shape, function):
    x = np.random.default_rng(0).normal(size=(shape[0], shape[1] + 4)).astype("float32")[:, 4:]
    (step,) = cases.Case(function, {"x": x}).plan().steps
    config = templates.default(step.workload, target) | {"store": store, "overlap": False, "parts": 1}
    assert config in templates.space(step.workload, target)
    streamed, plain = (
        templates.schedule(step.workload, target, config | change, specialised=False)
        for change in ({}, {"store": "plain"})
    )
    assert "movnt" in compiler.assembly(streamed.emit(), target.isa)
    for offset_bytes in (0, 4, 16, 32, 60):
        outputs = [cases.placed(np.zeros(shape, x.dtype), (4 * shape[1], 4), offset_bytes) for _ in range(2)]
        for schedule, y in zip((streamed, plain), outputs, strict=True):
            cpu.bind(schedule, [x, y], [1.0] * len(step.scalars))()
        np.testing.assert_array_equal(*outputs)
        outputs[0].view("uint8")[...] = cases.POISON
        assert (outputs[0].base == cases.POISON).all()


def test_rows_that_would_share_cache_lines_with_plain_stores_are_not_streamed():
    (step,) = cases.Case(functions.softmax, {"x": np.zeros((100, 10), "float32")}).plan().steps
    target = named_target("haswell")
    config = templates.default(step.workload, target) | {"store": "stream"}
    schedule = templates.schedule(step.workload, target, config, specialised=False)
    assert "movnt" not in compiler.assembly(schedule.emit(), target.isa)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.isa.family)
@pytest.mark.parametrize("walk", ["along", "down", "across", "packed"])
@pytest.mark.parametrize("shape", [(2, 3), (2, 12), (5, 24), (37, 6), (37, 28), (130, 56), (3, 1030)])
def test_no_two_tasks_share_an_element(target, walk, shape):
    """In place, such an element would be added to twice."""
    x, ones = np.zeros(shape, "float32"), np.ones(shape[1], "float32")
    (step,) = cases.Case(functions.add, {"a": x, "b": ones}).plan().steps
    wanted = {"walk": walk, "lanes": target.isa.vector_bytes // 4, "threads": 4, "shares": 8}
    config = templates.space(step.workload, target).closest(wanted)
    cpu.bind(templates.schedule(step.workload, target, config, specialised=False), [x, ones, x], [])()
    np.testing.assert_array_equal(x, 1, str(config))


@pytest.mark.skipif(HOST.isa.family == "neon", reason="the instruction has another name there")
@pytest.mark.parametrize("keep", ["none", "costly", "registers"])
@pytest.mark.parametrize(("walk", "axis"), [("along", 1), ("across", 1), ("down", 0)])
def test_every_way_of_keeping_values_can_prefetch(keep, walk, axis):
    x = np.zeros((900, 6) if axis else (6, 900), "float32")
    (step,) = cases.Case(functions.softmax, {"x": x, "axis": axis}).plan().steps
    config = templates.space(step.workload, HOST).closest({"walk": walk, "keep": keep, "prefetch": 1024})
    assert (config["walk"], config["keep"]) == (walk, keep)
    schedule = templates.schedule(step.workload, HOST, config, specialised=False)
    assert "\tprefetch" in compiler.assembly(schedule.emit(), HOST.isa)
