"""Ops that keep one side of a diagonal."""

from typing import Any

from ..maps import Band, IndexMap
from .arguments import integer, number


def triu(m: IndexMap, diagonal: Any = 0, value: Any = 0) -> IndexMap:
    return _triangle(m, True, diagonal, value)


def tril(m: IndexMap, diagonal: Any = 0, value: Any = 0) -> IndexMap:
    return _triangle(m, False, diagonal, value)


def _triangle(m: IndexMap, upper: bool, diagonal: Any, value: Any) -> IndexMap:
    if m.rank < 2:
        raise ValueError(f"the input must have at least 2 axes, not {m.rank}")
    return m.then(Band(upper, integer("diagonal", diagonal), number("value", value)))
