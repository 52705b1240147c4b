"""Typed scalars and vectors whose Python operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from llvmlite import ir

from schedules.dtypes import DType

if TYPE_CHECKING:
    from schedules.lowering.code import Code

#: An integer that is known either now or at run time. Arithmetic on known ones is Python's own.
Index: TypeAlias = "int | Value"

_FLOATS = {DType.FLOAT16: ir.HalfType(), DType.FLOAT32: ir.FloatType(), DType.FLOAT64: ir.DoubleType()}


def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    """bfloat16 is held as its bits, and bool as one bit."""
    element = _FLOATS.get(dtype) or ir.IntType(1 if dtype is DType.BOOL else dtype.bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def mangled(dtype: DType, lanes: int) -> str:
    """A type as the names of overloaded intrinsics spell it."""
    element = f"f{dtype.bits}" if dtype in _FLOATS else str(llvm_type(dtype))
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(type: ir.Type, text: str) -> ir.Constant:
    """A constant from its text, which llvmlite would otherwise repeat for every lane."""
    constant = ir.FormattedConstant(ir.IntType(1), text)
    constant.type = type
    return constant


Operator: TypeAlias = "Callable[[Value, Value | float], Value]"


def _arithmetic(floating: str, signed: str, unsigned: str, neutral: int | None = None) -> Operator:
    def emit(left: Value, right: Value | float) -> Value:
        if isinstance(right, int) and right == neutral and not left.dtype.is_float:
            return left
        a, b = left.with_others(right)
        name = floating if a.dtype.is_float else signed if a.dtype.is_signed else unsigned
        return a.like(getattr(a.code.builder, name)(a.raw, b.raw))

    return emit


def _reflected(operator: Operator) -> Operator:
    return lambda right, left: operator(right.with_others(left)[1], right)


def _comparison(sign: str) -> Operator:
    def emit(left: Value, right: Value | float) -> Value:
        a, b = left.with_others(right)
        builder = a.code.builder
        if a.dtype.is_float:
            compare = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if a.dtype.is_signed else builder.icmp_unsigned
        return a.like(compare(sign, a.raw, b.raw), DType.BOOL)

    return emit


@dataclass(eq=False, slots=True)
class Value:
    """One lane or several. Arithmetic is IEEE's, never fused or reordered, and integers wrap.

    A Python number takes the type of the value beside it, and one lane spreads over many.
    """

    code: Code
    raw: ir.Value
    dtype: DType
    lanes: int = 1

    __add__ = __radd__ = _arithmetic("fadd", "add", "add", neutral=0)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul", "mul", neutral=1)
    __sub__ = _arithmetic("fsub", "sub", "sub", neutral=0)
    __truediv__ = _arithmetic("fdiv", "", "")
    __floordiv__ = _arithmetic("", "udiv", "udiv", neutral=1)  # of numbers that are not negative
    __mod__ = _arithmetic("", "urem", "urem")  # likewise
    __and__ = __rand__ = _arithmetic("", "and_", "and_")
    __or__ = __ror__ = _arithmetic("", "or_", "or_")
    __xor__ = _arithmetic("", "xor", "xor")
    __lshift__ = _arithmetic("", "shl", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __rsub__ = _reflected(__sub__)
    __rtruediv__ = _reflected(__truediv__)
    __rfloordiv__ = _reflected(__floordiv__)
    __rmod__ = _reflected(__mod__)
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth until the kernel runs")

    def __neg__(self) -> Value:
        return self.like(self.code.builder.fneg(self.raw)) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype is DType.BOOL else -1)

    def __abs__(self) -> Value:
        if self.dtype.is_float:
            return self.intrinsic("fabs")
        return where(self < 0, -self, self) if self.dtype.is_signed else self

    def like(self, raw: ir.Value, dtype: DType | None = None) -> Value:
        return Value(self.code, raw, dtype or self.dtype, self.lanes)

    def constant(self, number: float) -> Value:
        """A number with this value's type and lanes."""
        return self.code.constant(number, self.dtype, self.lanes)

    def with_others(self, *others: Value | float) -> list[Value]:
        """This value and the others, all with one type and number of lanes."""
        lanes = max([self.lanes, *(other.lanes for other in others if isinstance(other, Value))])
        values = [
            other.spread(lanes) if isinstance(other, Value) else self.code.constant(other, self.dtype, lanes)
            for other in (self, *others)
        ]
        assert all(value.dtype is self.dtype for value in values), [value.dtype for value in values]
        return values

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """Call an LLVM intrinsic, such as "sqrt" or "fma", whose arguments and result have one type."""
        first, *rest = self.with_others(*others)
        return first.call(f"llvm.{name}.{mangled(first.dtype, first.lanes)}", first, *rest)

    def call(self, name: str, *arguments: Value) -> Value:
        """Call a function that returns this value's type."""
        return self.like(self.code.call(name, self.raw.type, *(argument.raw for argument in arguments)))

    def cast(self, dtype: DType) -> Value:
        """Convert as C does. Rounding to and from the 16-bit floats is `storage`'s job."""
        if dtype is self.dtype:
            return self
        if dtype is DType.BOOL:
            return self.differs(0)
        source = self.dtype
        if source.is_float and dtype.is_float:
            name = "fpext" if dtype.bits > source.bits else "fptrunc"
        elif source.is_float:
            name = "fptosi" if dtype.is_signed else "fptoui"
        elif dtype.is_float:
            name = "sitofp" if source.is_signed else "uitofp"
        else:
            name = "trunc" if dtype.bits < source.bits else "sext" if source.is_signed else "zext"
        return self.like(getattr(self.code.builder, name)(self.raw, llvm_type(dtype, self.lanes)), dtype)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.bits // dtype.bits
        return Value(self.code, self.code.builder.bitcast(self.raw, llvm_type(dtype, lanes)), dtype, lanes)

    def spread(self, lanes: int) -> Value:
        """Copy one lane into all."""
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        return self.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes by number. Those of `other` follow this value's."""
        if list(picks) == list(range(self.lanes)):
            return self
        builder, first = self.code.builder, self._as_vector()
        if len(picks) == 1 and other is None:
            return Value(self.code, builder.extract_element(first, ir.IntType(32)(picks[0])), self.dtype)
        mask = llvm_type(DType.INT32, len(picks))(list(picks))
        raw = builder.shuffle_vector(first, first if other is None else other._as_vector(), mask)
        return Value(self.code, raw, self.dtype, len(picks))

    def lane(self, number: int) -> Value:
        return self.shuffle([number])

    def _as_vector(self) -> ir.Value:
        if self.lanes > 1:
            return self.raw
        empty = literal(ir.VectorType(self.raw.type, 1), "poison")
        return self.code.builder.insert_element(empty, self.raw, ir.IntType(32)(0))


def where(condition: Value, chosen: Value | float, other: Value | float) -> Value:
    if isinstance(chosen, Value):
        a, b = chosen.with_others(other)
    else:
        assert isinstance(other, Value)
        b, a = other.with_others(chosen)
    lanes = max(a.lanes, condition.lanes)
    a, b = a.spread(lanes), b.spread(lanes)
    return a.like(a.code.builder.select(condition.raw, a.raw, b.raw))


def from_lanes(scalars: Sequence[Value]) -> Value:
    code, dtype = scalars[0].code, scalars[0].dtype
    raw = literal(llvm_type(dtype, len(scalars)), "poison")
    for lane, scalar in enumerate(scalars):
        raw = code.builder.insert_element(raw, scalar.raw, ir.IntType(32)(lane))
    return Value(code, raw, dtype, len(scalars))


def concatenate(parts: Sequence[Value]) -> Value:
    """Join a power-of-two number of equal vectors."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].lanes == 1:
        return from_lanes(parts)
    low, high = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def smaller(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    condition = a < b
    assert isinstance(condition, Value)
    return where(condition, a, b)
