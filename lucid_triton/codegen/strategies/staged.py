"""Narrow rows and small planes: wide accesses on both sides, with the rearranging done in shared memory.

The outer axis is cut into aligned slabs. A block's run of the destination reads one short window of the source, at the
same places in every slab. So it works those places out once; then for each slab it loads the window, gathers from it
and stores. The window's last word holds the fill.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

from ...maps import Axis, Transfer, runs
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call, maximum, minimum, where
from ..indexing import UnrolledReader, decode, loops_of, origin
from ..occupancy import unroll_for
from ..program import Program
from ..writer import Writer, cdiv

_MOST_TERMS = 16
_WINDOW_BYTES = 128  # a thread, at most


@dataclass(frozen=True)
class _Shape:
    planes: int  # in a slab
    run: int  # destination elements a block
    window: int  # source elements a block


def _walked(transfer: Transfer) -> int | None:
    """The outermost axis of the destination, if it can be cut into slabs."""
    number = next(iter(loops_of(transfer)))
    axis = transfer.axes[number]
    fits = transfer.dense and transfer.dst_offset == 0 and transfer.itemsize < VECTOR and len(transfer.fills) == 1
    small = transfer.most_terms <= _MOST_TERMS and axis.dst_stride < 2**22
    return number if fits and small and axis.plain and axis.size > 1 and axis.src_stride > 0 else None


def _stray(axis: Axis, slope: Fraction) -> Fraction:
    """How far the axis's source offsets stray from a line that rises by `slope` a coordinate."""
    found = runs(axis)
    if found is None or axis.only_sums:
        return (axis.length - 1) * abs(axis.src_stride) + slope * (axis.size - 1)
    gaps = [
        (run.source + i * run.slope + term) * axis.src_stride - slope * (run.begin + i)
        for run in found
        if run.source is not None
        for i in (0, run.end - run.begin - 1)
        for term in (0, run.terms - 1)
    ]
    return Fraction(max(gaps, default=0) - min(gaps, default=0))


