"""Negation, which `fuse` follows. torch's own runs at the speed of a copy, so `accelerate` leaves it."""

from ..maps import KEEP_ORDER, IndexMap
from .table import always, operator


@operator("neg", "negative", "__neg__", format=always(KEEP_ORDER))
def neg(m: IndexMap) -> IndexMap:
    return m.negate()
