"""Between an element as memory holds it and as arithmetic sees it."""

from __future__ import annotations

from llvmlite import ir

from schedules.dtypes import DType
from schedules.lowering.values import Value, concatenate, where


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


def stored_type(dtype: DType) -> DType:
    """What loads and stores move: plain bits, for the types that are not computed in."""
    if dtype is DType.BOOL:
        return DType.UINT8
    return dtype if dtype.compute is dtype else DType.UINT16


def widen(stored: Value, dtype: DType) -> Value:
    if dtype is DType.FLOAT16:
        return stored.view(dtype).cast(DType.FLOAT32)
    if dtype is not DType.BFLOAT16:
        return stored.cast(dtype)
    if stored.code.isa.family != "ptx" or stored.lanes == 1:
        return (stored.cast(DType.UINT32) << 16).view(DType.FLOAT32)
    pairs = stored.view(DType.UINT32)  # a GPU register holds two, and each is one instruction away
    picks = [lane // 2 + lane % 2 * pairs.lanes for lane in range(stored.lanes)]
    return concatenate([pairs << 16, pairs & 0xFFFF0000]).shuffle(picks).view(DType.FLOAT32)


def narrow(value: Value, dtype: DType) -> Value:
    """Round once, to the nearest and ties to even."""
    if stored_type(dtype) is not DType.UINT16 or not dtype.is_float:
        return value.cast(dtype).cast(stored_type(dtype))
    if value.dtype is DType.FLOAT64:
        value = _round_to_odd(value)
    if dtype is DType.FLOAT16:
        return value.cast(dtype).view(DType.UINT16)
    if value.code.isa.family == "ptx" and value.code.isa.cpu != "sm_75":
        return _bfloat_pairs(value)
    bits = value.view(DType.UINT32)
    rounded = where(value.differs(value), 0x7FC00000, bits + ((bits >> 16) & 1) + 0x7FFF)
    return (rounded >> 16).cast(DType.UINT16)


def _round_to_odd(value: Value) -> Value:
    """The float32 that rounds on to 16 bits as the float64 itself would."""
    nearest = value.cast(DType.FLOAT32)
    back = nearest.cast(DType.FLOAT64)
    truncated = nearest.view(DType.UINT32) - (abs(back) > abs(value)).cast(DType.UINT32)
    return (truncated | back.differs(value).cast(DType.UINT32)).view(DType.FLOAT32)


def _bfloat_pairs(value: Value) -> Value:
    code, pair = value.code, ir.VectorType(_BFloat(), 2)
    halves = []
    for lane in range(0, value.lanes, 2):
        low, high = value.lane(lane), value.lane(min(lane + 1, value.lanes - 1))
        packed = code.call("llvm.nvvm.ff2bf16x2.rn", pair, high.raw, low.raw)
        halves.append(Value(code, code.builder.bitcast(packed, ir.IntType(32)), DType.UINT32))
    return concatenate(halves).view(DType.UINT16).shuffle(range(value.lanes))
