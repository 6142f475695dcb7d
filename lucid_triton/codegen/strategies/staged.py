"""Narrow rows and small planes: wide loads, and the rearranging done in shared memory.

The outer axis is cut into equal, aligned parts. A block's run of the destination reads one short window of the source,
at the same places in every part, so it works those places out once. Then it loads the windows of a batch of parts in
one trip, gathers from them and stores.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from ...base.gpus import SECTOR
from ...maps import Transfer
from .. import elements, gathering
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call, minimum, where
from ..fetch import Tile, Unit
from ..indexing import Reader, UnrolledReader, decode, loops_of, origin
from ..occupancy import Forecast, indexing, kept_for_last, traffic
from ..program import Program
from ..windows import RATIO_BITS, Planes, Staging, first_staging, planes_of
from ..writer import Writer, cdiv

_WASTE = 1.08  # how much traffic a window that spans unread memory may cause, over what is needed
_SHAPES = (8, 16, 1), (16, 16, 1), (8, 32, 1), (8, 8, 1), (16, 8, 2), (4, 4, 1)  # warps, parts, words in a store


@kept_for_last
def _options(transfer: Transfer) -> list[Planes]:
    return list(planes_of(transfer))


def configs(transfer: Transfer) -> Iterator[Config]:
    options = _options(transfer)
    width = gathering.store_width(transfer)  # wider stores only make the run longer
    for warps, unroll, wider in _SHAPES if options else ():
        if width * wider > VECTOR:
            continue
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
    return spanned * transfer.itemsize + transfer.size * transfer.dst_itemsize > _WASTE * traffic(transfer)


def forecast(transfer: Transfer, config: Config) -> Forecast:
    staging, size = first_staging(_options(transfer), config), transfer.itemsize
    assert staging is not None
    planes, unit, rounds = staging.planes, staging.windows.unit, staging.rounds
    gathers = unit * gathering.gathers_of(transfer.most_terms, staging.windows.pooled)  # of a thread, in one part
    loads = cdiv(
        staging.windows.batch * staging.windows.size * size, config.threads * VECTOR
    )  # of a thread, in one round
    placing = unit * (indexing(planes.transfer.axes) + 6 * transfer.most_terms)
    picking = 6 + gathers * (1 + 0.6 * (size < 4) + transfer.sums * (2 if size < 4 else 1) + bool(transfer.casts))
    # Threads that are more than a word apart in the window meet in a bank, and so do some that cross rows.
    apart = max(1, unit * size / 4 * min(2, abs(transfer.axes[-1].src_stride)))
    conflicts = apart * (1.3 if transfer.sums and size < 4 else 1.05)
    filling = loads * (4 + 5 * staging.reach / staging.windows.size)
    gathered = 10 + 5.3 * math.sqrt(
        staging.windows.batch * gathers
    )  # ptxas starts many gathers early, each into a register
    kept = 3 * gathers // 2 * (rounds > 1 and transfer.sums)  # every term's place, and some masks, outlive a round
    blocks = staging.blocks + cdiv(planes.rest, config.threads)
    registers = max(20 + 4 * loads + kept, min(64 + 7 * (loads < 8), gathered)) + 8 * (rounds > 1)
    busy = staging.blocks / blocks
    needed = staging.run * (size * planes.axis.src_stride / planes.axis.dst_stride + transfer.dst_itemsize)
    return Forecast(
        blocks=blocks * planes.jobs,
        warps=config.warps,
        registers=min(registers, _most_registers(staging, config)),
        trips=busy * rounds + (1 - busy) * min(2, transfer.most_terms),
        instructions=25 + busy * (placing + rounds * (11 * loads + staging.windows.batch * picking)),
        passes=4 + busy * rounds * (filling + staging.windows.batch * (gathers * conflicts + config.width / 4)),
        shared_bytes=staging.windows.batch * staging.windows.size * size,
        l2_traffic=(staging.reach * size + staging.run * transfer.dst_itemsize + SECTOR) / needed,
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
    method = (
        f"Loads {staging.windows.batch} windows of the source at once, gathers from them in shared memory and stores."
    )
    kernel = w.finish("staged", method, (staging.blocks + cdiv(planes.rest, config.threads)) * planes.jobs)
    return Program((replace(kernel, registers=_most_registers(staging, config)),))


def _most_registers(staging: Staging, config: Config) -> int:
    """Blocks of 16 warps fit twice only with 64. A sum of few terms needs no more, but would be given more."""
    windows = staging.windows
    gathers = windows.unit * gathering.gathers_of(windows.transfer.most_terms, windows.pooled)
    is_light = windows.transfer.sums and gathers <= 8 and windows.batch == config.unroll
    return 64 if config.warps == 16 and is_light and windows.transfer.itemsize in (2, 4) else 255


class _Job(NamedTuple):
    block: Expr  # counted within the job
    src: Expr
    dst: Expr  # aligned
    lead: Expr  # how many of the job's elements lie before `dst`


def _job(w: Writer, planes: Planes) -> _Job:
    """Neighbouring blocks take the same run of different jobs, so the copies of a tile find their source in L2."""
    src = w.pointer("src", elements.pointee(planes.transfer))
    dst = w.pointer("dst", elements.pointee(planes.transfer, planes.transfer.dst_itemsize))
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
    count, unit = VECTOR // transfer.itemsize, staging.windows.unit
    batch, loops = staging.windows.batch, staging.windows.batch < w.config.unroll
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
    words = staging.windows.size // per_word
    slot = w.let("slot", arange(batch * words))
    src_part = w.parameter("src_part", staging.part * axis.src_stride // count)
    reading = w.variable("reading", (low + slot // words * src_part) * lanes + slot % words)
    needed = w.let("needed", slot % words < w.parameter("reach", cdiv(staging.reach, count)) * lanes)
    lowest = w.parameter("src_begin", cdiv(transfer.src_span[0], count)) * lanes
    end = w.parameter("src_end", transfer.src_span[1] // count) * lanes
    load = w.load(src + reading, needed & (reading >= lowest) & (reading < end), ZERO if transfer.sums else None)
    windows = load if loops else w.let("windows", load)

    w.comment("Where in a window each term of each element is found.")
    cell = w.let("cell", arange(staging.windows.cells))
    live = w.let("live", cell < stores * unit)
    coordinates = decode(w, w.let("index", first + cell), loops_of(transfer))
    start = origin(w, transfer, coordinates, (staging.windows.cells,))
    start = replace(start, offset=start.offset - low * count)
    sources = list(UnrolledReader(w, transfer, live).sources(coordinates, start))
    if transfer.sums:
        gather = gathering.summing(w, staging.windows, sources, live, coordinates[len(transfer.axes) - 1])
    else:
        gather = gathering.moving(w, staging.windows, sources[0])

    # Sums and converted values are stored as elements, and bits as words.
    dst, each = (job.dst, unit) if transfer.sums or transfer.casts else (dst, unit // per_word)
    stored = w.config.threads * each
    slot = w.let("slot", arange(batch * stored))
    writing = w.variable("writing", (begin + slot // stored * dst_part) * each + slot % stored)
    writes = w.let("writes", slot % stored < stores * each)
    dst_end = w.parameter("dst_end", (planes.first + planes.periods * planes.period) * axis.dst_stride // unit) * each
    with w.loop("round", call("range", w.parameter("rounds", staging.rounds))) if loops else nullcontext():
        value = gather(w.let("windows", windows))
        value = w.let("value", elements.from_total(transfer, value) if transfer.sums else value)
        w.store(dst + writing, value, writes & (writing < dst_end))
        if loops:
            w.update(reading, reading + src_part * (batch * lanes))
            w.update(writing, writing + dst_part * (batch * each))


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
