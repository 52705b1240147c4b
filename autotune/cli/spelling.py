"""Values as people type them, on the command line or in a workloads file."""

from __future__ import annotations

import re
from collections.abc import Collection

from schedules.dtypes import DType
from schedules.graph.primitives import as_dtype, suggestion

# No leading zeros, so that 1,024 is not silently read as (1, 24).
_INTEGER = re.compile(r"[-+]?(?:0|[1-9](?:_?[0-9]){0,18})")
_BRACKETED = re.compile(r"(?:torch\.size)?\(\[(.*)\]\)|\((.*)\)|\[(.*)\]|(.*)", re.DOTALL)


def choice(value: object, choices: Collection[str], name: str) -> str:
    """One of `choices`, in any letter case."""
    word = str(value).strip().lower()
    if word not in choices:
        raise ValueError(
            f"{name} must be one of {', '.join(choices)}, got {value!r}{suggestion(word, choices)}"
        )
    return word


def dtype(value: object) -> DType:
    word = re.sub(r"^(?:np|numpy|cupy|jnp)\.", "", str(value).strip().lower())
    if word in ("float", "f16", "i8", "u8"):  # NumPy would read the last three in bytes, not bits
        raise ValueError(
            f"dtype {value!r} means different things in different libraries: spell it out, as in float32"
        )
    return as_dtype(word)


def shape(value: object, name: str) -> tuple[int, ...]:
    """1024x768, 1024,768, (1024, 768) or a list."""
    extents = _integers(value)
    if extents is None or any(extent < 0 for extent in extents):
        raise ValueError(f"{name} must be whole numbers, such as 1024,768 or 1024x768, got {value!r}")
    return extents


def axis(value: object) -> int | tuple[int, ...] | None:
    if str(value).strip().lower() in ("none", "all"):
        return None
    axes = _integers(value)
    if axes is None:
        raise ValueError(f"axis must be a whole number, several such as 0,2, or none, got {value!r}")
    return axes[0] if len(axes) == 1 else axes


def number(value: object, name: str) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise ValueError(f"{name} must be a number, got {value!r}") from None


def _integers(value: object) -> tuple[int, ...] | None:
    """None for anything else. A list or an integer is read by way of its text."""
    text = str(value).strip().lower().replace("−", "-")
    match = _BRACKETED.fullmatch(text)
    assert match
    inside = "".join(match.groups("")).strip()
    if not inside:
        return () if text else None
    separator = next((pattern for pattern in ("[x×*]", ",") if re.search(pattern, inside)), r"\s+")
    words = [word.strip() for word in re.split(separator, inside.removesuffix(","))]
    return tuple(map(int, words)) if all(map(_INTEGER.fullmatch, words)) else None
