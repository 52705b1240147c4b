"""One line of the log, and the rule that names a winner."""

from __future__ import annotations

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, Literal, TypeVar, get_args

from schedules.passes import uniform
from schedules.records import workload_from_json, workload_key, workload_to_json
from schedules.space import Config
from schedules.target import CpuTarget, CudaTarget, Isa, Target
from schedules.workload import COLUMNS, Program, Workload

VERSION = 1
OK = "ok"

Cache = Literal["warm", "cold"]
#: A config is a "trial" once. The best are timed again in turn as "finalist"s, and one is the "winner".
Role = Literal["trial", "finalist", "winner"]
Rank = tuple[bool, str, float]

T = TypeVar("T")


class DamagedRecord(ValueError):
    """A line that is not a record."""


class NewerRecord(DamagedRecord):
    """A line in a later version of the format, whose fields may have other meanings."""


@dataclass(frozen=True)
class Setting:
    """All that must be equal for two times to be compared."""

    workload: Workload
    target: Target  # as `logged_target` leaves it
    revision: int
    cache: Cache


@dataclass(frozen=True)
class Timing:
    """Percentiles of the seconds that a call takes."""

    p50: float
    p90: float
    p99: float


@dataclass(frozen=True)
class Record:
    setting: Setting
    config: Config
    role: Role
    time: str  # ISO 8601 in UTC, so that later ones sort later
    label: str  # the call, for people to read
    status: str  # OK, or the kind of failure
    timing: Timing | None = None  # present exactly when the status is OK
    speedup: float | None = None  # over the default schedule, timed in turn with this one
    interval: tuple[float, float] | None = None  # holds the speed-up with 95% confidence
    error: str | None = None

    @property
    def cost(self) -> float | None:
        """The time, in units of the default's. Where the default fails, plain seconds must do."""
        if self.timing is None:
            return None
        return 1 / self.speedup if self.speedup else self.timing.p50

    def to_line(self) -> bytes:
        """The index reads the fields up to "p50" without parsing the line, so their order matters."""
        setting, target = self.setting, self.setting.target
        fields = {
            "version": VERSION,
            "key": key(setting.workload),
            "target": _target_to_json(target),
            "threads": target.threads if isinstance(target, CpuTarget) else None,
            "revision": setting.revision,
            "cache": setting.cache,
            "role": self.role,
            "time": self.time,
            "status": self.status,
            **(asdict(self.timing) if self.timing else dict.fromkeys(("p50", "p90", "p99"))),
            "speedup": self.speedup,
            "interval": self.interval,
            "error": self.error,
            "config": self.config,
            "label": self.label,
            "workload": workload_to_json(setting.workload),
        }
        return json.dumps(fields).encode() + b"\n"

    @staticmethod
    def from_line(line: bytes) -> Record:
        try:
            fields = json.loads(line, parse_float=_number)
            version = _typed(fields["version"], int)
            if version == VERSION:
                return _record_from_json(fields)
        except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
            raise DamagedRecord(f"{type(error).__name__}: {error}") from error
        kind = NewerRecord if version > VERSION else DamagedRecord
        raise kind(f"expected a record of version {VERSION}, got version {version}")


def rank(role: str, time: str, p50: float) -> Rank:
    """Greater is better: the latest named winner, or the fastest trial where no run got that far."""
    named = role == "winner"
    return named, time if named else "", -p50


def winner(records: Iterable[Record]) -> Record | None:
    """The record to use. It does not depend on the order of `records`."""
    ranked = [
        (rank(record.role, record.time, record.timing.p50), record) for record in records if record.timing
    ]
    best = max((standing for standing, _ in ranked), default=None)
    return max((record for standing, record in ranked if standing == best), key=Record.to_line, default=None)


def winners(records: Iterable[Record]) -> list[Record]:
    """The winner of each setting, in an order that does not depend on that of `records`."""
    rivals: dict[Setting, list[Record]] = defaultdict(list)
    for record in records:
        rivals[record.setting].append(record)
    found = filter(None, map(winner, rivals.values()))
    return sorted(found, key=lambda record: (record.label, record.to_line()))


