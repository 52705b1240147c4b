"""A stand-in for one multiprocessor, in generated code: a block's threads as coroutines, and its memory.

Each warp runs as far as it can before the next one starts. Shared memory remembers who wrote each byte and
between which barriers, so a read that no barrier protects is a fault whatever the bytes hold.
"""

import ctypes
from contextlib import contextmanager
from enum import IntEnum
from functools import cache

import numpy as np
from llvmlite import ir

from autotune.runtime import jit
from autotune.runtime.host import host_isa
from schedules.cuda.knobs import WARP
from schedules.dtypes import DType
from schedules.lowering.code import Code, Pointer, Variable, new_module
from schedules.lowering.compiler import object_code
from schedules.lowering.values import Value

MOST_THREADS, MOST_REGIONS = 1024, 128
STACK_BYTES, SHARED_BYTES = 128 << 10, 512 << 10
CONTEXT_WORDS = 1024  # room for a ucontext_t
CONTEXT_LINK, CONTEXT_STACK, CONTEXT_STACK_SIZE = 1, 2, 4  # its words, on Linux
POISON = 0xFF

WORD, VOID, ADDRESS = ir.IntType(64), ir.VoidType(), ir.PointerType()

#: Rows of the table of regions. Each thread has a row of its own after these, for its stack arrays.
READABLE, WRITABLE, SHARED, LOCAL = range(4)


class Fault(IntEnum):
    OUT_OF_BOUNDS = 1
    MISALIGNED = 2
    UNWRITTEN_SHARED_MEMORY = 3
    RACE = 4
    DIVERGENT_WARP = 5  # some of its threads skipped a shuffle or a barrier
    DEADLOCK = 6  # some warps skipped a barrier


class KernelError(AssertionError):
    def __init__(self, fault, message):
        super().__init__(f"{fault.name} {message}")
        self.fault = fault


class Machine:
    """`symbols` has the functions that kernels call in place of the GPU's instructions."""

    def __init__(self):
        sizes = {
            **dict.fromkeys(("kernel", "words", "block", "thread", "epoch", "fault", "address"), 1),
            **dict.fromkeys(("stop", "offered", "received", "distance", "copying"), MOST_THREADS),
            "region_count": LOCAL + MOST_THREADS,
            "regions": (LOCAL + MOST_THREADS) * MOST_REGIONS * 2,
            "contexts": (MOST_THREADS + 1) * CONTEXT_WORDS,  # the last is the scheduler's
            "writer": SHARED_BYTES,  # epoch * MOST_THREADS + thread for each byte, or 0
        }
        self.state = {name: np.zeros(size, np.int64) for name, size in sizes.items()}
        self.shared = np.zeros(SHARED_BYTES, np.uint8)
        self._stacks = np.empty((MOST_THREADS, STACK_BYTES), np.uint8)
        contexts, libc = self.state["contexts"].reshape(-1, CONTEXT_WORDS), ctypes.CDLL(None)
        for context, stack in zip(contexts, self._stacks, strict=False):
            libc.getcontext(ctypes.c_void_p(context.ctypes.data))
            context[CONTEXT_LINK] = contexts[-1].ctypes.data
            context[[CONTEXT_STACK, CONTEXT_STACK_SIZE]] = stack.ctypes.data, STACK_BYTES
        module = _Emitter(self).module
        names = [function.name for function in module.functions if not function.is_declaration]
        self._library = jit.link(object_code(module, host_isa()), names)
        self.symbols = {name: self._library[name] for name in names}
        self._run_block = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self.symbols["run_block"])

    def allow(self, row, regions):
        """Set the (start, end) addresses that one kind of access may touch."""
        self.state["region_count"][row] = len(regions)
        self.state["regions"].reshape(-1, MOST_REGIONS, 2)[row, : len(regions)] = np.reshape(regions, (-1, 2))

    def launch(self, kernel, words, blocks, threads, shared_regions):
        """Run the blocks last to first, since a kernel may count on no order."""
        state, words = self.state, np.array(words, np.int64)
        state["kernel"][0], state["words"][0], state["fault"][0] = kernel, words.ctypes.data, 0
        self.allow(SHARED, shared_regions)
        used = max((end - self.shared.ctypes.data for _, end in shared_regions), default=0)
        for block in reversed(range(blocks)):
            state["block"][0], self.shared[:used], state["writer"][:used] = block, POISON, 0
            self._run_block(threads)
            if state["fault"][0]:
                place = f"in block {block}, thread {state['thread'][0]}, at {state['address'][0]:#x}"
                raise KernelError(Fault(state["fault"][0]), place)


machine = cache(Machine)


