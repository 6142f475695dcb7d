"""Ways to turn a transfer into kernels, one a file. Each module has three functions.

`configs(transfer)` gives its block shapes, the likeliest first, or nothing if it cannot run the transfer.
`forecast(transfer, config)` is what it expects the kernel for one of those to do, on any GPU; None if it has none.
`generate(transfer, config)` writes the program, and raises `Unsupported` for a config that does not fit.
"""

from ...maps import Transfer
from . import borders, gather, interleave, permute, reduce, replicate, rows, staged, transpose, triangle, words

# Where estimates tie, the earlier wins: those with wide accesses and few instructions come first.
STRATEGIES = {
    "reduce": reduce,
    "words": words,
    "interleave": interleave,
    "triangle": triangle,
    "replicate": replicate,
    "transpose": transpose,
    "permute": permute,
    "rows": rows,
    "staged": staged,
    "borders": borders,
    "gather": gather,
}
# The others are never asked about such transfers, and need not look for them.
_CONVERTING = ("words", "interleave", "reduce", "transpose", "permute", "rows", "staged", "borders", "gather")
_RESHAPING = ("words", "interleave", "reduce", "transpose", "rows", "gather")


def takes(name: str, transfer: Transfer) -> bool:
    """Whether the strategy can convert, if the transfer has casts, and reshape, if it is not strided."""
    return (name in _CONVERTING or not transfer.casts) and (name in _RESHAPING or transfer.strided)
