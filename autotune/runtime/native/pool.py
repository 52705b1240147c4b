"""The thread pool's generated code.

A launch's tasks are cut into chunks, and each participant gets a contiguous share of them, so that repeated
calls find the same data in the same core's cache. A share is a *ticket*: one word that holds the launch's
thread count, the end of the share and its next chunk. The owner claims chunks from the front, and the
others, once their own are done, from the back. The caller waits only for chunks that were claimed, so a
worker that is asleep, or does not exist, costs it no time. And since it does wait for those, a successful
claim proves that the launch is still live.
"""

# No `from __future__ import annotations`: the fields' types are read at run time.
import itertools
import sys
import time
from typing import Any

from llvmlite import ir

from autotune.runtime.native import records
from autotune.runtime.native.function import Atomic, Function
from schedules.dtypes import DType
from schedules.lowering.code import Variable
from schedules.lowering.values import Index, Value, smaller, where
from schedules.schedule import CpuLaunch
from schedules.target import Isa

SPIN_NS = 60_000  # how long a worker waits for more work before it sleeps
WORTH_WAKING_NS = 60_000  # a shorter launch gains less from a sleeping worker than waking it costs
BURST_NS = 150_000  # short launches wake workers once they have come so long, which dwarfs what waking costs
STALL_NS = 200_000  # a wait this long is taken for a worker that has lost its core
REST_FACTOR, LONGEST_REST_NS = 10, 50_000_000  # after a stall, launches stay on one thread for a while

BLOCK_BYTES = 128  # two cache lines, which processors fetch together

_CHUNK_BITS = 24
_CHUNK_MASK = (1 << _CHUNK_BITS) - 1
_SPINS_PER_CLOCK = 16
_AFFINITY_WORDS = 16


@records.record
class _Pool:
    """The first block. It belongs to the caller that has set `taken`."""

    taken: Atomic
    resting_until_ns: int
    unhelped_ns: int  # when the last launch that found a worker asleep ended
    burst_ns: int  # when the first began of those that have followed each other closely


@records.record
class _Seat:
    """A participant's block. The caller is participant 0."""

    ticket: Atomic
    unfinished: Atomic  # how many of the share's chunks
    launch: int
    arguments: int


@records.record
class _Bed:
    """A worker's block that changes only when it sleeps or wakes."""

    asleep: Atomic
    lock: int
    thread_id: int
    avoided_core: int


def state_bytes(threads: int) -> int:
    return BLOCK_BYTES * (1 + 2 * threads)


