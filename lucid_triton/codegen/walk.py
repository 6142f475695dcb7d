"""The kernel body that gather, words and interleave share: one unit a thread, over several planes.

Index arithmetic is most of a copy kernel's work. So an axis that the map leaves alone is cut into equal parts,
and a thread keeps its position through all of them. Along a tile's or repeat's axis, it loads once and stores many.
"""

import math

from ..maps import Transfer
from .config import Config
from .expr import ZERO, arange
from .fetch import Tile, Unit
from .indexing import decode, destination, loops_of, paths, terms_at_once, windows_together
from .occupancy import Forecast, indexing, lines_touched, terms_in_block
from .program import Program
from .writer import Writer, cdiv

_COALESCED = 64  # bytes in a run of stores that is worth a request
_MOST_AT_ONCE = 64  # loads of a thread; of more, the assembler puts some after its first wait


def walk(transfer: Transfer, units: Transfer, unit: Unit, config: Config, method: str) -> Program:
    """`units` is `transfer` counted in `unit`s; `method` is for the docstring."""
    sizes = windows_together(units, loops_of(units))
    walked, steps = _walked_axis(units, unit, config.unroll)
    if walked is not None:
        part = sizes[walked] = cdiv(sizes[walked], steps)
    positions, per_block = math.prod(sizes.values()), config.threads * config.unroll // steps
    w = Writer(transfer, config, positions)
    index = w.let("index", w.block_id() * per_block + arange(per_block))
    live = w.let("live", index < w.parameter("positions", positions))
    tile = Tile(w, transfer, unit, per_block, steps)
    src, dst = w.pointer("src", tile.pointee), w.pointer("dst", tile.dst_pointee)
    coordinates = decode(w, index, {axis: size for axis, size in sizes.items() if size > 1 or axis != walked})

    valid = None
    if walked is not None:
        axis = units.axes[walked]
        w.comment(f"Each thread keeps its position through {steps} parts of axis {walked}.")
        ahead = w.let("ahead", tile.per_step(arange(steps)) * (w.parameter("part", part) if part > 1 else 1))
        here = tile.per_position(coordinates.get(walked, ZERO))
        valid = w.let("valid", ahead + here < w.parameter("planes", axis.size))
        dst += w.scaled(ahead, w.parameter(f"dst_stride{walked}", axis.dst_stride)) * tile.dst_lanes
        if axis.src_stride:
            src += w.scaled(ahead, w.parameter(f"src_stride{walked}", axis.src_stride)) * tile.src_lanes

    target = destination(w, units, coordinates, (per_block,))
    moves = walked is not None and units.axes[walked].src_stride != 0
    for reader in paths(w, units, live, coordinates, range(len(units.axes))):
        value, changed = tile.fetch(reader, coordinates, src, valid if moves else None)
        value, mask = tile.stored(reader, value), tile.per_position(changed)
        address = w.let("address", tile.dst_address(dst, target))  # only now, so that it takes no registers earlier
        if valid is None:
            w.store(address, value, mask)
        else:
            w.store_steps(address, value, mask & valid)
    return Program((w.finish(config.strategy, method, cdiv(positions, per_block)),))


def walk_forecast(units: Transfer, unit: Unit, config: Config) -> Forecast:
    sizes = windows_together(units, loops_of(units))
    walked, steps = _walked_axis(units, unit, config.unroll)
    if walked is not None:
        sizes[walked] = cdiv(sizes[walked], steps)
    places = config.unroll // steps
    loads = places if walked is not None and units.axes[walked].src_stride == 0 else config.unroll
    read, written = unit.src * units.itemsize, unit.dst * units.dst_itemsize
    terms, most = terms_in_block(units.axes, config.threads * places), units.most_terms
    in_flight = terms_at_once(units.axes, config)
    lines_read = lines_touched(((size, units.distance(units.axes[axis])) for axis, size in sizes.items()), read)
    lines_written = lines_touched(((size, units.axes[axis].dst_stride) for axis, size in sizes.items()), written)
    adding = 2 * unit.src * (terms if terms >= 2 else 2 * terms - 2)
    looping = (unit.src + 4) * (in_flight < most)  # the totals, and the addresses that a loop carries
    masking = 14 * units.axes[-1].rules.count("band") * (unit.src > 1)
    addresses = (read <= 4) * (1 + in_flight) / 2  # of narrow loads: many are worked out ahead, and take registers
    placing = 15 + 30 * (terms < most) + places * indexing(units.axes)
    return Forecast(
        blocks=cdiv(math.prod(sizes.values()), config.threads * places),
        warps=config.warps,
        registers=13 + 2 * places + loads * (max(1, read / 4) * in_flight + addresses + looping),
        trips=max(1, terms / in_flight) * (1 + (loads * in_flight > _MOST_AT_ONCE)),
        instructions=placing + 5 * config.unroll + loads * (1 + (3 + 3 * bool(looping)) * terms + adding + masking),
        passes=loads * terms * lines_read + config.unroll * lines_written,
        most_trips=most / in_flight,
    )


def _walked_axis(units: Transfer, unit: Unit, unroll: int) -> tuple[int | None, int]:
    """The axis to cut into parts, if any, and their number."""
    options = []
    for number, axis in enumerate(units.axes[:-1]):
        if axis.plain and axis.junction is None and axis.dst_stride * unit.dst * units.dst_itemsize >= _COALESCED:
            steps = unroll
            while steps > 1 and cdiv(axis.size, steps) * steps * 3 > axis.size * 4:
                steps //= 2
            if steps > 1:
                options.append((axis.src_stride == 0, steps, -number))
    if not options:
        return None, 1
    _, steps, negated = max(options)
    return -negated, steps
