"""A program's results as one short formula, for people to read."""

from __future__ import annotations

from string import ascii_lowercase

from schedules.expr import Expr
from schedules.workload import Program

_WIDTH = 56
_SIGNS = {  # with how tightly each binds
    **{"less": ("<", 0), "less_equal": ("<=", 0), "equal": ("==", 0), "not_equal": ("!=", 0)},
    **{"add": ("+", 1), "subtract": ("-", 1), "multiply": ("*", 2), "divide": ("/", 2), "power": ("**", 4)},
}
_NEGATIVE, _ATOM = 3, 5


def _family(expr: Expr) -> tuple[str, Expr] | None:
    """The member of the softmax family that `expr` spells out, and its operand."""
    match expr:
        case Expr("multiply", _, (Expr("exp2"), Expr("divide", _, (_, Expr("mass", _, (_, peak, _)))))):
            return ("softmax", peak.args[0]) if peak.args else None
        case Expr("fma", _, (Expr("fma", _, (x, _, Expr("multiply", _, (Expr("peak"), _)))), _, _)):
            return "log_softmax", x
        case Expr("add", _, (Expr("peak", _, (x,)), Expr("log1p"))):
            return "logsumexp", x
    return None


def _shortened(text: str) -> str:
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def formula(program: Program) -> str:
    """Inputs are a, b, c and so on, and run-time scalars s0, s1."""
    spelt: dict[Expr, tuple[str, int]] = {}

    def operand(expr: Expr, least: int) -> str:
        text, binding = spelt[expr]
        return text if binding >= least else f"({text})"

    for expr in program.nodes:
        binding = _ATOM
        if expr.op == "load":
            text = ascii_lowercase[expr.index] if expr.index < len(ascii_lowercase) else f"x{expr.index}"
        elif not expr.args:
            text = f"s{expr.index}" if expr.op == "scalar" else f"{expr.value:g}"
        elif member := _family(expr):
            text = f"{member[0]}({operand(member[1], 0)})"
        elif expr.op == "cast":
            text, binding = spelt[expr.args[0]]
        elif expr.op == "negative":
            text, binding = f"-{operand(expr.args[0], _ATOM)}", _NEGATIVE
        elif expr.op in _SIGNS:
            sign, binding = _SIGNS[expr.op]
            left = operand(expr.args[0], binding if binding in (1, 2) else binding + 1)
            text = f"{left} {sign} {operand(expr.args[1], binding + 1)}"
        else:
            text = f"{expr.op}({', '.join(operand(arg, 0) for arg in expr.args)})"
        spelt[expr] = _shortened(text), binding
    return _shortened(", ".join(spelt[result][0] for result in program.results))
