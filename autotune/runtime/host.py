"""What this machine is, and the other machines that code can be made for."""

from __future__ import annotations

import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Literal

from llvmlite import binding as llvm

from schedules.target import CpuTarget, CudaTarget, Isa, Target

KIB, MIB = 1 << 10, 1 << 20
MAX_THREADS = 256

Family = Literal["avx512", "avx2", "sse", "neon"]

#: The features that each family's code relies on, best family first.
_FAMILIES: dict[Family, set[str]] = {
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma", "f16c"},
    "sse": {"sse2"},
}

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"

#: By LLVM's name: the family, the triple, and the sizes of the three caches.
_CPUS: dict[str, tuple[Family, str, int, int, int]] = {
    "x86-64-v2": ("sse", _X86, 32 * KIB, 256 * KIB, 8 * MIB),
    "haswell": ("avx2", _X86, 32 * KIB, 256 * KIB, 8 * MIB),
    "skylake-avx512": ("avx512", _X86, 32 * KIB, MIB, 32 * MIB),
    "sapphirerapids": ("avx512", _X86, 48 * KIB, 2 * MIB, 96 * MIB),
    "znver3": ("avx2", _X86, 32 * KIB, 512 * KIB, 32 * MIB),
    "znver4": ("avx512", _X86, 32 * KIB, MIB, 32 * MIB),
    "znver5": ("avx512", _X86, 48 * KIB, MIB, 32 * MIB),
    "neoverse-n1": ("neon", _ARM, 64 * KIB, MIB, 32 * MIB),
    "neoverse-v2": ("neon", _ARM, 64 * KIB, 2 * MIB, 32 * MIB),
    "apple-m1": ("neon", "arm64-apple-darwin", 128 * KIB, 3 * MIB, 8 * MIB),
}

#: A typical card of each generation: T4, A100, A10, L40, H100 and B200.
_GPUS = {
    f"sm_{capability}": CudaTarget(f"sm_{capability}", capability, multiprocessors, shared_bytes, l2_bytes)
    for capability, multiprocessors, shared_bytes, l2_bytes in (
        (75, 40, 64 * KIB, 4 * MIB),
        (80, 108, 163 * KIB, 40 * MIB),
        (86, 72, 99 * KIB, 6 * MIB),
        (89, 142, 99 * KIB, 96 * MIB),
        (90, 132, 227 * KIB, 50 * MIB),
        (100, 148, 227 * KIB, 126 * MIB),
    )
}


def cpu_target(threads: int | None = None) -> CpuTarget:
    """This machine's CPU, with as many threads as the process may use, and `threads` at most."""
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise ValueError(f"threads must be a whole number, 1 or more, got {threads!r}")
    usable = min(int(threads or MAX_THREADS), _allowed_threads())
    return CpuTarget(_model_name(), host_isa(), usable, *_caches())


def named_target(name: str) -> Target:
    """Hardware that need not be present, by LLVM's name for it. A CPU gets this machine's thread count."""
    name = name.strip().lower()
    if name in _GPUS:
        return _GPUS[name]
    if name not in _CPUS:
        raise ValueError(f"target must be one of {', '.join([*_CPUS, *_GPUS])}, got {name!r}")
    family, triple, *sizes = _CPUS[name]
    if (family == "neon") == (host_isa().family == "neon"):
        triple = host_isa().triple  # so that the code can also run here
    return CpuTarget(name, Isa(family, triple, name), _allowed_threads(), *sizes)


@cache
def host_isa() -> Isa:
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if triple.startswith(("aarch64", "arm64")):
        return Isa("neon", triple, cpu)
    if not triple.startswith("x86_64"):
        raise RuntimeError(f"kernels need an x86-64 or 64-bit Arm CPU, but this is {triple}")
    features = llvm.get_host_cpu_features()
    family = next(family for family, needed in _FAMILIES.items() if all(map(features.get, needed)))
    return Isa(family, triple, cpu, features.flatten())


def _allowed_threads() -> int:
    setting = os.environ.get("AUTOTUNE_THREADS", "").strip() or str(MAX_THREADS)
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"AUTOTUNE_THREADS must be a whole number, 1 or more, got {setting!r}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(int(setting), cores, quota_cores(), MAX_THREADS)


@cache
def quota_cores(root: Path = Path("/")) -> int:
    """The tightest CPU quota of this process's control groups and their parents, in whole cores."""
    cores = float(MAX_THREADS)
    for group in _control_groups(root, "cpu"):
        limit = _read(group / "cpu.max").split() or [
            _read(group / f"cpu.cfs_{part}_us") for part in ("quota", "period")
        ]
        if limit[0].isdecimal():  # no limit is spelt "max" or "-1"
            cores = min(cores, int(limit[0]) / int(limit[1]))
    return max(1, math.floor(cores))  # one thread more would be throttled in the middle of a kernel


def memory_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the tightest limit of this process's control groups if that is less."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = [_read(group / name) for group in _control_groups(root, "memory") for name in names]
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical_bytes, *(int(limit) for limit in limits if limit.isdecimal())])


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of the groups that limit this process. Version 2 names no controllers, and has one tree."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            tree, group = root / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
            yield from (tree / folder for folder in (group, *group.parents))


@cache
def _model_name() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return f"{platform.machine()} {host_isa().cpu}"


@cache
def _caches() -> tuple[int, int, int]:
    sizes = {"1": 32 * KIB, "2": MIB, "3": 16 * MIB}  # for systems that do not tell
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = re.fullmatch(r"(\d+)K", _read(folder / "size"))
        if size and _read(folder / "type") != "Instruction":
            sizes[_read(folder / "level")] = int(size[1]) * KIB
    return sizes["1"], sizes["2"], sizes["3"]


def _read(path: Path) -> str:
    """A system file's text, or nothing where the system has no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
