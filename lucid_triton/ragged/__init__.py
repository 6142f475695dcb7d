"""The ops whose index comes from a table, not a map: `repeat` with a count per element, and `pad_stack`."""

from .functions import is_per_element, pad_stack, repeat
from .launching import capture
from .samples import examples

__all__ = ["capture", "examples", "is_per_element", "pad_stack", "repeat"]
