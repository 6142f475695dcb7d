"""The least and the most that integer arithmetic can give, from those of its operands. Either may be infinite."""

from collections.abc import Callable
from math import inf

Bounds = tuple[float, float]


def _unbounded(*_: float) -> Bounds:
    return -inf, inf


def _product(a: float, b: float, c: float, d: float) -> Bounds:
    if a >= 0 and c >= 0:
        return a * c, b * d if b and d else 0
    corners = [x * y if x and y else 0 for x in (a, b) for y in (c, d)]
    return min(corners), max(corners)


def _towards_zero(a: float, b: float, c: float, d: float) -> Bounds:
    return (a if a < 0 else 0, b if b > 0 else 0) if c >= 0 else (-inf, inf)


# Of a result, where the left operand is from `a` to `b`, and the right one from `c` to `d`.
BY_OPERATOR: dict[str, Callable[[float, float, float, float], Bounds]] = {
    "+": lambda a, b, c, d: (a + c, b + d),
    "-": lambda a, b, c, d: (a - d, b - c),
    "*": _product,
    "//": _towards_zero,
    ">>": _towards_zero,
    "%": lambda a, b, c, d: (0, d - 1) if c >= 0 else (-inf, inf),
    "&": lambda a, b, c, d: (0, d) if c >= 0 else (-inf, inf),
    "|": _unbounded,
    "^": _unbounded,
    "<<": lambda a, b, c, d: (a, inf) if a >= 0 else (-inf, inf),
}
