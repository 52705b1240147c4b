"""What the CUDA templates' PTX holds, and what NVIDIA's assembler makes of it."""

import re

import pytest

from autotune.runtime.host import named_target
from schedules import templates
from schedules.graph import functions as f
from schedules.lowering.compiler import assembly
from tests import cases
from tests.gpu.ptxas import assemble, needs_ptxas
from tests.gpu.workloads import workloads

FLOATS = ["float16", "bfloat16", "float32", "float64"]

#: Calls whose rows are whole multiples of 16 bytes, or long enough to have a middle that is.
WIDE = {
    "tiny rows": (f.softmax, "float32", {"x": [200_000, 8]}),
    "odd rows": (f.softmax, "bfloat16", {"x": [100_000, 257]}),
    "rows in registers": (f.softmax, "float16", {"x": [50_000, 1024]}),
    "rows in shared memory": (f.softmax, "float16", {"x": [3000, 13_001]}),
    "long rows": (f.log_softmax, "bfloat16", {"x": [2000, 150_000]}),
    "few rows": (f.softmax, "float32", {"x": [4, 900_000]}),
    "classes": (f.softmax, "float32", {"x": [8, 19, 256, 256], "axis": 1}),
    "masked": (f.softmax, "float16", {"x": [8, 16, 384, 384], "mask": [8, 1, 1, 384], "temperature": 4.0}),
    "backward": (f.softmax_backward, "bfloat16", {"dy": [60_000, 2048], "y": [60_000, 2048]}),
    "long backward": (f.log_softmax_backward, "bfloat16", {"dy": [1000, 100_000], "y": [1000, 100_000]}),
    "outer sum": (f.add, "float32", {"a": [6000, 1], "b": [1, 6000]}),
    "colours": (f.divide, "float32", {"a": [8, 720, 1280, 3], "b": [3]}),
    "activation": (cases.gated, "bfloat16", {"x": [10_000, 4096], "a": [4096], "b": [4096]}),
    "bias gradient": (f.sum_to, "bfloat16", {"dy": [50_000, 1024], "shape": (1024,)}),
    "channel gradient": (f.sum_to, "float32", {"dy": [128, 96, 48, 48], "shape": (96, 1, 1)}),
}
NARROW = {
    "short odd rows": (f.softmax, "float16", {"x": [1_000_000, 37]}),
    "channels": (cases.scale_shift_relu, "float16", {"x": [64, 512, 100], "a": [512, 1], "b": [512, 1]}),
    "colour gradient": (f.sum_to, "float32", {"dy": [8, 720, 1280, 3], "shape": (3,)}),
}
CALLS = WIDE | NARROW

each_architecture = pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])


def ptx(workload, target, config=None, specialised=False, alignment=16):
    config = config or templates.default(workload, target)
    schedule = templates.schedule(workload, target, config, specialised=specialised, alignment=alignment)
    return assembly(schedule.emit(), target.isa)


def workloads_of(name):
    function, dtype, arguments = CALLS[name]
    return workloads(function, dtype, **arguments)


def check_assembles(seed, target):
    draw = cases.Draw(seed)
    for step in cases.draw_case(draw, cases.FAMILIES[seed % len(cases.FAMILIES)]).plan().steps:
        (config,) = templates.space(step.workload, target).sample(1, seed)
        options = {"specialised": draw.chance(0.5), "alignment": draw.pick([16, 16, 4, 1])}
        usage = assemble(ptx(step.workload, target, config, **options), target.name)
        schedule = templates.schedule(step.workload, target, config, **options)
        for launch in schedule.launches:
            assert usage.shared_bytes + launch.shared_bytes <= target.shared_bytes
            assert usage.registers * launch.threads <= 64 * 1024


@needs_ptxas
@pytest.mark.parametrize("seed", range(45))
def test_a_random_config_assembles_and_fits_the_card(seed):
    check_assembles(seed, named_target(["sm_80", "sm_90", "sm_75", "sm_90"][seed % 4]))


@needs_ptxas
@pytest.mark.parametrize("keep", ["none", "registers", "shared"])
def test_clusters_assemble_with_their_size_built_in(keep):
    (workload,), target = workloads_of("long rows"), named_target("sm_90")
    wish = {"block": 1024, "team": 1024, "width": 8, "unroll": 1, "keep": keep, "cluster": 8, "parts": 1}
    config = wish | {"online": keep == "shared"}
    assert config in templates.space(workload, target)
    text = ptx(workload, target, config)
    assert re.search(r"\.reqnctapercluster 8\b", text) and ".maxntid 1024" in text
    assemble(text, "sm_90")


@needs_ptxas
@each_architecture
@pytest.mark.parametrize("name", CALLS)
def test_defaults_spill_no_registers(name, architecture):
    for workload in workloads_of(name):
        assert assemble(ptx(workload, named_target(architecture)), architecture).spilled_bytes == 0


@pytest.mark.parametrize("name", WIDE)
def test_aligned_arrays_move_16_bytes_at_a_time(name):
    workload = workloads_of(name)[0]
    text = ptx(workload, named_target("sm_90"))
    assert re.search(r"ld\.global\S*\.(v4\.[bfu]32|v2\.[bfu]64)|cp\.async", text)
    if workload.program.outputs[0].is_dense:
        assert re.search(r"st\.global\S*\.(v4\.[bfu]32|v2\.[bfu]64)", text)


@pytest.mark.parametrize("name", CALLS)
def test_defaults_use_clusters_only_where_the_card_has_them(name):
    for workload in workloads_of(name):
        assert templates.default(workload, named_target("sm_80")).get("cluster", 1) == 1


@pytest.mark.parametrize("alignment", [1, 2, 4])
@pytest.mark.parametrize("dtype", FLOATS)
def test_no_float_register_is_stored_in_part(dtype, alignment):
    """ptxas would convert the number to an integer, which running the IR on the host cannot show."""
    for function, shapes in ((f.multiply, {"a": [64], "b": [64]}), (f.logsumexp, {"x": [999]})):
        text = ptx(*workloads(function, dtype, **shapes), named_target("sm_90"), alignment=alignment)
        floats = {name: int(bits) for bits, name in re.findall(r"\t(?!cvt|setp)\S+\.f(\d+)\s+(%\w+),", text)}
        stores = re.findall(r"st\.global\.b(\d+)\s+\[.*\], (%\w+);", text)
        assert stores or alignment > 2
        assert all(int(bits) >= floats.get(name, 0) for bits, name in stores)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_users_operators_are_each_rounded(dtype):
    """The assembler may fuse a `mul` and an `add` unless they name their rounding."""
    (workload,) = workloads(lambda x, a, b: f.sqrt(x * a + b) / a - x * b, dtype, x=[99, 64], a=[64], b=[64])
    found = re.findall(
        r"\b(?:add|sub|mul|div|sqrt|fma|mad|rcp)\.\S*f(?:16|32|64)\S*", ptx(workload, named_target("sm_90"))
    )
    compute = "f64" if dtype == "float64" else "f32"
    assert set(found) == {f"{name}.rn.{compute}" for name in ("add", "sub", "mul", "div", "sqrt")}


@pytest.mark.parametrize("dtype", FLOATS)
def test_row_lengths_up_to_1000_share_20_modules(dtype):
    target, variants = named_target("sm_90"), set()
    for length in range(1, 1001):
        for workload in workloads(f.softmax, dtype, x=[512, length]):
            config = templates.default(workload, target)
            variants.add(templates.schedule(workload, target, config, specialised=False).variant)
    assert len(variants) <= 20
