"""Expressions with one printer. Operators fold zeros and ones, so generated code has no clutter.

Every new shape writes its kernel again, mostly to the letter, so each way of building an expression is memoised.
"""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce

_PRECEDENCE = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 1),
    **dict.fromkeys(("|", "^"), 2),
    "&": 3,
    **dict.fromkeys(("<<", ">>"), 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "//", "%"), 6),
}
_UNARY, _ATOM = 7, 8
_memoised = lru_cache(maxsize=1 << 14, typed=True)


def _operator(op: str, swapped: bool = False) -> Callable[["Expr", "Value"], "Expr"]:
    return lambda a, b: _binary(op, b, a) if swapped else _binary(op, a, b)


@dataclass(frozen=True, eq=False, slots=True)
class Expr:
    """Make these with `lift`, `call` and the operators. They compare by identity."""

    text: str
    op: str = ""  # the outermost operator or template; empty for a name or a number
    precedence: int = _ATOM

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __floordiv__, __mod__ = _operator("//"), _operator("%")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    equals, differs = _operator("=="), _operator("!=")

    def __neg__(self) -> "Expr":
        return _affix("-{}", self, _UNARY)

    def __invert__(self) -> "Expr":
        return _affix("~{}", self, _UNARY)

    def to(self, dtype: str) -> "Expr":
        return _affix(f"{{}}.to({dtype})", self)

    def along(self, axis: int, rank: int) -> "Expr":
        """This vector laid along one axis of a tile."""
        if rank == 1 or self == ZERO:
            return self
        return _affix("{}[" + "None, " * axis + ":" + ", None" * (rank - axis - 1) + "]", self)

    def by_lane(self) -> "Expr":
        """This matrix with a third axis, for the lanes of a vector."""
        return _affix("{}[:, :, None]", self)

    def __str__(self) -> str:
        return self.text


Value = Expr | int
ZERO, ONE = Expr("0"), Expr("1")


@_memoised
def lift(value: Value | str) -> Expr:
    return value if isinstance(value, Expr) else {"0": ZERO, "1": ONE}.get(str(value)) or Expr(str(value))


@_memoised
def _affix(template: str, operand: Expr, precedence: int = _ATOM) -> Expr:
    return Expr(template.format(operand if operand.precedence == _ATOM else f"({operand})"), template, precedence)


@_memoised
def _binary(op: str, a: Value, b: Value) -> Expr:
    a, b = lift(a), lift(b)
    if (b == ZERO and op in ("+", "-", "<<", ">>")) or (b == ONE and op in ("*", "//")):
        return a
    if (a == ZERO and op == "+") or (a == ONE and op == "*"):
        return b
    if op == "*" and ZERO in (a, b):
        return ZERO
    own = _PRECEDENCE[op]
    # Arithmetic beside a bitwise operator gets brackets whether or not Python needs them.
    least = _UNARY if op in ("&", "|", "^", "<<", ">>") else 5 if own == 1 else own
    bare_left = a.precedence >= least or (a.op == op and own > 1)
    bare_right = b.precedence >= max(least, own + 1) or (b.op == op and op in "+&|")
    return Expr(f"{a if bare_left else f'({a})'} {op} {b if bare_right else f'({b})'}", op, own)


@_memoised
def call(function: str, *arguments: Value | str, **keywords: Value | str | None) -> Expr:
    given = [f"{key}={value}" for key, value in keywords.items() if value is not None]
    return Expr(f"{function}({', '.join([*map(str, arguments), *given])})", function)


def where(condition: Expr, then: Value, otherwise: Value) -> Expr:
    return call("tl.where", condition, then, otherwise)


def minimum(a: Value, b: Value) -> Expr:
    return call("tl.minimum", a, b)


def maximum(a: Value, b: Value) -> Expr:
    return call("tl.maximum", a, b)


def arange(count: int) -> Expr:
    return call("tl.arange", 0, count)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(operator.and_, conditions)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(operator.or_, conditions)
