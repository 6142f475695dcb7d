"""Many copies of something that does not line up: a thread gathers one vector, and stores it wherever it recurs."""

import math

from ...maps import Transfer
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import Expr, arange, call
from ..fetch import Tile, Unit
from ..indexing import Reader, decode, loops_of
from ..occupancy import Forecast, power_below, traffic, unroll_for
from ..program import Program
from ..writer import Writer, cdiv


def _periods(transfer: Transfer) -> tuple[int, int]:
    """The vectors after which both the values and the alignment recur, and how often they do; 0 if they never do."""
    copies, count = transfer.axes[0], VECTOR // transfer.itemsize
    fits = transfer.dense and transfer.dst_offset == 0 and transfer.size < 2**30 and count > 1 and not transfer.sums
    if not fits or not copies.plain or copies.src_stride or copies.size == 1:
        return 0, 0
    period = math.lcm(copies.dst_stride, count)
    return period // count, transfer.size // period


def configs(transfer: Transfer) -> list[Config]:
    _, periods = _periods(transfer)
    if periods < 8:
        return []
    best = min(power_below(periods), max(8, unroll_for(transfer.size * transfer.itemsize // VECTOR, 32)))
    return [Config("replicate", unroll=unroll) for unroll in (best, 8, 16, 32)]


def estimate(transfer: Transfer, config: Config) -> float:
    vectors, count = config.unroll, VECTOR // transfer.itemsize
    blocks = cdiv(transfer.size, count * config.threads * vectors)
    forecast = Forecast(blocks, config.warps, 32, 1, 30 + 20 * count + 6 * vectors, 3 * count + 5 * vectors)
    return forecast.share(traffic(transfer))


def generate(transfer: Transfer, config: Config) -> Program:
    period, periods = _periods(transfer)
    if not periods:
        raise Unsupported("the destination is not one thing many times over")
    count, threads = VECTOR // transfer.itemsize, config.threads
    slab = cdiv(cdiv(transfer.size, period * count), config.unroll) * period
    w = Writer(transfer, config, slab * count * config.unroll)
    src, dst = (w.pointer(name, elements.pointee(transfer)) for name in ("src", "dst"))

    def gathered(flat: Expr, live: Expr, cells: int) -> Expr:
        reader = Reader(w, transfer, live)
        return Tile(w, transfer, Unit(), cells).fetch(reader, decode(w, flat, loops_of(transfer)), src)[0]

    w.comment("This thread's vector, element by element. It is the same in every slab.")
    flat = w.let("flat", w.block_id() * (threads * count) + arange(threads * count))
    value = gathered(flat, w.let("live", flat < w.parameter("slab", slab) * count), threads * count)
    value = w.let("own", call("tl.reshape", value, str((1, threads, count))))

    index = w.let("index", (w.block_id() * threads + arange(threads)).along(1, 2))
    vector = w.let("vector", arange(config.unroll).along(0, 2) * w.parameter("slab", slab) + index)
    vectors = w.parameter("vectors", transfer.size // count)
    valid = w.let("valid", (index < w.parameter("slab", slab)) & (vector < vectors))
    w.store_steps(dst + (vector.by_lane() * count + arange(count)), value, valid.by_lane())

    with w.block(f"if {w.block_id().equals(0)}"):
        w.comment("The last few elements, which do not fill a vector.")
        flat = w.let("flat", vectors * count + arange(count))
        rest = w.let("rest", flat < w.parameter("elements", transfer.size))
        w.store(dst + flat.along(0, 2), gathered(flat, rest, count), rest.along(0, 2))
    method = f"Gathers one 16-byte vector a thread, and stores it in {config.unroll} slabs."
    return Program((w.finish("replicate", method, cdiv(slab, threads)),))
