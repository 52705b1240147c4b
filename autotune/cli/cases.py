"""A call described by its shapes: one command line's options, or one entry of a workloads file."""

from __future__ import annotations

import inspect
import math
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import autotune
from autotune.arguments import Call, Spec
from autotune.cli import other_runs, spelling
from autotune.runtime.devices import canonical_name
from autotune.tuning.labels import label
from autotune.work import Piece, Work
from schedules.dtypes import DType
from schedules.graph.functions import OPERATORS
from schedules.graph.primitives import suggestion

#: The keys of an entry that become keyword arguments: each one's command-line flag, and its reader.
_KEYWORDS: dict[str, tuple[str, Callable[[object], object]]] = {
    "axis": ("--axis", spelling.axis),
    "temperature": ("--temperature", lambda value: spelling.number(value, "temperature")),
    "mask": ("--mask-shape", lambda value: spelling.shape(value, "the mask's shape")),
    "shape": ("--to-shape", lambda value: spelling.shape(value, "the shape to sum to")),
}
_BY_OPERATOR = ("op", "inputs", "dtype", *_KEYWORDS)
_KEYS = (*_BY_OPERATOR, "kernels", "device", "calls", "threads", "loaded", "others")


@dataclass(frozen=True)
class Case:
    name: str  # its name in the file, or else empty
    work: Work
    op: str = ""  # an operator's name, or an expression; empty if the entry gives only its kernels
    arrays: tuple[Spec, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    calls: float = 1
    is_loaded: bool = False  # the program calls a kernel that it loaded for this work
    others: tuple[other_runs.Run, ...] = ()

    @cached_property
    def operator(self) -> Any:
        if not self.op:
            raise ValueError(f"{self.name} gives only its kernels, and this needs an op")
        return _operator(self.op)

    @cached_property
    def call(self) -> Call:
        return Call.of(self.operator, self.arrays, self.keywords)

    @property
    def label(self) -> str:
        return self.name or label(self.op, self.arrays, self.keywords)


def from_options(
    op: str | None,
    shapes: list[str] | None,
    dtypes: list[str] | None,
    axis: str | None,
    temperature: float | None,
    mask_shape: str | None,
    to_shape: str | None,
    device: str,
) -> Case:
    if op is None:
        raise ValueError("give an operator or an expression, such as: softmax --shape 1024,1024")
    given = {"dtype": dtypes, "axis": axis, "temperature": temperature, "mask": mask_shape, "shape": to_shape}
    entry = {"op": op, "inputs": shapes or []} | {
        key: value for key, value in given.items() if value is not None
    }
    flags = {"inputs": "--shape", "dtype": "--dtype"} | {key: flag for key, (flag, _) in _KEYWORDS.items()}
    return _case(entry, canonical_name(device), flags)


def from_file(path: Path, device: str) -> list[Case]:
    """The entries of a TOML file, in order. `device` is for those that name none."""
    try:
        document = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as that") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    cases = []
    for name, entry in _entries(document, ()):
        try:
            cases.append(replace(from_entry(entry, device), name=name))
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"{path}, {name or 'top level'}: {error}") from None
    if not cases:
        raise ValueError(
            f'{path} has no entries; one looks like: logits = {{ op = "softmax", inputs = [[64, 1000]] }}'
        )
    return cases


def from_entry(entry: object, device: str) -> Case:
    fields = _known_keys(entry)
    device = canonical_name(fields.get("device", device))
    if "kernels" in fields:
        case = Case("", Work(_pieces(fields["kernels"]), device))
    else:
        case = _case(fields, device, {key: key for key in _KEYS})
    calls = spelling.number(fields.get("calls", 1), "calls")
    if not 0 <= calls < math.inf:
        raise ValueError(f"calls must be 0 or more, got {fields['calls']!r}")
    threads, is_loaded = fields.get("threads"), fields.get("loaded", False)
    if threads is not None and (type(threads) is not int or threads < 1):
        raise ValueError(f"threads must be a whole number, 1 or more, got {threads!r}")
    if not isinstance(is_loaded, bool):
        raise ValueError(f"loaded must be true or false, got {is_loaded!r}")
    others = other_runs.from_json(fields.get("others", []), case.work.workloads)
    work = case.work._replace(threads=threads)
    return replace(case, work=work, calls=calls, is_loaded=is_loaded, others=others)


