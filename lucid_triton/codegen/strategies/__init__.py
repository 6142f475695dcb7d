"""Ways to turn a transfer into kernels, one a file. Each module has two functions.

`configs(transfer)` lists its block shapes, the likeliest first, or nothing if it cannot run the transfer.
`generate(transfer, config)` writes the program, and raises `Unsupported` for a config that does not fit.
"""

from . import gather, interleave, reduce, replicate, rows, staged, transpose, triangle, words

STRATEGIES = {
    "gather": gather,
    "words": words,
    "interleave": interleave,
    "triangle": triangle,
    "replicate": replicate,
    "rows": rows,
    "staged": staged,
    "transpose": transpose,
    "reduce": reduce,
}
