"""The CPU templates, on random calls under random configs, for every instruction set that runs here."""

import os
from dataclasses import replace

import pytest

from autotune.runtime import cpu
from autotune.runtime.host import cpu_target, named_target
from schedules import templates
from schedules.lowering import compiler
from tests import cases

#: Raise it for a longer search.
CASES = int(os.environ.get("AUTOTUNE_TEST_CASES", 270))

HOST = cpu_target()
OLDER = {"avx512": ["haswell"], "avx2": [], "sse": [], "neon": []}[HOST.isa.family]
#: More threads than there may be cores, so that every way of cutting the work up is drawn.
TARGETS = [replace(target, threads=4) for target in (HOST, *map(named_target, OLDER))]


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_call_meets_the_contract(seed):
    cases.check(seed, TARGETS[seed % len(TARGETS)], lambda *arguments: cpu.bind(*arguments)())


@pytest.mark.parametrize("seed", range(2 * len(cases.FAMILIES)))
def test_a_random_call_compiles_for_neon_with_no_library_call(seed):
    target, draw = named_target("neoverse-n1"), cases.Draw(seed)
    for step in cases.draw_case(draw, cases.FAMILIES[seed % len(cases.FAMILIES)]).plan().steps:
        (config,) = templates.space(step.workload, target).sample(1, seed)
        schedule = templates.schedule(step.workload, target, config, specialised=seed % 2 == 0)
        assert "\tbl\t" not in compiler.assembly(schedule.emit(), target.isa)