def family(program: Program) -> str:
    """A name for the programs that do the same work in their innermost loop, and so can share configs."""
    operands = [f"{operand.dtype}{operand.layout[COLUMNS]}" for operand in program.operands]
    computed_once = set(uniform(program))
    text = " ".join(operands + [expr.op for expr in program.nodes if expr not in computed_once])
    return f"{program.kind}-{zlib.crc32(text.encode()):08x}"


@lru_cache(maxsize=256)
def key(workload: Workload) -> str:
    """FAMILY/EXTENTS/DIGEST: enough to find a workload's lines, and its neighbours', without parsing any."""
    return f"{family(workload.program)}/{'x'.join(map(str, workload.extents))}/{workload_key(workload)}"


def logged_target(target: Target) -> Target:
    """`target` less LLVM's feature list, which is long and changes with LLVM's version."""
    if isinstance(target, CudaTarget):
        return target
    return replace(target, isa=replace(target.isa, features=""))


_CPU_SIZES = ("l1_bytes", "l2_bytes", "l3_bytes")
_CUDA_SIZES = ("capability", "multiprocessors", "shared_bytes", "l2_bytes")


def _target_to_json(target: Target) -> dict[str, Any]:
    if isinstance(target, CudaTarget):
        return {"device": "cuda", **asdict(target)}
    isa = {"isa": target.isa.family, "triple": target.isa.triple, "cpu": target.isa.cpu}
    return {
        "device": "cpu",
        "name": target.name,
        **isa,
        **{name: getattr(target, name) for name in _CPU_SIZES},
    }


def _target_from_json(fields: Any, threads: Any) -> Target:
    name = _typed(fields["name"], str)
    if _one_of(fields["device"], ("cpu", "cuda")) == "cuda":
        _at_least(fields["capability"], 75)
        return CudaTarget(name, *(_at_least(fields[size], 1) for size in _CUDA_SIZES))
    isa = Isa(
        _one_of(fields["isa"], ("avx512", "avx2", "sse", "neon")),
        _typed(fields["triple"], str),
        _typed(fields["cpu"], str),
    )
    return CpuTarget(name, isa, _at_least(threads, 1), *(_at_least(fields[size], 0) for size in _CPU_SIZES))


def _record_from_json(fields: Any) -> Record:
    setting = Setting(
        _workload_from_text(json.dumps(fields["workload"])),
        _target_from_json(fields["target"], fields["threads"]),
        _typed(fields["revision"], int),
        _one_of(fields["cache"], get_args(Cache)),
    )
    if not all(
        isinstance(value, int | float | str | None) for value in _typed(fields["config"], dict).values()
    ):
        raise TypeError("expected a plain value for each knob")
    status = _typed(fields["status"], str)
    speedup, interval, error = (fields.get(name) for name in ("speedup", "interval", "error"))
    return Record(
        setting,
        fields["config"],
        _one_of(fields["role"], get_args(Role)),
        _typed(fields["time"], str),
        _typed(fields["label"], str),
        status,
        Timing(*(_positive(fields[name]) for name in ("p50", "p90", "p99"))) if status == OK else None,
        None if speedup is None else _positive(speedup),
        None if interval is None else (_positive(interval[0]), _positive(interval[1])),
        None if error is None else _typed(error, str),
    )


@lru_cache(maxsize=256)
def _workload_from_text(text: str) -> Workload:
    """Neighbouring lines share a workload, and decoding it is most of a line's cost."""
    return workload_from_json(json.loads(text))


def _number(text: str) -> float:
    """JSON has one kind of number, so a tool that rewrites a log may spell 2 as 2.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, got {value!r}")
    return value


def _at_least(value: Any, least: int) -> int:
    if not least <= _typed(value, int) < 2**63:
        raise ValueError(f"expected an integer of {least} or more, got {value}")
    return int(value)


def _one_of(value: Any, choices: tuple[str, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"expected one of {choices}, got {value!r}")
    return value


def _positive(value: Any) -> float:
    if isinstance(value, bool) or not 0 < value < math.inf:
        raise ValueError(f"expected a positive number, got {value!r}")
    return float(value)
