"""Run a CUDA schedule on the host, from the very IR that becomes its PTX. Clusters are not emulated."""

import ctypes
import threading
from functools import cache, lru_cache

import numpy as np
from llvmlite import binding as llvm

from autotune.runtime import jit
from autotune.runtime.host import host_isa
from autotune.runtime.native.records import bits
from schedules.arithmetic import round_up
from schedules.workload import BROADCAST, STRIDED
from tests.gpu.machine import POISON, READABLE, WRITABLE, machine
from tests.gpu.retarget import retarget

GAP_BYTES = 1024  # between shared arrays, so that a step out of one does not land in the next

_lock = threading.Lock()  # there is one machine


@cache
def _unoptimising_compiler():
    """Compiling takes far longer than running, and LLVM's optimiser takes most of that."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    isa = host_isa()
    target = llvm.Target.from_triple(isa.triple)
    return target.create_target_machine(isa.cpu, isa.features, opt=0, reloc="pic", codemodel="small")


class Kernels:
    """One module's kernels, linked for the host."""

    def __init__(self, text):
        module = retarget(text, host_isa().triple)
        self._shared, address = [], machine().shared.ctypes.data
        imports = dict(machine().symbols)
        for name, size in sorted(module.shared_bytes.items(), key=lambda item: item[1] == 0):
            imports[name] = address = round_up(address + GAP_BYTES, 32) + 16
            self._shared.append((address, size))
            address += size
        with jit.lock:
            parsed = llvm.parse_assembly(module.text, llvm.create_context())
            parsed.verify()
            starters = [function.name for function in parsed.functions if function.name.startswith("enter_")]
            self._library = jit.link(_unoptimising_compiler().emit_object(parsed), starters, imports)

    def run(self, schedule, words):
        program = schedule.variant.program
        spans = _spans(schedule, words)
        scratch = words[len(spans) + program.scalar_count]
        spans.append((scratch, scratch + schedule.scratch_bytes))
        ctypes.memset(scratch, POISON, schedule.scratch_bytes)
        with _lock:
            machine().allow(READABLE, spans)
            machine().allow(WRITABLE, spans[len(program.inputs) :])
            for launch in schedule.launches:
                shared = [(start, start + (size or launch.shared_bytes)) for start, size in self._shared]
                kernel = self._library[f"enter_{launch.function}"]
                machine().launch(kernel, words, launch.blocks, launch.threads, shared)


def _spans(schedule, words):
    """From the lowest byte of each operand to just past its highest."""
    program, spans = schedule.variant.program, []
    extents, given = schedule.parameters[: program.rank], iter(schedule.parameters[program.rank :])
    for operand, address in zip(program.operands, words, strict=False):
        strides = [next(given) if letter == STRIDED else None for letter in operand.layout]
        reaches, dense = [], operand.dtype.bytes
        for letter, stride, extent in reversed(list(zip(operand.layout, strides, extents, strict=True))):
            if letter != BROADCAST:
                reaches.append((extent - 1) * (dense if stride is None else stride))
                dense *= extent
        lowest = address + sum(reach for reach in reaches if reach < 0)
        spans.append((lowest, lowest + sum(map(abs, reaches)) + operand.dtype.bytes))
    return spans


@lru_cache(maxsize=256)
def _kernels(emitter, variant):
    return Kernels(str(emitter(variant)))


def kernels(schedule):
    return _kernels(schedule.emitter, schedule.variant)


def run(schedule, arrays, scalars, linked=None):
    """A runner for `tests.cases`."""
    memory = np.empty(schedule.scratch_bytes + 64, np.uint8)
    addresses, scratch = [array.ctypes.data for array in arrays], round_up(memory.ctypes.data, 64)
    words = (*addresses, *map(bits, scalars), scratch, *schedule.parameters)
    (linked or kernels(schedule)).run(schedule, words)
