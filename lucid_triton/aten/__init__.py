"""One record for each ATen operator that moves data, for `fuse`, `lucid_triton.torch`, `accelerate` and `profile`."""

from . import copies, pads, reorderings, repetitions, signs, views, windows  # noqa: F401  (they fill the table)
from .table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