def _shape(transfer: Transfer, config: Config) -> _Shape | None:
    number = _walked(transfer)
    if number is None or config.width < transfer.itemsize:
        return None
    axis, count = transfer.axes[number], VECTOR // transfer.itemsize
    period = count // math.gcd(count, axis.dst_stride, axis.src_stride)
    planes = cdiv(cdiv(axis.size, period), config.unroll) * period
    ratio = Fraction(axis.src_stride, axis.dst_stride)
    # The window starts up to a vector early, and its last vector is kept for the fill.
    margin = sum(_stray(a, ratio * a.dst_stride) for a in transfer.axes if a is not axis) + 2 * count + 1
    most = config.threads * config.width // transfer.itemsize
    window = config.threads * 4 // min(4, transfer.itemsize)
    while (run := min(most, int((window - margin) / ratio) // (2 * count) * (2 * count))) < most * 0.7:
        window *= 2
        if window * transfer.itemsize > config.threads * _WINDOW_BYTES:
            return None
    return _Shape(planes, run, window) if planes * max(axis.dst_stride, axis.src_stride) < 2**28 else None


def configs(transfer: Transfer) -> list[Config]:
    number = _walked(transfer)
    if number is None:
        return []
    axis, count = transfer.axes[number], VECTOR // transfer.itemsize
    periods = axis.size * math.gcd(count, axis.dst_stride, axis.src_stride) // count
    if periods < 4:
        return []
    widest = min(VECTOR, transfer.itemsize * (8 if transfer.most_terms <= 4 else 4 if transfer.most_terms <= 9 else 2))
    options = []
    for width in (widest, widest // 2, min(VECTOR, widest * 2)):
        slabs = min(max(4, unroll_for(transfer.size * transfer.itemsize // width, 32)), 1 << periods.bit_length() - 1)
        options += [Config("staged", warps, n, width) for n in (slabs, slabs // 2) for warps in (4, 8)]
    return [config for config in options if _shape(transfer, config)]


def generate(transfer: Transfer, config: Config) -> Program:
    number, shape = _walked(transfer), _shape(transfer, config)
    if number is None or shape is None:
        raise Unsupported("a run of the destination does not read one short window of the source")
    axis, count, word = transfer.axes[number], VECTOR // transfer.itemsize, elements.word_size(transfer, VECTOR)
    lanes, per_word = config.width // transfer.itemsize, word // transfer.itemsize
    span, jump, words = shape.planes * axis.dst_stride, shape.planes * axis.src_stride, shape.window // per_word
    w = Writer(transfer, config, 0)
    src, dst = (w.pointer(name, elements.pointee(transfer)) for name in ("src", "dst"))
    (fill,) = elements.fill_words(w, transfer, word)
    # These are counted in vectors, which shows the compiler that they are aligned.
    run, dst_slab, src_slab = (
        w.parameter(name, n // count) * count
        for name, n in (("run", shape.run), ("dst_slab", span), ("src_slab", jump))
    )

    w.comment("Where each element of this block's run comes from, in the first slab.")
    begin = w.let("begin", w.block_id() * run)
    end = w.let("end", minimum(begin + run, dst_slab))
    index = w.let("index", begin + arange(config.threads * lanes))
    live = w.let("live", index < end)
    coordinates = decode(w, index, loops_of(transfer))
    start = origin(w, transfer, coordinates, (config.threads * lanes,))
    terms = [
        (w.let("source", source.offset), w.let("wanted", source.mask(live)))
        for source in UnrolledReader(w, transfer, live).sources(coordinates, start)
    ]
    span_end = w.parameter("src_end", transfer.src_span[1])
    lowest = call("tl.min", reduce(minimum, (where(wanted, offset, span_end) for offset, wanted in terms)), 0)
    highest = call("tl.max", reduce(maximum, (where(wanted, offset, -1) for offset, wanted in terms)), 0)
    log = count.bit_length() - 1
    low, high = w.let("low", (lowest >> log) * count), w.let("high", ((highest >> log) + 1) * count)
    places = [
        w.let("place", where(wanted, (offset - low).to("tl.int32") if w.far else offset - low, shape.window - 1))
        for offset, wanted in terms
    ]

    w.comment("The slabs in which the whole window lies inside the source, and the whole run inside the destination.")
    size = w.parameter("elements", transfer.size)
    slabs = w.let("slabs", call("tl.cdiv", size - begin, dst_slab))
    fitting = minimum((size - end + dst_slab) // dst_slab, maximum(span_end - high + src_slab, 0) // src_slab)
    whole = w.let("whole", where(low < w.parameter("src_begin", transfer.src_span[0]), 0, fitting).to("tl.int32"))
    slot = w.let("slot", arange(words))
    needed = w.let("needed", slot < (high - low >> log) * (VECTOR // word))
    reading = w.variable("reading", (src + low).to(f"tl.pointer_type(tl.int{8 * word})") + slot)
    writing = w.variable("writing", dst + index)
    window = w.variable("window", w.load(reading, needed & (whole > 0), fill))
    with w.loop("slab", call("range", whole)) as slab:
        w.update(reading, reading + w.parameter("src_slab", jump // count) * (VECTOR // word))
        following = w.let("following", w.load(reading, needed & (whole > slab + 1), fill))
        picks = [w.let("picked", _pick(transfer, window, place, per_word)) for place in places]
        w.store(writing, _combine(transfer, picks), live)
        w.update(writing, writing + dst_slab)
        w.update(window, following)

    w.comment("The rest, at the tensors' ends, goes element by element.")
    with w.loop("late", call("range", whole, slabs.to("tl.int32"))) as slab:
        number_of_slab = w.let("at", call("tl.cast", slab, "tl.int64"))
        flat = w.let("flat", number_of_slab * dst_slab + index)
        inside = w.let("inside", live & (flat < size))
        base = w.let("base", src + (number_of_slab * src_slab + low))
        loads = [w.let("element", w.load(base + place, inside & (place < shape.window - 1), fill)) for place in places]
        w.store(dst + flat, _combine(transfer, loads), inside)
    method = (
        f"Loads a window of the source, gathers from it in shared memory and stores, in up to {config.unroll} slabs."
    )
    return Program((w.finish("staged", method, cdiv(span, shape.run)),))


def _pick(transfer: Transfer, window: Expr, place: Expr, per_word: int) -> Expr:
    bits = 8 * transfer.itemsize
    value = call("tl.gather", window, place >> per_word.bit_length() - 1, 0)
    if per_word > 1:
        value = (value >> (place & per_word - 1) * bits).to(f"tl.int{bits}")
    return call("tl.cast", value, f"tl.{transfer.dtype}", bitcast=True) if transfer.sums and bits > 8 else value


def _combine(transfer: Transfer, values: list[Expr]) -> Expr:
    if not transfer.sums:
        return values[0]
    return elements.from_total(transfer, sum((elements.to_total(transfer, value) for value in values), ZERO))
