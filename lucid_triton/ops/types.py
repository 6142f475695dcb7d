"""The types in the ops' public signatures. By the time that an op sees them, arrays and tensors are plain numbers."""

from collections.abc import Sequence
from typing import Literal, SupportsIndex

import numpy as np
import torch

from ..maps import Number

__all__ = [
    "Alignment",
    "DType",
    "Fills",
    "Integers",
    "MemoryFormat",
    "Mode",
    "Modes",
    "Number",
    "Sequence",
    "SliceMode",
    "SupportsIndex",
    "Widths",
]

Integers = SupportsIndex | Sequence[SupportsIndex]
Widths = Integers | Sequence[Integers] | dict[int, Integers]
Fills = Number | Sequence[Number | Sequence[Number]]
DType = torch.dtype | np.dtype | type | str
MemoryFormat = (
    torch.memory_format | Literal["contiguous_format", "channels_last", "channels_last_3d", "preserve_format"]
)
Mode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
Modes = Mode | Sequence[Mode]
Alignment = Literal["start", "center", "end"]
SliceMode = Literal[
    "strict_bounds", "fill", "clamp", "wrap", "reflect", "STRICT_BOUNDS", "FILL", "CLAMP", "WRAP", "REFLECT"
]
