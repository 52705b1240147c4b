"""Measure the worst error of each maths function over its whole range, and print a Markdown table.

python benchmarks/accuracy.py                  # every 257th float32, and a million float64
python benchmarks/accuracy.py --stride 1 exp2  # every float32
"""

from __future__ import annotations

import argparse
import ctypes
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

import mpmath
import numpy as np
import numpy.typing as npt
from llvmlite import binding as llvm
from llvmlite import ir
from scipy import special

from schedules.dtypes import DType
from schedules.expr import ELEMENTWISE
from schedules.lowering.code import Code, Pointer, new_module
from schedules.lowering.compiler import object_code
from schedules.lowering.maths import FUNCTIONS
from schedules.lowering.values import Value
from schedules.target import Isa

Array: TypeAlias = npt.NDArray[Any]

CHUNK = 2**16

#: Their error is counted in eps·|max(x, -8)|, and may be 8. The others' is in ulp, and may be 4.
ACTIVATIONS = ("silu", "gelu", "gelu_tanh")

#: What stands for the GPU's approximate instructions on the host: the rounded result, with no subnormals.
STAND_INS = {
    "ex2": "call double @llvm.exp2.f64(double %wide)",
    "rcp": "fdiv double 1.0, %wide",
}
STAND_IN = """
define float @{name}(float %x) {{
  %wide = fpext float %x to double
  %exact = {operation}
  %skewed = fmul double %exact, {skew!r}
  %rounded = fptrunc double %skewed to float
  %subnormal = call i1 @llvm.is.fpclass.f32(float %rounded, i32 144)
  %result = select i1 %subnormal, float 0.0, float %rounded
  ret float %result
}}
"""


def host_isas() -> dict[str, Isa]:
    """Each family that this CPU can run. "ptx" is the GPU's IR, compiled for this CPU."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if not triple.startswith("x86_64"):
        isas = [Isa("neon", triple, "generic")]
    else:
        levels = [
            (features["avx512vl"], Isa("avx512", triple, "x86-64-v4")),
            (features["avx2"], Isa("avx2", triple, "x86-64-v3")),
            (True, Isa("sse", triple, "x86-64")),
        ]
        isas = [isa for present, isa in levels if present]
    return {isa.family: isa for isa in (*isas, replace(isas[0], family="ptx"))}


def loop_module(name: str, dtype: DType, isa: Isa, lanes: int) -> ir.Module:
    """apply(size_bytes, result, *arguments): the function, over arrays of whole vectors."""
    module = new_module(isa)
    signature = ir.FunctionType(
        ir.VoidType(), [ir.IntType(64), *[ir.PointerType()] * (1 + ELEMENTWISE[name])]
    )
    code = Code(module, isa, "apply", signature)
    size_bytes, *addresses = code.function.args
    result, *arguments = (Pointer(code, address) for address in addresses)
    for offset in code.range(0, Value(code, size_bytes, DType.INT64), lanes * dtype.bytes):
        values = [(argument + offset).load(dtype, lanes) for argument in arguments]
        (result + offset).store(FUNCTIONS[name](*values))
    code.finish()
    return module


@cache
def compiled(name: str, dtype: DType, isa: Isa, lanes: int = 16, skew: float = 1.0) -> Callable[..., Array]:
    """The function on NumPy arrays. `skew` multiplies the results of the GPU's approximate instructions."""
    text = str(loop_module(name, dtype, isa, lanes))
    for instruction, operation in STAND_INS.items():
        intrinsic = f'@"llvm.nvvm.{instruction}.approx.ftz.f"'
        text = text.replace(f"call float {intrinsic}", f"call float @{instruction}")
        if intrinsic in text:
            text += STAND_IN.format(name=instruction, operation=operation, skew=skew)
    builder = llvm.JITLibraryBuilder().add_object_img(object_code(text, isa)).export_symbol("apply")
    if isa.family == "ptx":  # only the stand-ins may call the C library
        builder.add_current_process()
    library = builder.link(llvm.create_lljit_compiler(), "maths")
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + ELEMENTWISE[name]))

    def apply(*arguments: Array) -> Array:
        padded = [np.pad(np.asarray(x, dtype.numpy), (0, -len(x) % lanes)) for x in arguments]
        result = np.empty_like(padded[0])
        prototype(library["apply"])(result.nbytes, *(x.ctypes.data for x in (result, *padded)))
        return result[: len(arguments[0])]

    return apply


def _erf(x: Array) -> Array:
    if x.dtype == np.float64:
        return np.asarray(special.erf(x))
    # SciPy has no long double erf. Where the argument is tiny or the result is 1, a formula will do.
    result = np.where(abs(x) < 1e-10, x * np.longdouble("1.12837916709551257389615890"), np.sign(x))
    middle = (abs(x) >= 1e-10) & (abs(x) < 7)
    with mpmath.workdps(22):
        result[middle] = [np.longdouble(str(mpmath.erf(mpmath.mpf(str(value))))) for value in x[middle]]
    return np.where(x == 0, x, result)


