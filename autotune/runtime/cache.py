"""The kernel cache on disk: compiled code, filed under a hash of everything that shapes it."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

import llvmlite
import platformdirs

import schedules
from autotune.runtime import jit
from schedules.lowering import compiler
from schedules.schedule import Schedule, Variant

LIMIT_BYTES = 128 << 20

Kind = Literal["kernel", "runtime", "prediction"]

#: How many entries this process has compiled rather than found.
compiles: Counter[Kind] = Counter()

_CHECKSUM_BYTES = 32
_SHARDS = 16  # by the first digit of the name, so that trimming looks at few files


def compiled(schedule: Schedule[Any]) -> bytes:
    """A schedule's object code or PTX, from the cache if it is there."""
    return cached("kernel", _variant_json(schedule.variant), lambda: compile_schedule(schedule))


def compile_schedule(schedule: Schedule[Any]) -> bytes:
    """A schedule's object code or PTX, made afresh and not kept."""
    isa = schedule.variant.isa
    with jit.lock:
        if isa.family == "ptx":
            return compiler.assembly(schedule.emit(), isa).encode()
        return compiler.object_code(schedule.emit(), isa)


def cached(kind: Kind, key: object, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. `key` is JSON that covers all it depends on, beyond `schedules` and LLVM."""
    identity = [key, fingerprint(Path(schedules.__file__).parent), llvmlite.__version__, jit.LLVM_VERSION]
    name, place = f"{hashlib.sha256(json.dumps(identity).encode()).hexdigest()}.{kind}", folder()
    code = _read(place / name) if place else None
    if code is None:
        code = build()
        compiles[kind] += 1
        if place:
            with suppress(OSError):  # a read-only or full disk costs only the next process's time
                _write(place / name, code)
    return code


def folder() -> Path | None:
    """Where the cache is; nowhere, for a user who has no home directory and names no folder."""
    try:
        return Path(os.environ.get("AUTOTUNE_CACHE") or platformdirs.user_cache_dir("autotune")).expanduser()
    except RuntimeError:
        return None


@cache
def fingerprint(package: Path) -> str:
    """A hash of a package's source."""
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py"), key=str))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def _variant_json(variant: Variant[Any]) -> object:
    program = variant.program
    numbers = {expr: number for number, expr in enumerate(program.nodes)}
    return {
        "kind": program.kind,
        "inputs": [(operand.dtype, operand.layout) for operand in program.inputs],
        "outputs": [(operand.dtype, operand.layout) for operand in program.outputs],
        "nodes": [(expr.op, expr.dtype, [numbers[arg] for arg in expr.args], expr.value) for expr in numbers],
        "results": [numbers[expr] for expr in program.results],
        "isa": dataclasses.asdict(variant.isa),
        "knobs": (type(variant.knobs).__name__, dataclasses.asdict(variant.knobs)),
        "extents": variant.extents,
    }


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    """An entry's code, unless it is missing, is damaged, or could have been written by another user."""
    try:
        with path.open("rb") as file:
            status, checksum, code = os.fstat(file.fileno()), file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    trusted = status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if not trusted or checksum != _checksum(path, code):
        return None
    with suppress(OSError):
        os.utime(path)  # trimming spares what was used last
    return code


def _write(path: Path, code: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(path, code) + code)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _trim(path)


def _trim(newest: Path) -> None:
    """Hold a new entry's shard to its share of the limit. Other files in the folder are left alone."""
    stem = newest.name[0] + "[0-9a-f]" * 63
    entries = {path: path.stat() for kind in get_args(Kind) for path in newest.parent.glob(f"{stem}.{kind}*")}
    total_bytes = 0
    for path in sorted(entries, key=lambda path: entries[path].st_mtime_ns, reverse=True):
        total_bytes += entries[path].st_size
        if total_bytes > LIMIT_BYTES // _SHARDS:
            path.unlink(missing_ok=True)
