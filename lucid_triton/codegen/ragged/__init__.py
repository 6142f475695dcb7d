"""Source for the kernels that read their index from a table.

Ragged sizes change with every call, so a kernel is written once from its structure alone, and its parameters then
get their numbers by name.
"""

from .collapse import Collapse
from .expand import Expansion, scatters
from .packed import Packed
from .stack import Pieces, Slots, slots_of
from .table import Table

__all__ = ["Collapse", "Expansion", "Packed", "Pieces", "Slots", "Table", "scatters", "slots_of"]
