"""Holds the library against the oracle."""

from .compare import Mismatch, compare, poison, poisoned
from .reference import Reference

__all__ = ["Mismatch", "Reference", "compare", "poison", "poisoned"]
