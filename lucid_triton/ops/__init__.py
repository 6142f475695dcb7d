"""The ops. Each checks its arguments and appends stages to an index map; none touches data."""

from .padding import pad, pad_to, padding_nd
from .reordering import flip, roll, transpose
from .repetition import repeat, tile
from .slicing import slice
from .triangles import tril, triu

__all__ = ["flip", "pad", "pad_to", "padding_nd", "repeat", "roll", "slice", "tile", "transpose", "tril", "triu"]
