"""Many copies of something that does not line up: a thread gathers one vector, and stores it wherever it recurs."""

from ...maps import Transfer
from .. import elements, recurring
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import Expr, arange, call
from ..fetch import Tile, Unit
from ..indexing import Reader, decode, loops_of
from ..occupancy import Forecast, indexing
from ..program import Program
from ..writer import cdiv


def _periods(transfer: Transfer) -> int:
    """How often both the values and the alignment recur; 0 if they never do."""
    copies = transfer.axes[0]
    if not recurring.fits(transfer) or transfer.sums or copies.src_stride or copies.size == 1:
        return 0
    return transfer.size // recurring.period(transfer)


def configs(transfer: Transfer) -> list[Config]:
    return [Config("replicate", unroll=unroll) for unroll in (16, 8, 32)] if _periods(transfer) >= 8 else []


def forecast(transfer: Transfer, config: Config) -> Forecast:
    count = VECTOR // transfer.itemsize
    return Forecast(
        blocks=cdiv(recurring.part_vectors(transfer, config), config.threads),
        warps=config.warps,
        registers=24 + config.unroll / 2 + count,
        trips=1,
        instructions=40 + count * indexing(transfer.axes) + 6 * config.unroll,
        passes=2 * count + 8 + 4.5 * config.unroll,  # gathering, regrouping in shared memory, storing
    )


def generate(transfer: Transfer, config: Config) -> Program:
    if not _periods(transfer):
        raise Unsupported("the destination is not one thing many times over")
    parts, threads = recurring.Parts(transfer, config), config.threads
    w, count = parts.w, parts.count
    src, dst = (w.pointer(name, elements.pointee(transfer)) for name in ("src", "dst"))

    def gathered(flat: Expr, live: Expr, cells: int) -> Expr:
        reader = Reader(w, transfer, live)
        return Tile(w, transfer, Unit(), cells).fetch(reader, decode(w, flat, loops_of(transfer)), src)[0]

    w.comment("This thread's vector, element by element. It is the same in every part.")
    flat = w.let("flat", w.block_id() * (threads * count) + arange(threads * count))
    value = gathered(flat, w.let("live", flat < parts.part * count), threads * count)
    value = w.let("own", call("tl.reshape", value, str((1, threads, count))))
    vector, exists = parts.vectors()
    w.store_steps(dst + (vector.by_lane() * count + arange(count)), value, w.let("valid", exists).by_lane())

    with parts.rest() as (flat, rest):
        w.store(dst + flat.along(0, 2), gathered(flat, rest, count), rest.along(0, 2))
    return parts.finish(f"Gathers one 16-byte vector a thread, and stores it in {config.unroll} parts of the result.")
