"""A small expression tree with one printer. Operators fold zeros and ones, so generated code has no clutter."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

_PRECEDENCE = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 1),
    "|": 2,
    "&": 3,
    **dict.fromkeys(("<<", ">>"), 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "//", "%"), 6),
}
_UNARY, _ATOM = 7, 8


def _operator(op: str, swapped: bool = False) -> Callable[["Expr", "Value"], "Expr"]:
    return lambda a, b: _binary(op, b, a) if swapped else _binary(op, a, b)


@dataclass(frozen=True)
class Expr:
    """A name or other atom when `operands` is empty; otherwise an operator, or a template with one `{}` each."""

    op: str
    operands: tuple["Expr", ...] = ()

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __floordiv__, __mod__ = _operator("//"), _operator("%")
    __and__, __or__ = _operator("&"), _operator("|")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    equals, differs = _operator("=="), _operator("!=")

    def __neg__(self) -> "Expr":
        return self._affix("-{}", _ATOM)

    def __invert__(self) -> "Expr":
        return self._affix("~{}", _ATOM)

    def to(self, dtype: str) -> "Expr":
        return self._affix(f"{{}}.to({dtype})", _ATOM)

    def along(self, axis: int, rank: int) -> "Expr":
        """This vector laid along one axis of a tile."""
        if rank == 1 or self == ZERO:
            return self
        return self._affix(f"{{}}[{', '.join(':' if i == axis else 'None' for i in range(rank))}]", _ATOM)

    def by_lane(self) -> "Expr":
        """This matrix with a third axis, for the lanes of a vector."""
        return self._affix("{}[:, :, None]", _ATOM)

    def _affix(self, template: str, least: int) -> "Expr":
        return Expr(template, (self if self._precedence >= least else Expr("({})", (self,)),))

    @property
    def _precedence(self) -> int:
        return _PRECEDENCE.get(self.op, _UNARY if self.op[0] in "-~" else _ATOM)

    def __str__(self) -> str:
        if self.op not in _PRECEDENCE:
            return self.op.format(*self.operands)
        (left, right), own = self.operands, self._precedence
        # Arithmetic beside a bitwise operator gets brackets whether or not Python needs them.
        least = 7 if self.op in ("&", "|", "<<", ">>") else 5 if own == 1 else own
        bare_left = left._precedence >= least or (left.op == self.op and own > 1)
        bare_right = right._precedence >= max(least, own + 1) or (right.op == self.op and self.op in "+&|")
        return f"{left if bare_left else f'({left})'} {self.op} {right if bare_right else f'({right})'}"


Value = Expr | int
ZERO, ONE = Expr("0"), Expr("1")


def lift(value: Value | str) -> Expr:
    return value if isinstance(value, Expr) else Expr(str(value))


def _binary(op: str, a: Value, b: Value) -> Expr:
    a, b = lift(a), lift(b)
    if (b == ZERO and op in ("+", "-", "<<", ">>")) or (b == ONE and op in ("*", "//")):
        return a
    if (a == ZERO and op == "+") or (a == ONE and op == "*"):
        return b
    return ZERO if op == "*" and ZERO in (a, b) else Expr(op, (a, b))


def call(function: str, *arguments: Value | str, **keywords: Value | str | None) -> Expr:
    given = {key: value for key, value in keywords.items() if value is not None}
    slots = ["{}"] * len(arguments) + [f"{key}={{}}" for key in given]
    return Expr(f"{function}({', '.join(slots)})", tuple(map(lift, (*arguments, *given.values()))))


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
