"""The kernels of `pad_stack` and its gradient. A block works on one tensor, and reads that tensor's row of a table.

The row holds the tensor's address, then its length, stride and start in the slot on each axis.
"""

import functools
from typing import NamedTuple

from ...codegen import Config, Kernel, elements
from ...codegen.elements import VECTOR
from ...codegen.expr import ONE, ZERO, Expr, all_of, arange, call, where
from .tiles import TileWriter, Tiling, offset

VECTORS = 4  # that a thread of a shifting kernel moves


class Structure(NamedTuple):
    tiling: Tiling
    gathers: bool  # from the tensors into the stack, not back
    starts: bool  # some data starts past 0; otherwise the table has no starts
    dense: bool  # the last axis has no gaps on either side, and the table no stride for it


class _Slot:
    def __init__(self, structure: Structure, axes: dict[str, int] | None = None) -> None:
        tiling, gathers, self.signed, dense = structure
        rank, name = tiling.rank, "pad_stack" if gathers else "unstack"
        text = f"[tensors{(', fill' if gathers else ', affine') * rank}], {tiling.itemsize}-byte elements"
        self.w = w = TileWriter(name, text, tiling, axes=axes)
        self.padded, table = w.pointer("padded", w.pointee), w.pointer("table", "i64")
        slot, block = w.divmod(w.block_id(), "blocks", 1, ("slot", "block"))
        self.coordinates, self.live = w.locate(block)
        self.origin = w.parameter("padded_offset") + slot * w.parameter("slot_stride")
        self.padded_strides = w.strides("padded") | ({rank - 1: ONE} if dense else {})

        w.comment("Read this tensor's row of the table.")
        fields = [f"length{i}" for i in range(rank)] + [f"stride{i}" for i in range(rank - dense)]
        fields += [f"start{i}" for i in range(rank) if self.signed]
        row = w.let("row", table + slot * (1 + len(fields)))
        self.address = w.let("address", call("tl.load", row))
        own = {field: w.let(field, call("tl.load", row + i).to(w.integer)) for i, field in enumerate(fields, 1)}
        self.lengths, self.starts = (
            [own.get(f"{field}{i}", ZERO) for i in range(rank)] for field in ("length", "start")
        )
        self.strides = {i: own.get(f"stride{i}", ONE) for i in range(rank)}
        self.fill = elements.fill_words(w, w.transfer, w.word, w.lane)[0] if gathers else None

    def tensor(self, address: Expr) -> Expr:
        pointer = address.to(f"tl.pointer_type(tl.int{8 * self.w.word})")
        return self.w.let("tensor", call("tl.multiple_of", pointer, self.w.tiling.width))

    def holds(self, axis: int, j: Expr) -> Expr:
        """`0 <= j < length` in one comparison."""
        return (j.to("tl.uint64" if self.w.huge else "tl.uint32") if self.signed else j) < self.lengths[axis]


@functools.cache
def by_units(structure: Structure) -> tuple[Kernel, Config]:
    """Any layout, in the widest units that line up in every tensor."""
    slot = _Slot(structure)
    w, coordinates = slot.w, slot.coordinates
    tensor = slot.tensor(slot.address)
    w.comment("Find the units that hold its data.")
    inner = {axis: w.let(f"j{axis}", i - slot.starts[axis]) for axis, i in coordinates.items()}
    laid = {axis: w.on("position", j) + (w.ahead if axis == w.tiling.walked else ZERO) for axis, j in inner.items()}
    wanted = w.let("wanted", all_of([w.on("position", slot.live), *(slot.holds(*each) for each in laid.items())]))
    in_tensor = w.address(tensor, w.let("in_tensor", offset(ZERO, inner, slot.strides)), slot.strides)
    start = w.let("in_stack", offset(slot.origin, coordinates, slot.padded_strides))
    in_stack = w.address(slot.padded, start, slot.padded_strides)
    if structure.gathers:
        w.store(in_stack, w.let("value", w.load(in_tensor, wanted, slot.fill)), w.existing(coordinates, slot.live))
    else:
        w.store(in_tensor, w.let("value", w.load(in_stack, wanted)), wanted)
    return w.written(f"{_action(structure)}. Offsets and the last axis are in units of {w.tiling.width} bytes.")


def border_vectors(structure: Structure) -> int:
    """How many vectors' worth of a row `by_shifting` moves element by element."""
    return 5 + structure.starts if structure.gathers else 4


