"""Runs a map on torch tensors: plans and their cache, gradients, and the registered operator."""

from . import operators, released_operators, repeating, stacking  # noqa: F401  (each registers what it defines)
