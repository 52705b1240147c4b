"""What a CUDA thread can do beyond arithmetic, as NVVM intrinsics."""

from __future__ import annotations

from collections.abc import Iterator

from llvmlite import ir

from schedules.dtypes import DType
from schedules.lowering.code import BYTE, Code, Pointer
from schedules.lowering.values import Value, concatenate
from schedules.target import Isa

GLOBAL, SHARED = 1, 3  # address spaces

_INT = ir.IntType(32)


def kernel(
    module: ir.Module, isa: Isa, name: str, parameters: int, block: int, cluster: int
) -> tuple[Code, Iterator[Value]]:
    """Start a kernel, and return its parameters. CuPy cannot launch clusters, so their size is built in."""
    code = Code(module, isa, name, ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * parameters))
    code.function.calling_convention = "ptx_kernel"
    notes = {"maxntidx": block} | ({"cluster_dim_x": cluster} if cluster > 1 else {})
    for key, number in notes.items():
        module.add_named_metadata("nvvm.annotations", [code.function, key, _INT(number)])
    return code, (Value(code, raw, DType.INT64) for raw in code.function.args)


def thread_index(code: Code) -> Value:
    return Value(code, code.call("llvm.nvvm.read.ptx.sreg.tid.x", _INT), DType.UINT32)


def block_index(code: Code) -> Value:
    return Value(code, code.call("llvm.nvvm.read.ptx.sreg.ctaid.x", _INT), DType.UINT32)


def exchange(value: Value, distance: int) -> Value:
    """The value of the thread in this warp whose index differs by the bit `distance`. All must call it."""
    if value.lanes > 1:
        return concatenate([exchange(value.lane(lane), distance) for lane in range(value.lanes)])
    if value.dtype.bits > 32:
        return exchange(value.view(DType.UINT32), distance).view(value.dtype)
    if value.dtype.bits < 32:
        return exchange(value.cast(DType.UINT32), distance).cast(value.dtype)
    word = value.view(DType.UINT32)
    raw = value.code.call("llvm.nvvm.shfl.sync.bfly.i32", _INT, _INT(-1), word.raw, _INT(distance), _INT(31))
    return word.like(raw).view(value.dtype)


def barrier(code: Code) -> None:
    code.call("llvm.nvvm.barrier0", ir.VoidType())


def cluster_arrive(code: Code) -> None:
    code.call("llvm.nvvm.barrier.cluster.arrive", ir.VoidType())


def cluster_wait(code: Code) -> None:
    code.call("llvm.nvvm.barrier.cluster.wait", ir.VoidType())


def shared_memory(code: Code, size_bytes: int | None) -> Pointer:
    """A new array in the block's shared memory, or with no size, what the launch asks for."""
    name = code.module.get_unique_name("shared")
    array = ir.GlobalVariable(code.module, ir.ArrayType(BYTE, size_bytes or 0), name, SHARED)
    array.type, array.align = ir.PointerType(addrspace=SHARED), 16
    if size_bytes is not None:
        array.linkage = "internal"
    return Pointer(code, array)


def in_block(pointer: Pointer, rank: Value) -> Pointer:
    """The same place in the shared memory of another block of the cluster."""
    code, generic = pointer.code, ir.PointerType()
    local = code.builder.addrspacecast(pointer.raw, generic)
    return Pointer(code, code.call("llvm.nvvm.mapa", generic, local, rank.raw))


def start_copy(shared: Pointer, source: Pointer) -> None:
    """Start moving 16 aligned bytes from global memory, without passing through registers (sm_80)."""
    shared.code.call("llvm.nvvm.cp.async.cg.shared.global.16", ir.VoidType(), shared.raw, source.raw)


def finish_copies(code: Code) -> None:
    code.call("llvm.nvvm.cp.async.wait.all", ir.VoidType())
