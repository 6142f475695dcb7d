"""Holds the library against the oracle."""

from .compare import Mismatch, caught, compare, poison, poisoned
from .reference import Reference, fits

__all__ = ["Mismatch", "Reference", "caught", "compare", "fits", "poison", "poisoned"]
