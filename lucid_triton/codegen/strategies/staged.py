"""Narrow rows and small planes: wide accesses on both sides, with the rearranging done in shared memory.

The outer axis is cut into aligned slabs. A block's run of the destination reads one short window of the source, at the
same places in every slab. So it works those places out once; then for each slab it loads the window, gathers from it
and stores. The window's last word holds the fill.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ...maps import Transfer
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call, minimum, where
from ..fetch import Tile, Unit
from ..indexing import Reader, UnrolledReader, decode, loops_of, origin
from ..occupancy import MULTIPROCESSORS, power_below, unroll_for
from ..program import Program
from ..windows import Planes, planes_of
from ..writer import Writer, cdiv

_WINDOW_BYTES = 1 << 15  # within what every GPU gives a block by default
_WINDOW_VECTORS = 8  # a thread
_POINT = 24  # fraction bits in the ratio of source to destination


@dataclass(frozen=True)
class _Block:
    planes: Planes
    slab: int  # planes
    run: int  # destination elements
    reach: int  # source elements that the run can need
    window: int

    @property
    def slabs(self) -> int:
        return cdiv(self.planes.periods * self.planes.period, self.slab)

    @property
    def blocks(self) -> int:
        return cdiv(self.slab * self.planes.axis.dst_stride, self.run)

    @property
    def rest(self) -> int:
        """Elements outside the whole periods."""
        return self.planes.transfer.size - self.planes.periods * self.planes.period * self.planes.axis.dst_stride


def _block(planes: Planes, config: Config) -> _Block | None:
    itemsize, slab = planes.transfer.itemsize, cdiv(planes.periods, config.unroll) * planes.period
    count, extent = VECTOR // itemsize, (planes.first + slab) * max(planes.axis.dst_stride, planes.axis.src_stride)
    if config.width < max(4, itemsize) or extent >= 2**28:
        return None
    # The window starts up to a vector early, or more by the rounding of the ratio. Its last vector holds the fill.
    margin = planes.high - planes.low + count + (extent >> _POINT) + 2
    most, window = config.threads * config.width // itemsize, config.threads * cdiv(4, itemsize)
    while (run := min(most, int((window - count - margin) / planes.ratio)) // count * count) < most * 0.85:
        window *= 2
        if window * itemsize > min(_WINDOW_BYTES, config.threads * _WINDOW_VECTORS * VECTOR):
            return None
    return _Block(planes, slab, run, min(window - count, int(run * planes.ratio) + margin + 1), window)


def _best_block(options: list[Planes], config: Config) -> _Block | None:
    blocks = [block for planes in options if (block := _block(planes, config))]
    return min(blocks, key=lambda block: _work(block, config), default=None)


def _work(block: _Block, config: Config) -> float:
    """Roughly, instructions a destination element, scaled up if blocks are too few or read what is not needed."""
    transfer = block.planes.transfer
    places = config.width / transfer.itemsize * transfer.most_terms
    loads = cdiv(block.window * transfer.itemsize, config.threads * VECTOR)
    slab = places * (4.5 if transfer.sums else 2) + 10 * loads + 12 + config.warps / 2
    each = (slab + (30 * places + 60) / block.slabs) * config.threads * block.blocks * block.slabs
    idle = max(1, MULTIPROCESSORS / (block.blocks * block.planes.jobs))
    return (each + 50 * block.rest) / transfer.size * idle / (1 - block.planes.wasted) ** 4


@lru_cache(maxsize=8)
def _ranked(transfer: Transfer) -> dict[Config, float]:
    options = [planes for planes in planes_of(transfer) if planes.periods >= 4]
    if not options:
        return {}
    # A thread keeps a place in the window for each term of each of its elements, and registers are few.
    widest = min(VECTOR, max(4, transfer.itemsize * power_below(16 // transfer.most_terms)))
    costs = {}
    for width in (widest, widest // 2):
        slabs = max(4, unroll_for(transfer.size * transfer.itemsize // width, 32))
        slabs = min(slabs, power_below(max(planes.periods for planes in options)))
        for config in (Config("staged", warps, n, width) for n in (slabs, slabs // 2) for warps in (4, 8, 16)):
            if block := _best_block(options, config):
                costs[config] = _work(block, config)
    return dict(sorted(costs.items(), key=lambda item: item[1]))


def configs(transfer: Transfer) -> list[Config]:
    return list(_ranked(transfer))[:6]


def estimate(transfer: Transfer, config: Config) -> float:
    per_vector = _ranked(transfer)[config] * VECTOR / transfer.itemsize
    return min(1.0, (90 / per_vector) ** 0.3)


def generate(transfer: Transfer, config: Config) -> Program:
    block = _best_block(planes_of(transfer), config)
    if block is None:
        raise Unsupported("a run of the destination does not read one short window of the source")
    planes = block.planes
    w = Writer(planes.transfer, config, planes.transfer.size)
    job = _job(w, planes)
    blocks = w.parameter("blocks", block.blocks)
    with w.block(f"if {w.block_id() < blocks}"):
        _write_slabs(w, block, job)
    with w.block("else"):
        _write_rest(w, block, job, w.block_id() - blocks)
    method = "Loads a window of the source, gathers from it in shared memory and stores, for one slab after another."
    return Program((w.finish("staged", method, block.blocks + cdiv(block.rest, config.threads), planes.jobs),))


class _Job(NamedTuple):
    src: Expr
    dst: Expr  # aligned
    lead: Expr  # how many of the job's elements lie before `dst`


def _job(w: Writer, planes: Planes) -> _Job:
    src, dst = (w.pointer(name, elements.pointee(planes.transfer)) for name in ("src", "dst"))
    if not planes.outer:
        return _Job(src, dst, ZERO)
    count, target = VECTOR // planes.transfer.itemsize, ZERO
    job = decode(w, w.let("job", w.block_id(1)), dict(enumerate(axis.size for axis in planes.outer)), "jobs")
    for i, axis in enumerate(planes.outer):
        src += job[i].to("tl.int64") * w.parameter(f"src_job{i}", axis.src_stride // count) * count
        target += job[i].to("tl.int64") * w.parameter(f"dst_job{i}", axis.dst_stride)
    target = w.let("job_start", target)
    dst += (target + (count - 1) >> count.bit_length() - 1) * count
    return _Job(w.let("job_src", src), w.let("job_dst", dst), w.let("lead", (-target & count - 1).to("tl.int32")))


def _write_slabs(w: Writer, block: _Block, job: _Job) -> None:
    planes, transfer, (src, dst, lead) = block.planes, block.planes.transfer, job
    axis, count, word = planes.axis, VECTOR // transfer.itemsize, elements.word_size(transfer, VECTOR)
    cells, per_word = w.config.threads * w.config.width // transfer.itemsize, word // transfer.itemsize
    (fill,) = elements.fill_words(w, transfer, word)

    def aligned(name: str, value: int, unit: int) -> Expr:
        """Passed as a number of vectors, which shows the compiler that it is aligned."""
        return w.parameter(name, value // count) * unit

    w.comment("Where in the window each element of this block's run is found.")
    run, dst_slab = aligned("run", block.run, 1), aligned("dst_slab", block.slab * axis.dst_stride, 1)
    head = aligned("head", planes.first * axis.dst_stride, 1)
    begin = w.let("begin", head + w.block_id() * run)
    end = w.let("end", minimum(begin + run, head + dst_slab))
    first = w.let("first", begin * count + lead)
    index = w.let("index", first + arange(cells))
    live = w.let("live", index < end * count + lead)
    line = (first.to("tl.int64") * w.parameter("ratio", int(planes.ratio * (1 << _POINT))) >> _POINT).to("tl.int32")
    low = w.let("low", line + w.parameter("stray", planes.low) >> count.bit_length() - 1)
    coordinates = decode(w, index, loops_of(transfer))
    places = []
    for source in UnrolledReader(w, transfer, live).sources(coordinates, origin(w, transfer, coordinates, (cells,))):
        offset = w.let("source", source.offset)
        places.append(w.let("place", where(source.mask(live), offset - low * count, block.window - 1)))

    w.comment("The next window is on its way while this one is gathered from.")
    lanes, (lowest, highest) = VECTOR // word, transfer.src_span
    slot = w.let("slot", arange(block.window // per_word))
    reach = w.parameter("reach", cdiv(block.reach, count))
    bounds = aligned("src_begin", lowest + count - 1, lanes), aligned("src_end", highest, lanes)
    words = w.let("words", src.to(f"tl.pointer_type(tl.int{8 * word})"))
    reading = w.variable("reading", low * lanes + slot)
    inside = (reading >= bounds[0]) & (reading < bounds[1])
    window = w.variable("window", w.load(words + reading, (slot < reach * lanes) & inside, fill))
    # Sums are stored as elements, and bits as words.
    unit = count if transfer.sums else lanes
    target = dst if transfer.sums else w.let("target", dst.to(f"tl.pointer_type(tl.int{8 * word})"))
    writing = w.variable("writing", begin * unit + arange(cells * unit // count))
    writes = w.let("writes", writing < end * unit)
    dst_end = aligned("dst_end", (planes.first + planes.periods * planes.period) * axis.dst_stride, unit)
    slabs = w.parameter("slabs", block.slabs)
    with w.loop("slab", call("tl.range", slabs, loop_unroll_factor=2)) as slab:
        w.update(reading, reading + aligned("src_slab", block.slab * axis.src_stride, lanes))
        wanted = w.let("wanted", (slot < where(slabs > slab + 1, reach, 0) * lanes) & inside)
        following = w.let("following", w.load(words + reading, wanted, fill))
        w.store(
            target + writing,
            w.let("value", _gather(w, transfer, window, places, per_word)),
            writes & (writing < dst_end),
        )
        w.update(writing, writing + dst_slab * unit)
        w.update(window, following)


def _write_rest(w: Writer, block: _Block, job: _Job, number: Expr) -> None:
    w.comment("The few planes at either end that are not whole periods go element by element.")
    planes, transfer, threads = block.planes, block.planes.transfer, w.config.threads
    index = w.let("index", number * threads + arange(threads))
    live = w.let("live", index < w.parameter("rest", block.rest))
    before = w.parameter("before", planes.first * planes.axis.dst_stride) + job.lead
    flat = w.let("flat", where(index < before, index, index + w.parameter("done", transfer.size - block.rest)))
    tile = Tile(w, transfer, Unit(), threads)
    value, _ = tile.fetch(Reader(w, transfer, live), decode(w, flat, loops_of(transfer)), job.src)
    value = elements.from_total(transfer, value) if transfer.sums else value
    w.store(tile.dst_address(job.dst, flat - job.lead), value, tile.per_position(live))


def _gather(w: Writer, transfer: Transfer, window: Expr, places: list[Expr], per_word: int) -> Expr:
    if not transfer.sums:
        return (
            call("gather_packed", window, places[0], per_word)
            if per_word > 1
            else call("tl.gather", window, places[0], 0)
        )
    total, bits = ZERO, 8 * transfer.itemsize
    for place in places:
        term = call("tl.gather", window, place >> per_word // 2, 0)
        if per_word > 1:
            term = (term >> (place & per_word - 1) * bits).to(f"tl.int{bits}")
        if bits > 8:
            term = call("tl.cast", term, f"tl.{transfer.dtype}", bitcast=True)
        total += elements.to_total(transfer, w.let("term", term))
    return elements.from_total(transfer, total)
