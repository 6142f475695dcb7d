"""Ways to turn a transfer into kernels, one a file. Each module has three functions.

`configs(transfer)` lists its block shapes, the likeliest first, or nothing if it cannot run the transfer.
`estimate(transfer, config)` is the share of copy speed that it expects of one of those; see `occupancy.Forecast`.
`generate(transfer, config)` writes the program, and raises `Unsupported` for a config that does not fit.
"""

from . import gather, interleave, reduce, replicate, rows, staged, transpose, triangle, words

# Where estimates tie, the earlier wins: those with wide accesses and few instructions come first.
STRATEGIES = {
    "words": words,
    "interleave": interleave,
    "triangle": triangle,
    "replicate": replicate,
    "reduce": reduce,
    "transpose": transpose,
    "rows": rows,
    "staged": staged,
    "gather": gather,
}