def _pieces(kernels: object) -> tuple[Piece, ...]:
    if not isinstance(kernels, list) or not kernels:
        raise ValueError(f"kernels must be a list of one workload or more, got {kernels!r:.80}")
    return tuple(map(Piece.from_json, kernels))


def _entries(value: object, names: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    """A table of tables is a group, and so is a list of them. Anything else has to be an entry."""
    members: list[tuple[object, object]] | None = None
    if isinstance(value, list) and all(isinstance(member, dict) for member in value):
        members = list(enumerate(value, 1))
    elif isinstance(value, dict) and not any(_is_field(key, member) for key, member in value.items()):
        members = list(value.items())
    if members is None:
        yield "/".join(names), value
    for name, member in members or ():
        yield from _entries(member, (*names, str(name)))


def _is_field(key: str, value: object) -> bool:
    key = key.strip().lower()
    if key == "kernels":  # which may also be the name of a group
        return isinstance(value, list) and any(isinstance(each, dict) and "nodes" in each for each in value)
    return key in ("op", "inputs") and not isinstance(value, dict)


def _known_keys(entry: object) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError(
            f'expected an entry such as {{ op = "softmax", inputs = [[64, 1000]] }}, got {entry!r}'
        )
    fields = {spelling.choice(key, _KEYS, "a key"): value for key, value in entry.items()}
    if len(fields) < len(entry):
        raise ValueError(f"a key is given twice among {', '.join(entry)}")
    if "kernels" in fields:
        for key in fields.keys() & _BY_OPERATOR:
            raise ValueError(f"an entry with kernels takes no {key}")
        return fields
    for key in ("op", "inputs"):
        if key not in fields:
            raise ValueError(f"{key} is missing")
    return fields


def _case(entry: Mapping[str, Any], device: str, names: Mapping[str, str]) -> Case:
    """`names` has the user's word for each key."""
    op = _op(entry["op"])
    parameters = inspect.signature(_operator(op)).parameters
    keywords = {key: read(entry[key]) for key, (_, read) in _KEYWORDS.items() if key in entry}
    for key in keywords.keys() - parameters.keys():
        raise ValueError(f"{op} takes no {names[key]}")
    if "mask" in keywords:
        keywords["mask"] = Spec(keywords["mask"], "bool", device)  # type: ignore[arg-type]
    wanted = [name for name, p in parameters.items() if p.default is p.empty and name not in keywords]
    if op in OPERATORS and "shape" in wanted:
        raise ValueError(f"{op} needs {names['shape']}, the shape to sum to")

    inputs = entry["inputs"]
    if not isinstance(inputs, list) or any(isinstance(each, int) for each in inputs):
        raise ValueError(f"inputs must be a list of shapes, such as [[64, 1000]], got {inputs!r}")
    if len(inputs) != len(wanted):
        raise ValueError(
            f"{op} needs a shape in {names['inputs']} for each of ({', '.join(wanted)}), got {len(inputs)}"
        )
    given = entry.get("dtype", "float32")
    dtypes = [spelling.dtype(each) for each in (given if isinstance(given, list) else [given])]
    if len(dtypes) == 1:
        dtypes = [DType.BOOL if name in ("condition", "mask") else dtypes[0] for name in wanted]
    if len(dtypes) != len(wanted):
        raise ValueError(
            f"give one {names['dtype']}, or one for each of ({', '.join(wanted)}), got {len(dtypes)}"
        )

    shapes = [spelling.shape(each, "a shape") for each in inputs]
    arrays = tuple(Spec(*pair, device) for pair in zip(shapes, dtypes, strict=True))
    call = Call.of(_operator(op), arrays, keywords)
    call.check_options()  # it plans the call, so shapes that do not fit together are refused too
    return Case("", Work.of(call), op, arrays, keywords)


def _op(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"op must be an operator's name or an expression, got {value!r}")
    name = value.strip().lower().replace("-", "_")
    if name in OPERATORS:
        return name
    if value.strip().isidentifier():
        raise ValueError(f"there is no operator {value.strip()!r}{suggestion(name, OPERATORS)}")
    return " ".join(value.split())


def _operator(op: str) -> Any:
    return getattr(autotune, op) if op in OPERATORS else autotune.fuse(op)
