"""The types in the ops' public signatures. By the time that an op sees them, arrays and tensors are plain numbers."""

from collections.abc import Sequence
from typing import Literal, SupportsIndex

from ..maps import Number

__all__ = ["Alignment", "Integers", "Mode", "Modes", "Number", "Sequence", "SliceMode", "SupportsIndex", "Widths"]

Integers = SupportsIndex | Sequence[SupportsIndex]
Widths = Integers | Sequence[Integers]
Mode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
Modes = Mode | Sequence[Mode]
Alignment = Literal["start", "center", "end"]
SliceMode = Literal[
    "strict_bounds", "fill", "clamp", "wrap", "reflect", "STRICT_BOUNDS", "FILL", "CLAMP", "WRAP", "REFLECT"
]
