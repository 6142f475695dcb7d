"""Triangles of dense matrices whose rows do not line up: flat vectors, with masks that recur from part to part."""

from ...maps import Transfer
from .. import elements, recurring
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import Expr, all_of, any_of, arange, call, where
from ..indexing import Reader, decode, loops_of, origin
from ..occupancy import Forecast
from ..program import Program
from ..writer import cdiv


def _applies(transfer: Transfer) -> bool:
    if len(transfer.fills) > 1 or {step.rule for step in transfer.steps()} != {"band"}:
        return False
    same = all(axis.size == 1 or axis.src_stride == axis.dst_stride for axis in transfer.axes)
    return same and transfer.src_offset == 0 and recurring.fits(transfer)


def configs(transfer: Transfer) -> list[Config]:
    if not _applies(transfer) or transfer.size < 4 * recurring.period(transfer):
        return []
    return [Config("triangle", unroll=unroll) for unroll in (8, 4, 16)]


def forecast(transfer: Transfer, config: Config) -> Forecast:
    return Forecast(
        blocks=cdiv(recurring.part_vectors(transfer, config), config.threads),
        warps=config.warps,
        registers=28 + 4.5 * config.unroll,
        trips=1,
        instructions=50 + 20 * VECTOR // transfer.itemsize + 15 * config.unroll,  # the mask, then each vector
        passes=9 * config.unroll,
    )


def generate(transfer: Transfer, config: Config) -> Program:
    if not _applies(transfer):
        raise Unsupported("this is not a triangle of dense matrices")
    parts, word = recurring.Parts(transfer, config), elements.word_size(transfer, VECTOR)
    w, count, index = parts.w, parts.count, parts.index
    lanes, threads, bits = VECTOR // word, config.threads, 8 * transfer.itemsize
    src, dst = (w.pointer(name, elements.pointee(transfer)) for name in ("src", "dst"))
    (fill,) = elements.fill_words(w, transfer, word)

    def kept(flat: Expr, shape: tuple[int, ...]) -> Expr:
        coordinates = decode(w, flat, loops_of(transfer))
        (source,) = Reader(w, transfer, flat).sources(coordinates, origin(w, transfer, coordinates, shape))
        return w.let("kept", all_of(condition for _, condition in source.conditions))

    w.comment("Which bits of this thread's vector are kept. It is the same in every part.")
    lane = w.let("lane", arange(lanes).along(1, 2))
    per_word, fields = count // lanes, []
    for n in range(per_word):
        flat = w.let("flat", index.along(0, 2) * count + lane * per_word + n)
        ones = -1 if n == per_word - 1 else (1 << bits) - 1  # the top field carries the sign
        fields.append(where(kept(flat, (threads, lanes)), ones << n * bits, 0))
    keep = w.let("keep", any_of(fields))

    w.comment("Load only vectors with something to keep.")
    vector, live = parts.vectors()
    if transfer.in_place:
        live &= (call("tl.max", keep.differs(-1).to("tl.int32"), 1) > 0).along(1, 2)
    live = w.let("live", live)
    wanted = w.let("wanted", live & (call("tl.max", keep.differs(0).to("tl.int32"), 1) > 0).along(1, 2))
    offset = w.let("offset", vector.by_lane() * lanes + lane)
    words = f"tl.pointer_type(tl.int{8 * word})"
    value = w.let("value", w.load_steps(src.to(words) + offset, wanted.by_lane()))
    w.store_steps(dst.to(words) + offset, call("blend", keep, value, fill), live.by_lane())

    with parts.rest() as (flat, rest):
        w.store(dst + flat, w.load(src + flat, rest & kept(flat, (count,)), fill), rest)
    return parts.finish(f"Masks flat 16-byte vectors. A thread works out its mask once, for {config.unroll} of them.")
