"""Kernels that move many pieces in one launch, whichever strategy each piece takes."""

from .assignments import Assignment, Assignments

__all__ = ["Assignment", "Assignments"]
