"""The ops. Each checks its arguments and builds a map; none touches data."""

from . import joining, layout, padding, reordering, repetition, slicing, stacking, triangles  # noqa: F401  (they fill the table)
from .table import OPS, Operation

__all__ = ["OPS", "Operation"]
