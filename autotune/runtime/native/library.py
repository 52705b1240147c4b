"""Link the generated run time, and hand its functions to Python."""

from __future__ import annotations

import ctypes
import dataclasses
import importlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from autotune.runtime import cache, jit
from autotune.runtime.host import MAX_THREADS, host_isa
from autotune.runtime.native import pool, python
from schedules.lowering import compiler
from schedules.lowering.code import new_module

_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02

#: Positions in NumPy's table of C functions, which its ABI fixes.
_NUMPY_FUNCTIONS = {"PyArray_Return": 76, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}

_OBJECTS: dict[str, object] = {"None": None, "True": True, "float": float, "tuple": tuple}
_OBJECTS |= {"ndarray": np.ndarray, "uint8": np.dtype(np.uint8)}


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _numpy_functions() -> dict[str, int]:
    table = python.capsule_words(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return {name: table[position] for name, position in _NUMPY_FUNCTIONS.items()}


def _compile() -> bytes:
    from autotune.runtime.native import entry

    module = new_module(_isa)
    pool.emit(module, _isa)
    entry.emit(module, _isa)
    return compiler.object_code(module, _isa)


# This code has no use for vectors, and so one cached copy serves every CPU of an architecture.
_isa = dataclasses.replace(host_isa(), cpu="generic", features="")
_memory = ctypes.create_string_buffer(pool.state_bytes(MAX_THREADS) + pool.BLOCK_BYTES)
_pool_address = -(-ctypes.addressof(_memory) // pool.BLOCK_BYTES) * pool.BLOCK_BYTES
_spare_arena = ctypes.c_void_p()
_addresses = {"pool": _pool_address, "spare_arena": ctypes.addressof(_spare_arena)}
_library = jit.link(
    cache.cached("runtime", [cache.fingerprint(Path(__file__).parent), _isa.triple, sys.version], _compile),
    ("entry", "work"),
    {**_addresses, **{name: id(value) for name, value in _OBJECTS.items()}, **_numpy_functions()},
)
_definition = _MethodDefinition(b"entry", _library["entry"], _FASTCALL_WITH_KEYWORDS)
_new_function = python.api_function(
    "PyCFunction_NewEx",
    ctypes.py_object,
    ctypes.POINTER(_MethodDefinition),
    ctypes.py_object,
    ctypes.c_void_p,
)
_work = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(_library["work"])
_workers: list[threading.Thread] = []

# Workers and entry points outlive this module when the interpreter exits, so these are never freed.
python.api_function("Py_IncRef", None, ctypes.py_object)((_memory, _library, _definition, _OBJECTS))


def new_entry(state: list[Any]) -> Callable[..., Any]:
    """A built-in function that runs the native entry on `state`."""
    function: Callable[..., Any] = _new_function(_definition, state, None)
    return function


def start_workers(threads: int) -> None:
    """Grow the pool until `threads` can take part in a launch, the caller among them."""
    if len(_workers) + 1 >= threads:
        return
    # Where no more threads can be started, callers run the missing workers' shares themselves.
    with jit.lock, suppress(RuntimeError):
        for number in range(len(_workers) + 1, threads):
            worker = threading.Thread(target=_serve, args=(number,), name=f"autotune-{number}", daemon=True)
            worker.start()
            _workers.append(worker)


def _serve(number: int) -> None:
    _work(number, threading.get_native_id())


def _forget_workers() -> None:
    ctypes.memset(_memory, 0, len(_memory))
    _workers.clear()


os.register_at_fork(after_in_child=_forget_workers)
