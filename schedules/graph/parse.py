"""Text such as "gelu(x + b)" to a function on Tensors. Python parses it; nothing evaluates it."""

from __future__ import annotations

import ast
import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from schedules.dtypes import DType
from schedules.graph import limits, syntax
from schedules.graph.functions import OPERATORS
from schedules.graph.primitives import suggestion
from schedules.graph.trace import signature

#: A part of the text, ready to be traced on the arguments.
Term = Callable[[Mapping[str, Any]], Any]

_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
_MODULES = ("np", "numpy", "at", "autotune")  # np.exp(x), pasted from a program, reads as exp(x)
_SIGNS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"},
    **{ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"},
    **{ast.Eq: "equal", ast.NotEq: "not_equal", ast.USub: "negative", ast.UAdd: "positive"},
    **{ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.Invert: "invert"},
}
_ADVICE: dict[type, str] = {
    ast.BitXor: "; a power is written **",
    ast.BoolOp: "; join conditions with & or |",
    ast.Not: "; negate a condition with ~",
    ast.IfExp: "; use where(condition, a, b)",
    ast.Compare: "; write a < x < b as (a < x) & (x < b)",
}


def parse(text: str) -> Callable[..., Any]:
    """The function's parameters are the names in the text, in order of first appearance."""
    limits.CHARACTERS.check(len(text))
    source = " ".join(text.removeprefix("\ufeff").split())
    reader = _Reader(source)
    body = reader.read(_tree(source), 0)
    names = sorted(reader.names, key=reader.names.__getitem__)
    limits.ARRAYS.check(len(names))
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def function(*args: Any, **kwargs: Any) -> Any:
        return body(parameters.bind(*args, **kwargs).arguments)

    function.__name__ = function.__qualname__ = function.__doc__ = source
    function.__signature__ = parameters  # type: ignore[attr-defined]
    return function


def _tree(source: str) -> ast.expr:
    if "#" in source:  # lines have been joined, so a comment would swallow those after it
        raise ValueError(f"cannot read {source!r:.80}: an expression takes no comments")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        if "too many nested" in reason:
            limits.NESTING.refuse()
        raise ValueError(f"cannot read {source!r:.80}: {reason}") from None
    except (RecursionError, MemoryError):  # how Python's parser says that its stack is full
        limits.DEPTH.refuse()


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self.names: dict[str, int] = {}  # where each first appears

    def _refusal(self, tree: ast.AST, reason: str) -> ValueError:
        return ValueError(f"cannot fuse {ast.get_source_segment(self._source, tree)!r:.80}: {reason}")

    def read(self, tree: ast.expr, nesting: int) -> Term:
        limits.NESTING.check(nesting)
        match tree:
            case ast.Constant(bool() | int() | float() as number):
                limits.INTEGER_BITS.check(number.bit_length() if isinstance(number, int) else 0)
                return lambda _: number
            case ast.Constant(str() | None as option):
                return lambda _: option
            case ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy" | "math"), name) if (
                name in _CONSTANTS
            ):
                return lambda _: _CONSTANTS[name]
            case ast.Name(name):
                self.names[name] = min(self.names.get(name, tree.col_offset), tree.col_offset)
                return lambda arguments: arguments[name]
            case ast.Tuple(members) if members or nesting:
                terms = [self.read(member, nesting + 1) for member in members]
                return lambda arguments: tuple(term(arguments) for term in terms)
            case ast.BinOp():
                return self._chain(tree, nesting)
            case ast.UnaryOp(sign, operand):
                op, term = self._sign(tree, sign), self.read(operand, nesting + 1)
                return lambda arguments: syntax.operate(op, term(arguments))
            case ast.Compare(left, [sign], [right]):
                op, terms = self._sign(tree, sign), [self.read(side, nesting + 1) for side in (left, right)]
                return lambda arguments: syntax.operate(op, *(term(arguments) for term in terms))
            case ast.Subscript(operand, index):
                parts = tuple(map(self._index, index.elts if isinstance(index, ast.Tuple) else [index]))
                term = self.read(operand, nesting + 1)
                return lambda arguments: syntax.call("getitem", (term(arguments), parts), {})
            case ast.Call():
                return self._call(tree, nesting)
        raise self._refusal(
            tree, "expected names, numbers, operators and functions" + _ADVICE.get(type(tree), "")
        )

    def _sign(self, tree: ast.expr, sign: ast.AST) -> str:
        if type(sign) not in _SIGNS:
            known = "the operators are + - * / **, comparisons, and & | ~ on conditions"
            raise self._refusal(tree, known + _ADVICE.get(type(sign), ""))
        return _SIGNS[type(sign)]

    def _index(self, tree: ast.expr) -> object:
        match tree:
            case ast.Constant(value) if value is None or value is ...:
                return value
            case ast.Slice(None, None, None):
                return slice(None)
        raise self._refusal(tree, "an index takes only None, : and ...")

    def _chain(self, tree: ast.expr, nesting: int) -> Term:
        """a + b + c + ... is a deep tree, but it is not nested."""
        links: list[tuple[str, Term]] = []
        while isinstance(tree, ast.BinOp):
            links.append((self._sign(tree, tree.op), self.read(tree.right, nesting + 1)))
            limits.DEPTH.check(len(links))
            tree = tree.left
        first = self.read(tree, nesting + 1)

        def chain(arguments: Mapping[str, Any]) -> Any:
            value = first(arguments)
            for op, term in reversed(links):
                value = syntax.operate(op, value, term(arguments))
            return value

        return chain

    def _function(self, tree: ast.expr) -> str:
        match tree:
            case ast.Attribute(ast.Name(module), name) if module in _MODULES:
                pass
            case ast.Name(name):
                pass
            case _:
                raise self._refusal(tree, "expected the name of a function, as in sum(x, axis=-1)")
        if name not in OPERATORS:
            raise self._refusal(tree, f"there is no such function{suggestion(name, OPERATORS)}")
        return name

    def _call(self, tree: ast.Call, nesting: int) -> Term:
        name = self._function(tree.func)
        function, args = OPERATORS[name], [self.read(arg, nesting + 1) for arg in tree.args]
        parameters = signature(function)
        kwargs: dict[str, Term] = {}
        for keyword in tree.keywords:
            key = keyword.arg or "**"
            if key not in parameters.parameters:
                raise self._refusal(
                    keyword, f"{name} has no such option{suggestion(key, parameters.parameters)}"
                )
            if key in kwargs:
                raise self._refusal(keyword, f"{key} is given twice")
            kwargs[key] = self._option(key, keyword.value, nesting + 1)
        try:
            parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise self._refusal(
                tree, f"{error}; expected {name}({', '.join(parameters.parameters)})"
            ) from None
        return lambda arguments: function(
            *(arg(arguments) for arg in args), **{key: term(arguments) for key, term in kwargs.items()}
        )

    def _option(self, key: str, tree: ast.expr, nesting: int) -> Term:
        """A dtype may go without its quotes."""
        match tree:
            case ast.Name(name) | ast.Attribute(ast.Name(), name) if key == "dtype" and name in tuple(DType):
                return lambda _: name
        return self.read(tree, nesting)
