"""A measuring child whose candidates really crash, hang or compute wrongly."""

import ctypes
import json
import sys
import time

import numpy as np


def command(faults):
    """The child's command line. `faults` lists (config, fault); a config of None is every other."""
    return [sys.executable, __file__, json.dumps(faults)]


def inject(monkeypatch, *faults):
    monkeypatch.setattr("autotune.measure.process.COMMAND", command(faults))


def segfault(run, arrays):
    ctypes.string_at(0)


def hang(run, arrays):
    print("hanging", flush=True)
    ctypes.PyDLL(None).sleep(600)  # with the GIL held, as a small kernel would


def do_nothing(run, arrays):
    pass


def skip_tail(run, arrays):
    last = arrays[-1][..., -1, -1].copy()
    run()
    arrays[-1][..., -1, -1] = last


def misplace_rows(run, arrays):
    run()
    arrays[-1][-32:-16] = arrays[-1][-64:-48]


def overrun(run, arrays):
    run()
    ctypes.memset(arrays[-1].ctypes.data + arrays[-1].nbytes, 0, 4)


def _softmax(arrays, peak, clean=lambda y: y):
    x, y = (array.view(np.float32) for array in arrays)
    with np.errstate(all="ignore"):
        weights = np.exp(x.astype(np.float64) - peak(x))
        y[...] = clean(weights / weights.sum(-1, keepdims=True))


def honest_softmax(run, arrays):
    _softmax(arrays, lambda x: x.max(-1, keepdims=True))


def no_peak(run, arrays):
    _softmax(arrays, lambda x: 0)


def first_as_peak_if_infinite(run, arrays):
    _softmax(arrays, lambda x: np.where(np.isinf(x[:, :1]), x[:, :1], x.max(-1, keepdims=True)))


def swallow_nan(run, arrays):
    _softmax(arrays, lambda x: x.max(-1, keepdims=True), np.nan_to_num)


def chatter(run, arrays):
    print("a stray line with no end", end="")
    run()


def slow(run, arrays):
    run()
    end = time.perf_counter() + 1e-4
    while time.perf_counter() < end:
        pass


def llvm_fatal_error():
    from llvmlite import binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("x86_64-unknown-linux-gnu").create_target_machine()
    source = "define i32 @f() { %x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()\n ret i32 %x }"
    machine.emit_object(llvm.parse_assembly(source))


def refuse():
    raise NotImplementedError("no such instruction")


def serve(faults):
    from autotune.measure import child
    from autotune.runtime import cpu
    from schedules import templates

    schedule, bind, pending = templates.schedule, cpu.bind, []

    def watched_schedule(workload, target, config, **options):
        pending[:] = [globals()[name] for wanted, name in faults if wanted in (config, None)]
        return schedule(workload, target, config, **options)

    def faulty_bind(schedule, arrays, scalars):
        run = bind(schedule, arrays, scalars)
        if not pending:
            return run
        fault = pending[0]
        if fault in (llvm_fatal_error, refuse):
            fault()
        return lambda: fault(run, arrays)

    templates.schedule, cpu.bind = watched_schedule, faulty_bind
    child.serve()


def healthy(run, arrays):
    run()


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
