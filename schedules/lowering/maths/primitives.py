"""The few steps that differ between instruction sets. Every function is written once over these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from schedules.dtypes import DType
from schedules.lowering.values import Value, concatenate, where


class Format(NamedTuple):
    """The layout of a float type."""

    fraction_bits: int
    bias: int
    signed: DType  # the integers of its width
    unsigned: DType

    @property
    def rounder(self) -> float:
        """Added to a much smaller number, it rounds that to an integer, which the sum's low bits hold."""
        return 1.5 * 2.0**self.fraction_bits


FORMATS = {
    DType.FLOAT32: Format(23, 127, DType.INT32, DType.UINT32),
    DType.FLOAT64: Format(52, 1023, DType.INT64, DType.UINT64),
}

_ROUND_DOWN_QUIETLY = 9  # vreduce's immediate
_CURRENT_ROUNDING = 4  # the last operand of a 512-bit vscalef


def has_fma(x: Value) -> bool:
    return x.dtype.is_float and x.code.isa.family != "sse"


def is_gpu_float32(x: Value) -> bool:
    """Whether the GPU's special function unit can take `x`."""
    return x.code.isa.family == "ptx" and x.dtype is DType.FLOAT32


def fma(a: Value, b: Value | float, c: Value | float) -> Value:
    """a·b + c, rounded once where the hardware can and twice elsewhere."""
    return a.intrinsic("fma", b, c) if has_fma(a) else a * b + c


def product_error(a: Value, b: Value, product: Value) -> Value:
    """Exactly what rounding took from `product` = a·b, far from overflow and underflow."""
    if has_fma(a):
        return fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split into two numbers so short that their products are exact."""
    large = x * (2.0 ** (FORMATS[x.dtype].fraction_bits // 2 + 1) + 1)
    high = large - (large - x)
    return high, x - high


def polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """Horner's rule, highest power first."""
    first, *rest = coefficients
    _, total = x.with_others(first)
    for coefficient in rest:
        total = fma(total, x, coefficient)
    return total


def at_least(x: Value, bound: float) -> Value:
    """NaN stays NaN."""
    return x.intrinsic("maximum", bound) if _has_nan_maximum(x) else where(x < bound, bound, x)


def at_most(x: Value, bound: float) -> Value:
    """NaN stays NaN."""
    return x.intrinsic("minimum", bound) if _has_nan_maximum(x) else where(x > bound, bound, x)


def _has_nan_maximum(x: Value) -> bool:
    """Whether llvm.maximum is one instruction. On x86 it is the comparison and choice that are."""
    return x.code.isa.family == "neon" or is_gpu_float32(x)


def floor(x: Value) -> Value:
    """For magnitudes up to 2^22."""
    if x.code.isa.family != "sse":
        return x.intrinsic("floor")
    # Before SSE4.1, llvm.floor is a call to the C library.
    rounder = FORMATS[x.dtype].rounder
    nearest = x + rounder - rounder
    return nearest - where(nearest > x, x.constant(1), 0)


def two_to_the(whole: Value) -> Value:
    """2^whole, from -bias, which gives 0, to bias + 1, which gives infinity."""
    format = FORMATS[whole.dtype]
    biased = (whole + (format.rounder + format.bias)).view(format.unsigned)
    return (biased << format.fraction_bits).view(whole.dtype)


def scale(x: Value, whole: Value) -> Value:
    """x·2^whole, for x near 1 and |whole| under twice the bias. It overflows and underflows as IEEE says."""
    if x.code.isa.family == "avx512":
        return vscalef(x, whole)
    format = FORMATS[x.dtype]
    twice_biased = (whole + (format.rounder + 2 * format.bias)).view(format.unsigned)
    half = twice_biased >> 1
    first, second = ((part << format.fraction_bits).view(x.dtype) for part in (half, twice_biased - half))
    return x * first * second


def vreduce(x: Value) -> Value:
    """AVX-512's x - floor(x), which is 0 at the infinities."""

    def emit(part: Value) -> Value:
        return _call_avx512("reduce", part, part.code.constant(_ROUND_DOWN_QUIETLY, DType.INT32))

    return _by_register(emit, x)


def vscalef(x: Value, exponent: Value) -> Value:
    """AVX-512's x·2^floor(exponent), for any exponent."""
    return _by_register(lambda *parts: _call_avx512("scalef", *parts), x, exponent)


def vpermi2(table: Sequence[float], index: Value) -> Value:
    """AVX-512's look-up among 32 float32 numbers in registers, by the low five bits of each index."""
    low, high = (index.code.constants(half, DType.FLOAT32) for half in (table[:16], table[16:]))
    return _by_register(
        lambda part: low.call("llvm.x86.avx512.vpermi2var.ps.512", low, part, high), index, least_bits=512
    )


def _call_avx512(name: str, x: Value, operand: Value) -> Value:
    code, bits = x.code, x.lanes * x.dtype.bits
    every_lane = code.constant(-1, DType.INT16 if x.lanes == 16 else DType.INT8)
    rounding = [code.constant(_CURRENT_ROUNDING, DType.INT32)] if bits == 512 else []
    suffix = "ps" if x.dtype is DType.FLOAT32 else "pd"
    return x.call(f"llvm.x86.avx512.mask.{name}.{suffix}.{bits}", x, operand, x, every_lane, *rounding)


def _by_register(emit: Callable[..., Value], *operands: Value, least_bits: int = 128) -> Value:
    """x86 intrinsics take whole registers, so pad the operands to `least_bits` or cut them to 512."""
    lanes, bits = operands[0].lanes, operands[0].dtype.bits
    width = min(max(lanes, least_bits // bits), 512 // bits)
    parts = [
        emit(*(operand.shuffle([(start + i) % lanes for i in range(width)]) for operand in operands))
        for start in range(0, lanes, width)
    ]
    return concatenate(parts).shuffle(range(lanes))


def approximate(name: str, x: Value) -> Value:
    """The GPU's "ex2" (2 ulp) or "rcp" (1 ulp): one instruction a lane. Subnormals count as 0."""
    lanes = [x.lane(number) for number in range(x.lanes)]
    return concatenate([lane.call(f"llvm.nvvm.{name}.approx.ftz.f", lane) for lane in lanes])
