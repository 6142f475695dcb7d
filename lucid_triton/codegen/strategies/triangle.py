"""Triangles of dense matrices whose rows do not line up: flat vectors, with masks that recur from slab to slab."""

import math

from ...maps import Transfer
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import Expr, all_of, any_of, arange, call, where
from ..indexing import Reader, decode, loops_of, origin
from ..occupancy import Forecast, traffic, unroll_for
from ..program import Program
from ..writer import Writer, cdiv


def _applies(transfer: Transfer) -> bool:
    same = all(a.size == 1 or a.src_stride == a.dst_stride for a in transfer.axes)
    flat = transfer.dense and same and transfer.src_offset == transfer.dst_offset == 0
    bands = {step.rule for step in transfer.steps()} == {"band"} and len(transfer.fills) == 1
    return flat and bands and transfer.axes[0].plain and transfer.itemsize < VECTOR and transfer.size < 2**30


def _period(transfer: Transfer) -> int:
    """Elements after which both the mask and the alignment recur."""
    return math.lcm(transfer.axes[0].dst_stride, VECTOR // transfer.itemsize)


def configs(transfer: Transfer) -> list[Config]:
    if not _applies(transfer) or (periods := transfer.size // _period(transfer)) < 4:
        return []
    most = 1 << min(4 if transfer.itemsize == 1 else 3, periods.bit_length() - 1)
    best = max(4, unroll_for(transfer.size * transfer.itemsize // VECTOR, most))
    return [Config("triangle", unroll=unroll) for unroll in (best, 4, 8, 16)]


def estimate(transfer: Transfer, config: Config) -> float:
    vectors, count = config.unroll, VECTOR // transfer.itemsize
    blocks = cdiv(transfer.size, count * config.threads * vectors)
    forecast = Forecast(blocks, config.warps, 20 + 4 * vectors, 1, 30 + 16 * count + 14 * vectors, 7 * vectors)
    return forecast.share(traffic(transfer))


def generate(transfer: Transfer, config: Config) -> Program:
    if not _applies(transfer):
        raise Unsupported("this is not a triangle of dense matrices")
    count, word = VECTOR // transfer.itemsize, elements.word_size(transfer, VECTOR)
    lanes, threads, bits = VECTOR // word, config.threads, 8 * transfer.itemsize
    slab = cdiv(cdiv(transfer.size, _period(transfer)), config.unroll) * _period(transfer) // count
    w = Writer(transfer, config, slab * count * config.unroll)
    src, dst = (w.pointer(name, elements.pointee(transfer)) for name in ("src", "dst"))
    (fill,) = elements.fill_words(w, transfer, word)

    def kept(flat: Expr, shape: tuple[int, ...]) -> Expr:
        coordinates = decode(w, flat, loops_of(transfer))
        (source,) = Reader(w, transfer, flat).sources(coordinates, origin(w, transfer, coordinates, shape))
        return w.let("kept", all_of(condition for _, condition in source.conditions))

    w.comment("Which bits of this thread's vector are kept. It is the same in every slab.")
    index = w.let("index", w.block_id() * threads + arange(threads))
    lane = w.let("lane", arange(lanes).along(1, 2))
    per_word, fields = count // lanes, []
    for n in range(per_word):
        flat = w.let("flat", index.along(0, 2) * count + lane * per_word + n)
        ones = -1 if n == per_word - 1 else (1 << bits) - 1  # the top field carries the sign
        fields.append(where(kept(flat, (threads, lanes)), ones << n * bits, 0))
    keep = w.let("keep", any_of(fields))

    w.comment("Load only vectors with something to keep.")
    vector = w.let("vector", arange(config.unroll).along(0, 2) * w.parameter("slab", slab) + index.along(1, 2))
    vectors = w.parameter("vectors", transfer.size // count)
    live = (index < w.parameter("slab", slab)).along(1, 2) & (vector < vectors)
    if transfer.in_place:
        live &= (call("tl.max", keep.differs(-1).to("tl.int32"), 1) > 0).along(1, 2)
    live = w.let("live", live)
    wanted = w.let("wanted", live & (call("tl.max", keep.differs(0).to("tl.int32"), 1) > 0).along(1, 2))
    offset = w.let("offset", vector.by_lane() * lanes + lane)
    words = f"tl.pointer_type(tl.int{8 * word})"
    value = w.let("value", w.load_steps(src.to(words) + offset, wanted.by_lane()))
    w.store_steps(dst.to(words) + offset, call("blend", keep, value, fill), live.by_lane())

    with w.block(f"if {w.block_id().equals(0)}"):
        w.comment("The last few elements, which do not fill a vector.")
        flat = w.let("flat", vectors * count + arange(count))
        rest = w.let("rest", flat < w.parameter("elements", transfer.size))
        w.store(dst + flat, w.load(src + flat, rest & kept(flat, (count,)), fill), rest)
    method = f"Masks flat 16-byte vectors. A thread works out its mask once, and uses it in {config.unroll} slabs."
    return Program((w.finish("triangle", method, cdiv(slab, threads)),))
