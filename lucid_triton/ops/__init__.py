"""The ops. Each checks its arguments and builds a map; none touches data."""

# These fill the table, and messages list the ops in this order.
from . import padding, reordering, repetition, triangles  # noqa: F401

# isort: split
from . import joining, layout, signs, slicing, stacking, windows  # noqa: F401
from .table import OPS, Operation

__all__ = ["OPS", "Operation"]
