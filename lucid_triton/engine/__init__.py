"""Runs a map on torch tensors: plans and their cache, gradients, and the registered operators."""

from . import join_operator, joining, moving, operators, repeating, stacking  # noqa: F401  (each registers what it defines)