def launch_record(launch: CpuLaunch, function: int, threads: int) -> records.Launch:
    grain = max(launch.grain, -(-launch.tasks // _CHUNK_MASK))
    chunks = -(-launch.tasks // grain)
    threads = min(threads, chunks)
    if threads < 2:
        return records.Launch(function, launch.tasks, grain, [])
    # Rounding up favours the caller, which starts first.
    bounds = [-(-chunks * number // threads) for number in range(threads + 1)]
    tickets = [
        (threads << _CHUNK_BITS | end) << _CHUNK_BITS | first for first, end in itertools.pairwise(bounds)
    ]
    return records.Launch(function, launch.tasks, grain, tickets)


def emit(module: ir.Module, isa: Isa) -> None:
    """Define `launch(record, arguments)` and `work(worker, thread_id)`, over the zeroed memory at `pool`."""
    _emit_clock(Function(module, isa, "clock_ns", 0))
    _emit_drain(Function(module, isa, "drain", 2))
    _emit_wake(Function(module, isa, "wake", 1))
    _emit_launch(Function(module, isa, "launch", 2))
    _emit_work(Function(module, isa, "work", 2))


def _seat(code: Function, participant: Index) -> Any:
    return code.record(_Seat, code.symbol("pool") + (2 * participant + 1) * BLOCK_BYTES)


def _bed(code: Function, worker: Index) -> Any:
    return code.record(_Bed, code.symbol("pool") + (2 * worker + 2) * BLOCK_BYTES)


def _next(ticket: Value) -> Value:
    return ticket & _CHUNK_MASK


def _end(ticket: Value) -> Value:
    return (ticket >> _CHUNK_BITS) & _CHUNK_MASK


def _threads(ticket: Value) -> Value:
    return ticket >> (2 * _CHUNK_BITS)


def _has_work(ticket: Value) -> Value:
    return _next(ticket) < _end(ticket)


def _emit_clock(code: Function) -> None:
    moment = code.stack_words(2)
    code.invoke("clock_gettime", time.CLOCK_MONOTONIC, moment.address)
    code.leave(moment[0] * 1_000_000_000 + moment[1])


def _emit_drain(code: Function) -> None:
    """Run what is left of every share, beginning with the participant's own."""
    participant, threads = code.parameters
    for distance in code.range(0, threads):
        seat = _seat(code, (participant + distance) % threads)
        stealing = code.index(distance).differs(0)
        finished = Variable(code.index(0))
        with code.forever() as claims:
            ticket = seat.ticket.get()
            claims.leave_if(~_has_work(ticket) | (participant >= _threads(ticket)))
            claimed = where(stealing, ticket - (1 << _CHUNK_BITS), ticket + 1)
            with code.when(seat.ticket.replace(ticket, claimed)):
                launch = code.record(records.Launch, seat.launch)
                begin = where(stealing, _end(claimed), _next(ticket)) * launch.grain
                end = smaller(begin + launch.grain, launch.tasks)
                code.invoke_at(launch.function, seat.arguments, begin, end, participant)
                finished.set(finished.get() + 1)
        with code.when(finished.get().differs(0)):
            seat.unfinished.subtract(finished.get())
    code.leave()


def _emit_launch(code: Function) -> None:
    address, arguments = code.parameters
    launch, pool = code.record(records.Launch, address), code.record(_Pool, code.symbol("pool"))
    threads = launch.tickets.count

    def run_alone() -> None:
        code.invoke_at(launch.function, arguments, 0, launch.tasks, 0)
        code.leave()

    with code.when(threads.equals(0)):
        run_alone()
    with code.when(pool.taken.exchange(1).differs(0)):
        run_alone()
    with code.when(pool.resting_until_ns.differs(0), likely=False):
        with code.when(code.invoke("clock_ns") < pool.resting_until_ns):
            pool.taken.set(0)
            run_alone()
        pool.resting_until_ns = 0

    for participant, ticket in launch.tickets.numbered():
        seat = _seat(code, participant)
        seat.launch, seat.arguments = address, arguments
        seat.unfinished.set(_end(ticket) - _next(ticket))
        seat.ticket.set(ticket)
    start_ns = code.invoke("clock_ns")
    code.builder.fence("seq_cst")  # either a worker sees its ticket, or this thread sees that it sleeps

    # A short launch wakes workers only in a burst, when they will be in time for the launches after it.
    # The few launches of one call are not yet a burst.
    found_sleeper = Variable(code.constant(0, DType.BOOL))
    for worker in code.range(1, threads):
        with code.when(_bed(code, worker).asleep.get().differs(0), likely=False):
            found_sleeper.set(1)
            with code.when(start_ns - pool.unhelped_ns >= SPIN_NS // 2):
                pool.burst_ns = start_ns
            with code.when(launch.is_long.differs(0) | (start_ns - pool.burst_ns > BURST_NS)):
                code.invoke("wake", worker)

    code.invoke("drain", 0, threads)
    _await_others(code, pool, threads, start_ns)
    with code.when(found_sleeper.get(), likely=False):
        pool.unhelped_ns = code.invoke("clock_ns")
        launch.is_long = (pool.unhelped_ns - start_ns > WORTH_WAKING_NS).cast(DType.INT64)
    pool.taken.set(0)
    code.leave()


def _await_others(code: Function, pool: Any, threads: Value, start_ns: Value) -> None:
    """Wait for the chunks that others claimed. If working alone had been quicker, do so for a while."""
    spins, idle_since_ns = Variable(code.index(0)), Variable(code.index(0))
    for participant in code.range(0, threads):
        with code.forever() as waiting:
            waiting.leave_if(_seat(code, participant).unfinished.get().equals(0))
            code.pause()
            spins.set(spins.get() + 1)
            with code.when((spins.get() % (4 * _SPINS_PER_CLOCK)).equals(0), likely=False):
                now_ns = code.invoke("clock_ns")
                with code.when(idle_since_ns.get().equals(0)):
                    idle_since_ns.set(now_ns)
                with code.when(now_ns - idle_since_ns.get() > STALL_NS):
                    code.invoke("sched_yield")  # the worker may be queued for this very core
    with code.when(idle_since_ns.get().differs(0), likely=False):
        now_ns = code.invoke("clock_ns")
        waited_ns, worked_ns = now_ns - idle_since_ns.get(), idle_since_ns.get() - start_ns
        with code.when((waited_ns > STALL_NS) & (waited_ns > worked_ns * (threads - 1))):
            pool.resting_until_ns = now_ns + smaller(waited_ns * REST_FACTOR, LONGEST_REST_NS)


def _emit_wake(code: Function) -> None:
    bed = _bed(code, *code.parameters)
    code.leave_if(bed.asleep.exchange(0).equals(0))
    if sys.platform == "linux":
        # Linux likes to wake a thread on its waker's core, where it is of no use: take that core from it.
        core = code.invoke("sched_getcpu", returns=DType.INT32)
        with code.when(core.differs(bed.avoided_core) & (core >= 0) & (core < 64 * _AFFINITY_WORDS)):
            bed.avoided_core = core
            cores, size = code.stack_words(_AFFINITY_WORDS), _AFFINITY_WORDS * records.WORD_BYTES
            with code.when(
                code.invoke("sched_getaffinity", 0, size, cores.address, returns=DType.INT32) >= 0
            ):
                cores[core // 64] &= ~(code.index(1) << (core % 64))
                code.invoke("sched_setaffinity", bed.thread_id, size, cores.address)
    code.invoke("PyThread_release_lock", bed.lock)
    code.leave()


def _emit_work(code: Function) -> None:
    """A worker's whole life. It never takes the GIL."""
    worker, thread_id = code.parameters
    seat, bed = _seat(code, worker), _bed(code, worker)
    bed.thread_id, bed.avoided_core = thread_id, -1
    bed.lock = code.invoke("PyThread_allocate_lock")
    code.leave_if(bed.lock.equals(0))
    code.invoke("PyThread_acquire_lock", bed.lock, 1)
    with code.forever():
        bed.asleep.exchange(1)
        code.builder.fence("seq_cst")
        must_sleep = Variable(~_has_work(seat.ticket.get()))
        with code.when(~must_sleep.get()):
            must_sleep.set(bed.asleep.exchange(0).equals(0))  # a caller was first, and will release the lock
        with code.when(must_sleep.get()):
            code.invoke("PyThread_acquire_lock", bed.lock, 1)

        deadline_ns = Variable(code.index(0))
        with code.forever() as awake:
            for _ in code.range(0, _SPINS_PER_CLOCK):
                ticket = seat.ticket.get()
                with code.when(_has_work(ticket)):
                    code.invoke("drain", worker, _threads(ticket))
                    deadline_ns.set(0)
                code.pause()
            now_ns = code.invoke("clock_ns")
            with code.when(deadline_ns.get().equals(0)):
                deadline_ns.set(now_ns + SPIN_NS)
            awake.leave_if(now_ns > deadline_ns.get())
    code.leave()
