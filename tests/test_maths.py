"""The vector maths functions, on every instruction set that this CPU can run or stand in for."""

import itertools
import re
from fractions import Fraction

import numpy as np
import pytest

from benchmarks.accuracy import (
    ACTIVATIONS,
    REFERENCES,
    compiled,
    errors,
    host_isas,
    loop_module,
    reference,
    samples,
)
from schedules.dtypes import DType
from schedules.lowering.compiler import assembly
from schedules.lowering.maths import FUNCTIONS
from schedules.target import Isa

ISAS = host_isas()
FOREIGN_ISAS = [
    Isa("neon", "arm64-apple-darwin", "apple-m1"),
    Isa("ptx", "nvptx64-nvidia-cuda", "sm_75", "+ptx80"),
    Isa("ptx", "nvptx64-nvidia-cuda", "sm_90", "+ptx80"),
    Isa("sse", "x86_64-unknown-linux-gnu", "x86-64"),
]
FLOATS = [DType.FLOAT32, DType.FLOAT64]

each_isa = pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
each_float = pytest.mark.parametrize("dtype", FLOATS)
each_function = pytest.mark.parametrize("name", REFERENCES)


def corners(name, dtype):
    """Special values, and the neighbours of each point of overflow or underflow. All pairs, for power."""
    info = np.finfo(dtype.numpy)
    exponents = np.array([info.maxexp, info.minexp])
    edges = np.array([1, 2.0**info.nmant, *exponents, *exponents * np.log(2)], dtype.numpy)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 2, 2.5, 3, 1e10, info.max, np.inf]
    sizes = np.array([*sizes, *edges, *np.nextafter(edges, 0), *np.nextafter(edges, 2 * edges)], dtype.numpy)
    x = np.array([*sizes, *-sizes, np.nan], dtype.numpy)
    return [grid.ravel() for grid in np.meshgrid(x, x)] if name == "power" else [x]


def assert_within_bound(name, arguments, result, exact):
    error = errors(name, arguments[0], result, exact)
    worst = error.argmax()
    bound = 8 if name in ACTIVATIONS else 4
    assert error[worst] <= bound, f"{name}{[x[worst] for x in arguments]} gave {result[worst]}"


def bits(x):
    return np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}")


@each_function
@each_float
def test_error_is_within_the_bound(name, dtype):
    if dtype is DType.FLOAT64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("the reference needs a long double wider than float64")
    pairs = zip(samples(name, dtype, 20_000), corners(name, dtype), strict=True)
    arguments = [np.concatenate(pair) for pair in pairs]
    exact = reference(name, *arguments)
    for isa in ISAS.values():
        assert_within_bound(name, arguments, compiled(name, dtype, isa)(*arguments), exact)


@each_function
@each_float
@each_isa
def test_zeros_infinities_and_nan_give_exact_values(name, dtype, isa):
    arguments = corners(name, dtype)
    special = np.any([(x == 0) | ~np.isfinite(x) for x in arguments], axis=0)
    arguments = [x[special] for x in arguments]
    expected = reference(name, *arguments).astype(dtype.numpy)
    np.testing.assert_array_equal(bits(compiled(name, dtype, isa)(*arguments)), bits(expected))


@each_function
@each_float
@each_isa
def test_every_width_gives_the_same_bits(name, dtype, isa):
    arguments = samples(name, dtype, 2000)
    widest = bits(compiled(name, dtype, isa)(*arguments))
    for lanes in (1, 2, 4, 8, 32):
        np.testing.assert_array_equal(bits(compiled(name, dtype, isa, lanes)(*arguments)), widest)


@pytest.mark.parametrize("name", ["exp", "erf", *ACTIVATIONS])
@pytest.mark.parametrize("skew", [1 - 2**-22.5, 1 + 2**-22.5])
def test_bounds_leave_room_for_the_gpus_approximations(name, skew):
    arguments = samples(name, DType.FLOAT32, 100_000)
    result = compiled(name, DType.FLOAT32, ISAS["ptx"], skew=skew)(*arguments)
    assert_within_bound(name, arguments, result, reference(name, *arguments))


@each_float
@each_isa
def test_sqrt_is_exact(dtype, isa):
    x = abs(samples("sqrt", dtype, 2000)[0])
    x = x[~np.isnan(x)]
    np.testing.assert_array_equal(compiled("sqrt", dtype, isa)(x), np.sqrt(x))


@each_float
@each_isa
def test_exp2_of_an_integer_is_exact(dtype, isa):
    info = np.finfo(dtype.numpy)
    whole = np.arange(info.minexp, info.maxexp)
    np.testing.assert_array_equal(compiled("exp2", dtype, isa)(whole), np.ldexp(1.0, whole))


@each_float
@each_isa
def test_powers_of_small_whole_floats_are_exact(dtype, isa):
    pairs = [(x, y) for x, y in itertools.product(range(-100, 100), range(24)) if abs(x**y) < 2**23]
    result = compiled("power", dtype, isa)(*np.transpose(pairs))
    np.testing.assert_array_equal(result, [x**y for x, y in pairs])


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if "int" in dtype])
@pytest.mark.parametrize("lanes", [1, 16])
def test_integer_power_wraps_and_reads_its_exponent_as_unsigned(dtype, lanes):
    random = np.random.default_rng(0)
    x, y = np.frombuffer(random.bytes(512 * dtype.bytes), dtype.numpy).reshape(2, -1).copy()
    x[:64], y[:128] = np.arange(64) // 8, np.arange(128) % 8
    modulus = 2**dtype.bits
    expected = [pow(int(a), int(b) % modulus, modulus) for a, b in zip(x, y, strict=True)]
    result = compiled("power", dtype, next(iter(ISAS.values())), lanes)(x, y)
    assert result.view(f"u{dtype.bytes}").tolist() == expected


@each_float
@each_isa
def test_fma_rounds_once_where_the_hardware_can(dtype, isa):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 100)).astype(dtype.numpy)
    lost = [
        Fraction(float(x)) * Fraction(float(y)) - Fraction(float(x * y)) for x, y in zip(a, b, strict=True)
    ]
    expected = np.zeros_like(a) if isa.family == "sse" else np.array(lost, dtype.numpy)
    np.testing.assert_array_equal(compiled("fma", dtype, isa)(a, b, -(a * b)), expected)


@pytest.mark.parametrize("isa", FOREIGN_ISAS, ids=lambda isa: isa.cpu)
@each_float
def test_other_hardware_needs_no_library(isa, dtype):
    for name, lanes in itertools.product(FUNCTIONS, (1, 4)):
        text = assembly(loop_module(name, dtype, isa, lanes), isa)
        assert "apply" in text
        assert not re.search(r"^\s*(call|bl\s)", text, re.MULTILINE), name


def test_softmaxs_exp2_is_seven_instructions_on_avx512():
    isa = Isa("avx512", "x86_64-unknown-linux-gnu", "x86-64-v4")
    text = assembly(loop_module("exp2", DType.FLOAT32, isa, 16), isa)
    arithmetic = re.findall(r"^\s*v(?!mov|broadcast|zeroupper)([a-z]+)", text, re.MULTILINE)
    assert arithmetic == ["reduceps", *["fmadd"] * 5, "scalefps"]