@functools.cache
def by_shifting(structure: Structure) -> tuple[Kernel, Config]:
    """Long rows of elements of up to 4 bytes that do not line up. The box's last axis is the lanes of one row."""
    tiling, gathers = structure.tiling, structure.gathers
    slot = _Slot(structure, {"vector": VECTORS, "position": tiling.positions})
    w, last, count = slot.w, tiling.rank - 1, VECTOR // tiling.itemsize
    outer, log = dict(slot.coordinates), count.bit_length() - 1
    seat, lanes = outer.pop(last), w.parameter("lanes")
    tensor = slot.tensor(slot.address & -VECTOR)

    w.comment("Find the row on both sides. Its data is `length` elements from column `start` of the destination.")
    inner = {axis: w.let(f"j{axis}", i - slot.starts[axis]) for axis, i in outer.items()}
    inside = w.let("inside", all_of([slot.live, *(slot.holds(*each) for each in inner.items())]))
    skew = (slot.address & VECTOR - 1).to(w.integer) >> tiling.itemsize.bit_length() - 1
    spread = ZERO if outer else call("tl.zeros_like", seat)
    in_tensor = w.let("in_tensor", offset(skew, inner, slot.strides) + spread)
    in_stack = w.let("in_stack", offset(slot.origin, outer, slot.padded_strides) + spread)
    length = w.let("length", where(inside, slot.lengths[last], 0))
    if gathers:
        src, dst, source, target, start = tensor, slot.padded, in_tensor, in_stack, slot.starts[last]
        columns = w.let("columns", where(slot.live, w.parameter("width"), 0))
    else:
        src, dst, target, start, columns = slot.padded, tensor, in_tensor, ZERO, length
        source = w.let("source", in_stack + slot.starts[last])

    w.comment("Store aligned vectors: all fill, or built from two aligned loads that are all data.")
    head = w.let("head", -target & count - 1)
    first = w.let("first", head - start)
    skip = w.let("skip", source + first & count - 1)
    vector = w.let("vector", arange(VECTORS).along(0, 2) * lanes + seat.along(1, 2))
    at = w.let("at", first.along(1, 2) + vector * count)
    limit = length - where(skip.equals(0), count, 2 * count - skip)
    data = w.let("data", (at >= skip.along(1, 2)) & (at <= w.let("limit", limit).along(1, 2)))
    words = w.let("words", src + w.on("position", (source + first >> log) * 4) + vector.by_lane() * 4 + w.lane)
    low = w.let("low", w.load(words, data.by_lane(), slot.fill))
    high = w.let("high", w.load(words + 4, (data & skip.differs(0).along(1, 2)).by_lane(), slot.fill))
    skipped = (skip.to("tl.int32") if w.huge else skip) * tiling.itemsize
    value = w.let("value", call("realign", low, high, skipped.along(1, 2), tiling.itemsize < 4))
    whole = data
    if gathers:
        blank = (at >= length.along(1, 2)) | (at <= -count) if structure.starts else at >= length.along(1, 2)
        whole = w.let("whole", (data | blank) & (vector < (columns - head >> log).along(1, 2)))
    w.store(dst + w.on("position", (target + head >> log) * 4) + vector.by_lane() * 4 + w.lane, value, whole.by_lane())

    w.comment("The rest lies near an end of the row or of its data. What is written twice gets the same bits.")
    zones = [(2, ZERO), (2, length - 2 * count)]  # (vectors, first column)
    if gathers:
        end = w.let("end", head + (length - first - 1 & -count) - count)
        zones = [(2, end), (1, columns - count)]
        zones += [(1, ZERO), (2, w.let("begin", head + (-first & -count)))] if structure.starts else [(2, ZERO)]
    element = f"tl.pointer_type(tl.int{8 * tiling.itemsize})"
    with w.loop("turn", call("range", 0, w.parameter("border"), lanes)) as turn:
        number = w.let("number", turn + seat)
        column, passed = zones[0][1], zones[0][0] * count
        for vectors, begin in zones[1:]:
            column, passed = where(number < passed, column, begin - passed), passed + vectors * count
        column = w.let("column", column + number)
        there = w.let("there", (number < passed) & (column >= 0) & (column < columns))
        j = w.let("j", column - start)
        wanted = there & (j >= 0) & (j < length) if gathers else there
        value = w.let("element", w.load(src.to(element) + (source + j), wanted, slot.fill))
        w.store(dst.to(element) + (target + column), value, there)
    return w.written(f"{_action(structure)}, shifting misaligned rows into 16-byte accesses. Offsets are in elements.")


def _action(structure: Structure) -> str:
    return "Pads tensors into the slots of a stack" if structure.gathers else "Copies each tensor out of a stack"
