"""Ops that keep one side of a diagonal."""

from typing import Any, SupportsIndex

from ..maps import Band, IndexMap, Number
from .arguments import integer, number
from .table import op


@op(alias="input_")
def triu(a: IndexMap, diagonal: SupportsIndex = 0, *, value: Number = 0) -> IndexMap:
    """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place.

    >>> import lucid_triton as lucid
    >>> lucid.triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """
    return _triangle(a, True, diagonal, value)


@op(alias="input_")
def tril(a: IndexMap, diagonal: SupportsIndex = 0, *, value: Number = 0) -> IndexMap:
    """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place.

    >>> import lucid_triton as lucid
    >>> lucid.tril([[1, 2], [3, 4]], value=9).tolist()
    [[1, 9], [3, 4]]
    """
    return _triangle(a, False, diagonal, value)


def _triangle(m: IndexMap, upper: bool, diagonal: Any, value: Any) -> IndexMap:
    if m.rank < 2:
        raise ValueError(f"the input must have at least 2 axes, not {m.rank}")
    return m.then(Band(upper, integer("diagonal", diagonal), number("value", value)))
