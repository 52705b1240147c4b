"""The arguments that several commands share."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Operator = Annotated[
    str | None,
    Argument(metavar="OP", help='An operator, such as softmax, or an expression, such as "gelu(x + b)".'),
]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="SHAPE", help="Such as 1024,1024. Give one for each array argument, in order."),
]
DTypes = Annotated[
    list[str] | None,
    Option("--dtype", metavar="DTYPE", help="For every array, or one for each.  [default: float32]"),
]
Axis = Annotated[str | None, Option("--axis", metavar="AXIS", help="Such as -1, or 0,2, or none for all.")]
Temperature = Annotated[float | None, Option("--temperature", metavar="T", help="Softmax's temperature.")]
MaskShape = Annotated[
    str | None, Option("--mask-shape", metavar="SHAPE", help="The shape of softmax's mask.")
]
ToShape = Annotated[str | None, Option("--to-shape", metavar="SHAPE", help="The shape that sum_to sums to.")]
Device = Annotated[str, Option("--device", metavar="cpu|cuda[:N]", help="Where the arrays are.")]
Target = Annotated[
    str | None,
    Option("--target", metavar="NAME", help="Other hardware to make code for, such as haswell or sm_90."),
]
Log = Annotated[
    Path | None,
    Option("--log", metavar="PATH", help="The log.  [default: $AUTOTUNE_LOG, else in your data directory]"),
]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]


def require(module: str, *, extra: str, by: str) -> None:
    if find_spec(module) is None:
        raise ImportError(
            f"{by} needs {module}: install autotune with its `{extra}` extra, or pip install {module}"
        )