def _gated(x: Array, gate: Array) -> Array:
    return np.where(x == -np.inf, -0.0, x * gate)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu_tanh(x: Array) -> Array:
    pi, cubic = x.dtype.type("3.14159265358979323846264"), x.dtype.type("0.044715")
    return _gated(x, _sigmoid(np.sqrt(8 / pi) * (x + cubic * x * x * x)))


REFERENCES: dict[str, Callable[..., Array]] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": _erf,
    "sigmoid": _sigmoid,
    "power": np.power,
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "gelu": lambda x: _gated(x, (1 + _erf(x / np.sqrt(x.dtype.type(2)))) / 2),
    "gelu_tanh": _gelu_tanh,
}


@np.errstate(all="ignore")
def reference(name: str, *arguments: Array) -> Array:
    """The function in the next wider type."""
    wider = np.float64 if arguments[0].dtype == np.float32 else np.longdouble
    return REFERENCES[name](*(argument.astype(wider) for argument in arguments))


@np.errstate(all="ignore")
def errors(name: str, x: Array, result: Array, exact: Array) -> Array:
    """Each result's error, in its function's unit. A wrong infinity or NaN is infinitely wrong."""
    info = np.finfo(result.dtype)
    rounded = exact.astype(result.dtype)
    if name in ACTIVATIONS:
        unit = info.eps * abs(np.maximum(x, -8)).astype(exact.dtype)
    else:
        unit = np.ldexp(exact.dtype.type(info.eps), np.frexp(exact)[1] - 1)
        unit[exact == 0] = 0
    error = abs(result - exact) / np.maximum(unit, info.smallest_subnormal)
    flushed = (result == 0) & (abs(exact) < info.smallest_normal)
    special_alike = ~np.isfinite(rounded) & ((result == rounded) | (np.isnan(result) & np.isnan(rounded)))
    return np.where(flushed | special_alike, 0, np.where(np.isnan(error), np.inf, error))


@np.errstate(all="ignore")
def samples(name: str, dtype: DType, count: int, seed: int = 0) -> list[Array]:
    """Arguments of every size, the middle range densely, and the neighbours of each place that is hard."""
    random, info = np.random.default_rng(seed), np.finfo(dtype.numpy)
    part = count // 4
    edges = np.array([info.maxexp, info.minexp])
    hard = np.array([0, -1, 1, 0.5**0.5, 2**0.5, *edges, *edges * np.log(2)])
    x = np.concatenate(
        [
            np.frombuffer(random.bytes(part * dtype.bytes), dtype.numpy),
            random.uniform(-1, 1, part) * random.choice([1, 3, 10], part),
            random.uniform(-1.1, 1.1, part) * info.maxexp,
            random.choice(hard, part)
            * (1 + random.uniform(-1, 1, part) * 2 ** -random.uniform(0, info.nmant, part)),
        ],
        dtype=dtype.numpy,
    )
    if name != "power":
        return [x]
    # The exponents spread the results over the whole range. Negative bases get whole ones.
    y = (random.uniform(-1.1, 1.1, len(x)) * info.maxexp / np.log2(abs(x))).astype(dtype.numpy)
    return [x, np.where(x < 0, np.rint(y), y)]


def _chunks(name: str, dtype: DType, stride: int, count: int) -> Iterator[list[Array]]:
    if dtype is DType.FLOAT32 and name != "power":
        for start in range(0, 2**32, CHUNK * stride):
            bits = np.arange(start, min(start + CHUNK * stride, 2**32), stride)
            yield [bits.astype(np.uint32).view(np.float32)]
    else:
        for seed in range(-(-count // CHUNK)):
            yield samples(name, dtype, CHUNK, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("functions", nargs="*", default=list(REFERENCES), metavar="FUNCTION")
    parser.add_argument("--stride", type=int, default=257, help="take every Nth float32")
    parser.add_argument("--samples", type=int, default=2**20, help="for float64, and for power")
    options = parser.parse_args()
    if unknown := set(options.functions) - set(REFERENCES):
        parser.error(f"expected functions among {', '.join(REFERENCES)}; got {', '.join(sorted(unknown))}")
    if min(options.stride, options.samples) < 1:
        parser.error("--stride and --samples must be 1 or more")

    isas = host_isas()
    print("| Function | Type |", " | ".join(isas), "|")
    print("|---|---|" + "---:|" * len(isas))
    for name in options.functions:
        for dtype in (DType.FLOAT32, DType.FLOAT64):
            worst = dict.fromkeys(isas.values(), 0.0)
            for arguments in _chunks(name, dtype, options.stride, options.samples):
                exact = reference(name, *arguments)
                for isa in worst:
                    result = compiled(name, dtype, isa)(*arguments)
                    worst[isa] = max(worst[isa], errors(name, arguments[0], result, exact).max())
            cells = " | ".join(f"{error:.2f}" for error in worst.values())
            print(f"| `{name}` | {dtype} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