class _Emitter:
    """Every function takes and returns 64-bit words."""

    def __init__(self, machine):
        self._machine, self.module = machine, new_module(host_isa())
        self._emit_memory()
        self._emit_threads()
        self._emit_scheduler()

    @contextmanager
    def _function(self, name, parameters=0, returns=VOID):
        self.code = Code(self.module, host_isa(), name, ir.FunctionType(returns, [WORD] * parameters))
        yield [Value(self.code, raw, DType.INT64) for raw in self.code.function.args]
        if returns is VOID:
            self.code.finish()

    def _call(self, name, *arguments):
        self.code.call(name, VOID, *(self.code.index(argument).raw for argument in arguments))

    def _cell(self, name, index=0):
        return self.code.pointer(self.code.index(self._machine.state[name].ctypes.data + index * 8))

    def _get(self, name, index=0):
        return self._cell(name, index).load(DType.INT64)

    def _set(self, name, value, index=0):
        self._cell(name, index).store(self.code.index(value))

    def _context(self, thread):
        return self._cell("contexts", thread * CONTEXT_WORDS).address

    def _pause(self):
        self._call("swapcontext", self._context(self._get("thread")), self._context(MOST_THREADS))

    def _fail_if(self, condition, fault, address):
        with self.code.when(condition):
            self._set("fault", int(fault))
            self._set("address", address)
            self._pause()

    def _emit_memory(self):
        with self._function("check", 4) as (row, address, size, align):
            found = Variable(self.code.constant(0, DType.BOOL))
            for region in self.code.range(0, self._get("region_count", row)):
                start, end = (self._get("regions", (row * MOST_REGIONS + region) * 2 + n) for n in (0, 1))
                found.set(found.get() | ((start <= address) & (address + size <= end)))
            self._fail_if(~found.get(), Fault.OUT_OF_BOUNDS, address)
            self._fail_if((address & (align - 1)).differs(0), Fault.MISALIGNED, address)

        for verb, row in (("load", READABLE), ("store", WRITABLE)):
            with self._function(f"{verb}_global", 3) as access:
                self._call("check", row, *access)
            with self._function(f"{verb}_local", 3) as access:
                self._call("check", LOCAL + self._get("thread"), *access)
            with self._function(f"{verb}_shared", 3) as (address, size, align):
                self._call("check", SHARED, address, size, align)
                now, first = self._get("epoch") * MOST_THREADS, address - self._machine.shared.ctypes.data
                mine = now + self._get("thread")
                for byte in self.code.range(first, first + size):
                    writer = self._get("writer", byte)
                    self._fail_if((writer >= now) & writer.differs(mine), Fault.RACE, address)
                    if verb == "load":
                        self._fail_if(writer.equals(0), Fault.UNWRITTEN_SHARED_MEMORY, address)
                    else:
                        self._set("writer", mine, byte)

        with self._function("allow_local", 2) as (address, size):
            row = LOCAL + self._get("thread")
            count = self._get("region_count", row)
            for n, bound in enumerate((address, address + size)):
                self._set("regions", bound, (row * MOST_REGIONS + count) * 2 + n)
            self._set("region_count", count + 1, row)

        # Until the wait, the 16 bytes of a copy's target hold its source and the thread's previous target.
        with self._function("start_copy", 2) as (target, source):
            self._call("check", SHARED, target, 16, 16)
            self._call("check", READABLE, source, 16, 16)
            self.code.pointer(target).store(source)
            self.code.pointer(target + 8).store(self._get("copying", self._get("thread")))
            self._set("copying", target, self._get("thread"))
        with self._function("finish_copies"), self.code.forever() as loop:
            target = self._get("copying", self._get("thread"))
            loop.leave_if(target.equals(0))
            source, previous = (self.code.pointer(target + offset).load(DType.INT64) for offset in (0, 8))
            self._call("store_shared", target, 16, 16)
            self.code.pointer(target).store(self.code.pointer(source).load(DType.INT64, 2))
            self._set("copying", previous, self._get("thread"))

    def _emit_threads(self):
        """A thread's `stop` is the line of its shuffle, minus that of its barrier, or 0 when it has ended."""
        for name in ("thread", "block"):
            with self._function(f"{name}_index", returns=WORD):
                self.code.finish(self._get(name))
        with self._function("shuffle", 3, WORD) as (line, value, distance):
            thread = self._get("thread")
            for name, word in (("stop", line), ("offered", value), ("distance", distance)):
                self._set(name, word, thread)
            self._pause()
            self.code.finish(self._get("received", thread))
        with self._function("barrier", 1) as (line,):
            self._set("stop", -line, self._get("thread"))
            self._pause()
        with self._function("run_thread"):
            signature = ir.FunctionType(VOID, [WORD]).as_pointer()
            kernel = self.code.builder.inttoptr(self._get("kernel").raw, signature)
            self.code.builder.call(kernel, [self._get("words").raw])
            self._set("stop", 0, self._get("thread"))

    def _emit_scheduler(self):
        def check_together(threads, first, fault):
            for thread in threads:
                with self.code.when(self._get("stop", thread).differs(self._get("stop", first))):
                    self._set("fault", self.code.index(int(fault)))
                    self._set("thread", thread)
                    self.code.builder.ret_void()

        with self._function("run_block", 1) as (threads,):
            code = self.code
            start = Pointer(code, self.module.get_global("run_thread")).address
            self._set("epoch", 0)
            for thread in code.range(0, threads):
                self._call("makecontext", self._context(thread), start, 0)
                self._set("copying", 0, thread)
                self._set("region_count", 0, LOCAL + thread)
            with code.forever() as each_barrier:
                self._set("epoch", self._get("epoch") + 1)
                for first in code.range(0, threads, WARP):
                    with code.forever() as each_shuffle:
                        for thread in code.range(first, first + WARP):
                            self._set("thread", thread)
                            self._call("swapcontext", self._context(MOST_THREADS), self._context(thread))
                            with code.when(self._get("fault").differs(0)):
                                code.builder.ret_void()
                        check_together(code.range(first, first + WARP), first, Fault.DIVERGENT_WARP)
                        each_shuffle.leave_if(self._get("stop", first) <= 0)
                        for thread in code.range(first, first + WARP):
                            partner = thread ^ self._get("distance", thread)
                            with code.when((partner ^ thread) >= WARP):
                                self._set("fault", int(Fault.OUT_OF_BOUNDS))
                                code.builder.ret_void()
                            self._set("received", self._get("offered", partner), thread)
                check_together(code.range(0, threads, WARP), 0, Fault.DEADLOCK)
                each_barrier.leave_if(self._get("stop").equals(0))
