"""Narrow rows and small planes: wide loads, and the rearranging done in shared memory.

The outer axis is cut into equal, aligned parts. A block's run of the destination reads one short window of the source,
at the same places in every part, so it works those places out once. Then it loads the windows of a batch of parts in
one trip, gathers from them and stores.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from ...maps import Transfer
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call, lift, minimum, where
from ..fetch import Tile, Unit
from ..indexing import Coordinates, Reader, Source, UnrolledReader, decode, loops_of, origin
from ..occupancy import Forecast, indexing, kept_for_last, traffic
from ..program import Program
from ..windows import RATIO_BITS, Planes, Staging, first_staging, gathers_of, planes_of, pooled_terms
from ..writer import Writer, cdiv

_WASTE = 1.08  # how much traffic a window that spans unread memory may cause, over what is needed
_SHAPES = (8, 16, 1), (16, 16, 1), (8, 32, 1), (8, 8, 1), (16, 8, 2), (4, 4, 1)  # warps, parts, words in a store


@kept_for_last
def _options(transfer: Transfer) -> list[Planes]:
    return list(planes_of(transfer))


def configs(transfer: Transfer) -> Iterator[Config]:
    options = _options(transfer)
    # Neighbouring threads that store 4 bytes gather from neighbouring banks. Wider stores only make the run longer.
    width = max(4, transfer.itemsize)
    for warps, unroll, wider in _SHAPES if options else ():
        config = Config("staged", warps, unroll, width * wider)
        staging = first_staging(options, config)
        if staging is None or _wasteful(transfer, staging.planes):
            continue
        # Four parts spend too much on finding their places, so they are only for want of planes.
        if 2 * staging.planes.periods >= unroll and (unroll > 4 or staging.planes.periods < 16):
            yield config


def _wasteful(transfer: Transfer, planes: Planes) -> bool:
    """Whether windows would load much that nothing needs, such as the rows that a stride skips."""
    sources = math.prod(axis.size for axis in planes.outer if axis.src_stride)
    spanned = sources * planes.axis.size * planes.axis.src_stride
    return (spanned + transfer.size) * transfer.itemsize > _WASTE * traffic(transfer)


def forecast(transfer: Transfer, config: Config) -> Forecast:
    staging, size = first_staging(_options(transfer), config), transfer.itemsize
    assert staging is not None
    planes, unit, rounds = staging.planes, config.width // size, staging.rounds
    gathers = unit * gathers_of(planes, unit)  # of a thread, in one part
    loads = cdiv(staging.batch * staging.window * size, config.threads * VECTOR)  # of a thread, in one round
    placing = unit * (indexing(planes.transfer.axes) + 6 * transfer.most_terms)
    gathering = 6 + gathers * (1 + 0.6 * (size < 4) + transfer.sums * (2 if size < 4 else 1))
    # Threads that are more than a word apart in the window meet in a bank, and so do some that cross rows.
    apart = max(1, config.width / 4 * min(2, abs(transfer.axes[-1].src_stride)))
    conflicts = apart * (1.3 if transfer.sums and size < 4 else 1.05)
    filling = loads * (4 + 5 * staging.reach / staging.window)
    gathered = 10 + 5.3 * math.sqrt(staging.batch * gathers)  # ptxas starts many gathers early, each into a register
    kept = 3 * gathers // 2 * (rounds > 1 and transfer.sums)  # every term's place, and some masks, outlive a round
    blocks = staging.blocks + cdiv(planes.rest, config.threads)
    busy = staging.blocks / blocks
    return Forecast(
        blocks=blocks * planes.jobs,
        warps=config.warps,
        registers=max(20 + 4 * loads + kept, min(64 + 7 * (loads < 8), gathered)) + 8 * (rounds > 1),
        trips=busy * rounds + (1 - busy) * min(2, transfer.most_terms),
        instructions=25 + busy * (placing + rounds * (11 * loads + staging.batch * gathering)),
        passes=4 + busy * rounds * (filling + staging.batch * (gathers * conflicts + config.width / 4)),
        shared_bytes=staging.batch * staging.window * size,
    )


def generate(transfer: Transfer, config: Config) -> Program:
    staging = first_staging(planes_of(transfer), config)
    if staging is None:
        raise Unsupported("a run of the destination does not read one short window of the source")
    planes = staging.planes
    w = Writer(planes.transfer, config, planes.transfer.size)
    job = _job(w, planes)
    blocks = w.parameter("blocks", staging.blocks)
    with w.block(f"if {job.block < blocks}"):
        _write_parts(w, staging, job)
    with w.block("else"):
        _write_rest(w, planes, job, job.block - blocks)
    method = f"Loads {staging.batch} windows of the source at once, gathers from them in shared memory and stores."
    return Program((w.finish("staged", method, (staging.blocks + cdiv(planes.rest, config.threads)) * planes.jobs),))


class _Job(NamedTuple):
    block: Expr  # counted within the job
    src: Expr
    dst: Expr  # aligned
    lead: Expr  # how many of the job's elements lie before `dst`


def _job(w: Writer, planes: Planes) -> _Job:
    """Neighbouring blocks take the same run of different jobs, so the copies of a tile find their source in L2."""
    src, dst = (w.pointer(name, elements.pointee(planes.transfer)) for name in ("src", "dst"))
    block, count, target = w.let("block", w.block_id()), VECTOR // planes.transfer.itemsize, ZERO
    if not planes.outer:
        return _Job(block, src, dst, ZERO)
    for i, axis in reversed(list(enumerate(planes.outer))):
        block, job = w.divmod(block, f"jobs{i}", axis.size, ("block", f"job{i}"))
        src += job.to("tl.int64") * w.parameter(f"src_job{i}", axis.src_stride // count) * count
        target += job.to("tl.int64") * w.parameter(f"dst_job{i}", axis.dst_stride)
    target = w.let("job_start", target)
    dst += (target + (count - 1) >> count.bit_length() - 1) * count
    lead = w.let("lead", (-target & count - 1).to("tl.int32"))
    return _Job(block, w.let("job_src", src), w.let("job_dst", dst), lead)


def _write_parts(w: Writer, staging: Staging, job: _Job) -> None:
    """The source is counted in vectors and the destination in stores, which shows the compiler their alignment."""
    planes, transfer, axis = staging.planes, staging.planes.transfer, staging.planes.axis
    count, unit = VECTOR // transfer.itemsize, w.config.width // transfer.itemsize
    batch, loops = staging.batch, staging.batch < w.config.unroll
    # Windows hold words: narrower values reach shared memory in many small stores, which ptxas can merge wrongly.
    word = elements.word_size(transfer, VECTOR)
    per_word, lanes = word // transfer.itemsize, VECTOR // word
    src, dst = (pointer.to(f"tl.pointer_type(tl.int{8 * word})") for pointer in (job.src, job.dst))

    head = w.parameter("head", planes.first * axis.dst_stride // unit)
    run = w.parameter("run", staging.run // unit)
    dst_part = w.parameter("dst_part", staging.part * axis.dst_stride // unit)
    begin = w.let("begin", head + job.block * run)
    stores = w.let("stores", minimum(run, head + dst_part - begin))
    first = w.let("first", begin * unit + job.lead)
    ratio = w.parameter("ratio", (axis.src_stride << RATIO_BITS) // axis.dst_stride)
    line = (first.to("tl.int64") * ratio >> RATIO_BITS).to("tl.int32")
    low = w.let("low", line + w.parameter("below_line", staging.low) >> count.bit_length() - 1)

    w.comment(f"The windows of {batch} parts, end to end.")
    words = staging.window // per_word
    slot = w.let("slot", arange(batch * words))
    src_part = w.parameter("src_part", staging.part * axis.src_stride // count)
    reading = w.variable("reading", (low + slot // words * src_part) * lanes + slot % words)
    needed = w.let("needed", slot % words < w.parameter("reach", cdiv(staging.reach, count)) * lanes)
    lowest = w.parameter("src_begin", cdiv(transfer.src_span[0], count)) * lanes
    end = w.parameter("src_end", transfer.src_span[1] // count) * lanes
    load = w.load(src + reading, needed & (reading >= lowest) & (reading < end), ZERO if transfer.sums else None)
    windows = load if loops else w.let("windows", load)

    w.comment("Where in a window each term of each element is found.")
    cell = w.let("cell", arange(staging.cells))
    live = w.let("live", cell < stores * unit)
    coordinates = decode(w, w.let("index", first + cell), loops_of(transfer))
    start = origin(w, transfer, coordinates, (staging.cells,))
    start = replace(start, offset=start.offset - low * count)
    sources = list(UnrolledReader(w, transfer, live).sources(coordinates, start))
    gather = _summing(w, staging, sources, live, coordinates) if transfer.sums else _moving(w, staging, sources[0])

    # Sums are stored as elements, and bits as words.
    dst, each = (job.dst, unit) if transfer.sums else (dst, unit // per_word)
    stored = w.config.threads * each
    slot = w.let("slot", arange(batch * stored))
    writing = w.variable("writing", (begin + slot // stored * dst_part) * each + slot % stored)
    writes = w.let("writes", slot % stored < stores * each)
    dst_end = w.parameter("dst_end", (planes.first + planes.periods * planes.period) * axis.dst_stride // unit) * each
    with w.loop("round", call("range", w.parameter("rounds", staging.rounds))) if loops else nullcontext():
        w.store(dst + writing, w.let("value", gather(w.let("windows", windows))), writes & (writing < dst_end))
        if loops:
            w.update(reading, reading + src_part * (batch * lanes))
            w.update(writing, writing + dst_part * (batch * each))


def _moving(w: Writer, staging: Staging, source: Source) -> Callable[[Expr], Expr]:
    """How to gather words of bits from the windows.

    An element that takes the fill reads on in step with its neighbours: one place for all would share a bank with them.
    """
    transfer, batch = staging.planes.transfer, staging.batch
    word = elements.word_size(transfer, VECTOR)
    per_word, (fill,) = word // transfer.itemsize, elements.fill_words(w, transfer, word)
    places, in_word = _in_words(w, staging, w.let("place", source.offset & staging.window - 1))

    def packed(words: Expr, which: Expr) -> Expr:
        return call("pack", words, which, per_word) if per_word > 1 else words

    if source.conditions:
        ones = w.let("ones", where(source.mask(), -1, 0))
        keep = w.let("keep", _in_each_part(packed(ones, call("tl.zeros_like", ones)), batch))

    def gather(windows: Expr) -> Expr:
        value = w.let("gathered", packed(call("tl.gather", windows, places, 0), in_word))
        return call("blend", keep, value, fill) if source.conditions else value

    return gather


def _summing(
    w: Writer, staging: Staging, sources: list[Source], live: Expr, coordinates: Coordinates
) -> Callable[[Expr], Expr]:
    """How to gather and add the terms. Those that an element lacks read the zero that ends each window."""
    transfer, zero = staging.planes.transfer, staging.window - 1
    places = [w.let("place", where(source.mask(live), source.offset, zero)) for source in sources]
    own, pooled = len(places), pooled_terms(staging.planes, w.config.width // transfer.itemsize)
    if pooled:
        w.comment("Of two neighbours only one can be an end of the row, so they share the gathers that ends need.")
        extra = [w.let("either", minimum(*_halves(w, place))) for k, place in enumerate(places) if k % (pooled + 1)]
        places, own = places[:: pooled + 1], own - len(extra)
        extra += [call("tl.full", str((staging.cells // 2,)), zero, "tl.int32")] * (len(extra) % 2)
        places += [w.let("place", call("tl.interleave", *extra[k : k + 2])) for k in range(0, len(extra), 2)]
        column = coordinates[len(transfer.axes) - 1]
        at_end = column.equals(0) | column.equals(w.parameter("last_column", transfer.axes[-1].size - 1))
        at_end = w.let("at_end", _in_each_part(at_end.to("tl.int32"), staging.batch).differs(0))
    found = [_in_words(w, staging, place) for place in places]

    def gather(windows: Expr) -> Expr:
        words = _gathered(w, windows, [places for places, _ in found])
        terms = [w.let("term", _as_total(transfer, word, which)) for word, (_, which) in zip(words, found, strict=True)]
        total = w.let("total", sum(terms[:own], ZERO))
        if pooled:
            ends = w.let("ends", sum(_halves(w, sum(terms[own:], ZERO)), ZERO))
            total = w.let("total", where(at_end, total + call("tl.interleave", ends, ends), total))
        return elements.from_total(transfer, total)

    return gather


def _in_words(w: Writer, staging: Staging, place: Expr) -> tuple[Expr, Expr]:
    """For each part of a batch: the word of the windows that has this place in it, and which of its elements it is."""
    transfer = staging.planes.transfer
    per_word = elements.word_size(transfer, VECTOR) // transfer.itemsize
    words = _in_each_part(place >> per_word // 2, staging.batch, staging.window // per_word)
    return w.let("places", words), w.let("in_word", _in_each_part(place & per_word - 1, staging.batch))


def _gathered(w: Writer, windows: Expr, places: list[Expr]) -> list[Expr]:
    """One gather serves all terms, since each writes the windows to shared memory again."""
    if len(places) == 1:
        return [w.let("terms", call("tl.gather", windows, places[0], 0))]
    even = [*places, *places[: len(places) % 2]]
    pairs = [w.let("places", call("tl.interleave", a, b)) for a, b in zip(even[::2], even[1::2], strict=True)]
    return [half for values in _gathered(w, windows, pairs) for half in _halves(w, values)][: len(places)]


def _as_total(transfer: Transfer, words: Expr, in_word: Expr) -> Expr:
    """Element number `in_word` of each word, ready to be added."""
    kind = f"tl.{transfer.dtype}"
    if transfer.itemsize == 1:
        return elements.to_total(transfer, (words >> in_word * 8).to("tl.int8"))
    if transfer.itemsize == 2:
        return call("tl.ravel", call("unpack_halves", call("pack", words, in_word, 2), kind))
    return call("tl.cast", words, kind, bitcast=True)


def _halves(w: Writer, values: Expr) -> tuple[Expr, Expr]:
    """The even and the odd ones."""
    pair = w.let("pair", call("pairs_of", values))
    return lift(f"{pair}[0]"), lift(f"{pair}[1]")


def _in_each_part(values: Expr, batch: int, step: int = 0) -> Expr:
    """A value for each cell, repeated for each part of a batch, and greater by `step` each time."""
    parts = arange(batch).along(0, 2) * step if step else call("tl.zeros", str((batch, 1)), "tl.int32")
    return call("tl.ravel", parts + values)


def _write_rest(w: Writer, planes: Planes, job: _Job, number: Expr) -> None:
    w.comment("The few planes at either end that are not whole periods go element by element.")
    transfer, threads = planes.transfer, w.config.threads
    index = w.let("index", number * threads + arange(threads))
    live = w.let("live", index < w.parameter("rest", planes.rest))
    before = w.parameter("before", planes.first * planes.axis.dst_stride) + job.lead
    flat = w.let("flat", where(index < before, index, index + w.parameter("done", transfer.size - planes.rest)))
    tile = Tile(w, transfer, Unit(), threads)
    value, _ = tile.fetch(Reader(w, transfer, live), decode(w, flat, loops_of(transfer)), job.src)
    value = elements.from_total(transfer, value) if transfer.sums else value
    w.store(tile.dst_address(job.dst, flat - job.lead), value, tile.per_position(live))
