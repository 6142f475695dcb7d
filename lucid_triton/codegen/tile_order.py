"""The order in which blocks take the tiles of a transposition.

In the destination's order, the blocks that run together write long runs, but read only a tile's width of each row of
a large source. DRAM opens a whole page for each such piece. So neighbouring blocks first go along the source's rows.
"""

import math
from collections.abc import Mapping

from .expr import Expr, where
from .indexing import decode
from .occupancy import power_below
from .writer import Writer

_PAGE = 2048  # bytes of a source row that neighbouring blocks read: a page of HBM has 1 or 2 KiB
_WAVE = 512  # blocks that run at once on a large GPU, at the least


def tile_of_block(w: Writer, tiles: Mapping[int, int], along: int, run_bytes: int) -> dict[int, Expr]:
    """The coordinates of the block's tile. A tile reads runs of `run_bytes`, which the next one `along` continues."""
    block, count = w.let("block", w.block_id()), tiles.get(along, 1)
    between = math.prod(size for axis, size in tiles.items() if axis > along)  # tiles from one of those to the next
    group = power_below(_PAGE // run_bytes)
    while group > count:
        group //= 2
    if group > 1 and between * group > _WAVE:
        w.comment("Neighbouring blocks take a group of tiles along the source, and then move along the destination.")
        shift, mask = w.parameter("group_shift", group.bit_length() - 1), w.parameter("group_mask", group - 1)
        above, within = w.divmod(block, "between", between, ("above", "within"))
        _, nth = w.divmod(above, "source_tiles", count, ("outer", "nth"))
        step = w.parameter("between", between)
        place = w.let("in_group", (nth & mask) * step + within)
        moved = block - place + (place & mask) * step + (place >> shift)
        block = w.let("block", where(nth < w.parameter("grouped_tiles", count // group * group), moved, block))
    return decode(w, block, tiles, "tiles")
