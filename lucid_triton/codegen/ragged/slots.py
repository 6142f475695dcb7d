"""The kernels of `pad_stack` and its gradient. A block works on one tensor, and reads that tensor's row of a table.

The row holds the tensor's address, then its length, stride and start in the slot on each axis. Threads follow the
destination: the whole slot when they fill the stack, and the tensor alone on the way back.
A few tensors have their rows among the kernel's arguments instead, which spares an upload and a wait for memory.

A concatenation of many tensors is `packed`: its slots all lie over the one result, and threads follow the tensors.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .. import elements
from ..branches import picking
from ..elements import VECTOR
from ..expr import ONE, ZERO, Expr, all_of, arange, call, lift, where
from ..program import Kernel
from . import shifting
from .tiles import TileWriter, Tiling, offset


class Structure(NamedTuple):
    tiling: Tiling
    fill: int | None  # its bits; None for copying out of the stack
    starts: bool  # some data starts past 0; otherwise the table has no starts
    dense: bool  # the last axis has no gaps on either side, and the table no stride for it
    packed: bool = False  # tensors have only the blocks that they need, which the table lists before its rows
    inline: int = 0  # the rows that the arguments have room for, where there is no table


def fields_of(rank: int, dense: bool, starts: bool) -> list[str]:
    """What follows the address in a tensor's row."""
    counts = {"length": rank, "stride": rank - dense, "start": rank * starts}
    return [f"{name}{axis}" for name, count in counts.items() for axis in range(count)]


class _Slot:
    def __init__(self, structure: Structure, axes: dict[str, int] | None = None) -> None:
        tiling, fill, self.signed, dense, packed, inline = structure
        self.packed = packed
        gathers = fill is not None and not packed
        rank, name = tiling.rank, "concatenate" if packed else "pad_stack" if gathers else "unstack"
        text = f"[tensors{(', fill' if gathers else ', affine') * rank}]"
        self.w = w = TileWriter(name, text, tiling, axes=axes, fill=fill or 0)
        self.padded, table = w.pointer("padded", w.pointee), ZERO if inline else w.pointer("table", "i64")
        if packed:
            entry = w.let("entry", call("tl.load", table + w.block_id()))
            slot, self.block = (
                w.let("slot", (entry >> 32).to(w.integer)),
                w.let("block", entry.to("tl.int32").to(w.integer)),
            )
            table = w.let("rows", table + w.parameter("blocks"))
        else:
            slot, self.block = w.divmod(w.block_id(), "blocks", 1, ("slot", "block"))
        self.origin = w.parameter("padded_offset") + slot * w.parameter("slot_stride")
        self.padded_strides = w.strides("padded") | ({rank - 1: ONE} if dense else {})

        fields = fields_of(rank, dense, self.signed)
        fields += [f"{name}{i}" for i in range(1, rank) for name in ("magic", "shift") if packed and not tiling.huge]
        self.address, own = self._picked(slot, inline, fields) if inline else self._loaded(table, slot, fields)
        self.lengths = [own[f"length{i}"] for i in range(rank)]
        self.magic = {i: (own[f"magic{i}"], own[f"shift{i}"]) for i in range(rank) if f"magic{i}" in own}
        self.starts = [own.get(f"start{i}", ZERO) for i in range(rank)]
        self.strides = {i: own.get(f"stride{i}", ONE) for i in range(rank)}

    def _loaded(self, table: Expr, slot: Expr, fields: list[str]) -> tuple[Expr, dict[str, Expr]]:
        w = self.w
        w.comment("Read this tensor's row of the table.")
        row = w.let("row", table + slot * (1 + len(fields)))
        address = w.let("address", call("tl.load", row))
        return address, {
            field: w.let(field, call("tl.load", row + i).to(w.integer)) for i, field in enumerate(fields, 1)
        }

    def _picked(self, slot: Expr, rows: int, fields: list[str]) -> tuple[Expr, dict[str, Expr]]:
        w = self.w
        w.comment("Pick this tensor's arguments.")
        w.parameter("zero", 0, "i32")

        def own(row: int) -> dict[str, Expr]:
            numbers = {field: w.parameter(f"{field}_{row}") for field in fields}
            ahead = w.parameter(f"misalignment_{row}", 0, "i32")
            return {"base": w.pointer(f"tensor_{row}", "i8"), **numbers, "misalignment": ahead}

        for line in picking(range(rows), lambda row: slot < row, own):
            w.line(line)
        return w.let("address", lift("base").to("tl.int64") + lift("misalignment")), {
            name: lift(name) for name in fields
        }

    def tensor(self, address: Expr) -> Expr:
        pointer = address.to(f"tl.pointer_type(tl.int{8 * self.w.word})")
        return self.w.let("tensor", call("tl.multiple_of", pointer, self.w.tiling.width))

    def aligned_tensor(self) -> tuple[Expr, Expr]:
        """The vector in which the tensor begins, and how many elements into it."""
        ahead = (self.address & VECTOR - 1).to(self.w.integer) >> self.w.tiling.itemsize.bit_length() - 1
        return self.tensor(self.address & -VECTOR), ahead

    @contextmanager
    def locate(self, sizes: list[Expr]) -> Iterator[tuple[Expr, dict[int, Expr], Expr]]:
        """The flat index and the coordinates of a block's positions in the tensor's own box, and which exist."""
        w, positions = self.w, self.w.tiling.positions
        count = w.let("count", math.prod(sizes[1:], start=sizes[0]))  # type: ignore[call-overload]
        if self.packed:
            yield self._positions(self.block * positions, sizes, count)
            return
        w.comment("Every tensor has as many blocks. Those of a large one take several turns, and of a small one none.")
        with w.loop("begin", call("range", self.block * positions, count, w.parameter("blocks") * positions)) as begin:
            yield self._positions(begin, sizes, count)

    def _positions(self, begin: Expr, sizes: list[Expr], count: Expr) -> tuple[Expr, dict[int, Expr], Expr]:
        w = self.w
        index = rest = w.let("index", begin + arange(w.tiling.positions))
        coordinates = {}
        for axis in range(len(sizes) - 1, 0, -1):
            if axis in self.magic:
                above = w.let(f"above{axis}", call("divide", 2 * rest, *self.magic[axis]))
            else:
                above = w.let(f"above{axis}", (rest.to(w.unsigned) // sizes[axis].to(w.unsigned)).to(w.integer))
            rest, coordinates[axis] = above, w.let(f"i{axis}", rest - above * sizes[axis])
        return index, {0: rest} | coordinates, w.let("live", index < count)

    def from_slot(self, coordinates: dict[int, Expr]) -> dict[int, Expr]:
        return {axis: self.w.let(f"j{axis}", i - self.starts[axis]) for axis, i in coordinates.items()}

    def to_slot(self, coordinates: dict[int, Expr]) -> dict[int, Expr]:
        return {axis: j + self.starts[axis] for axis, j in coordinates.items()}

    def holds(self, axis: int, j: Expr) -> Expr:
        """`0 <= j < length` in one comparison."""
        return (j.to(self.w.unsigned) if self.signed else j) < self.lengths[axis]

    def fill(self) -> Expr:
        return elements.fill_words(self.w, self.w.transfer, self.w.word, self.w.lane)[0]


@functools.lru_cache(256)
def stack_units(structure: Structure) -> Kernel:
    """Any layout, in the widest units that line up in every tensor."""
    slot = _Slot(structure)
    w, tensor = slot.w, slot.tensor(slot.address)
    w.comment("Find the units of the slot that hold its data.")
    coordinates, live = w.locate(slot.block)
    inner = slot.from_slot(coordinates)
    laid = {axis: w.on("position", j) + (w.ahead if axis == w.tiling.walked else ZERO) for axis, j in inner.items()}
    wanted = w.let("wanted", all_of([w.on("position", live), *(slot.holds(*each) for each in laid.items())]))
    source = w.let("source", offset(ZERO, inner, slot.strides))
    target = w.let("target", offset(slot.origin, coordinates, slot.padded_strides))
    value = w.let("value", w.load_tile(w.address(tensor, source, slot.strides), wanted, slot.fill()))
    w.store_tile(w.address(slot.padded, target, slot.padded_strides), value, w.existing(coordinates, live))
    return w.written(f"Pads tensors into the slots of a stack. Offsets are in units of {w.tiling.width} bytes.")


@functools.lru_cache(256)
def tensor_units(structure: Structure) -> Kernel:
    """Threads follow the tensors: into a concatenation, or out of a stack, and then the tensors are contiguous."""
    slot = _Slot(structure)
    w, tensor = slot.w, slot.tensor(slot.address)
    with slot.locate(slot.lengths) as (index, coordinates, live):
        place, valid = (
            w.let("place", offset(slot.origin, slot.to_slot(coordinates), slot.padded_strides)),
            w.on("position", live),
        )
        own = w.let("own", offset(ZERO, coordinates, slot.strides)) if structure.packed else index
        sides = [w.address(slot.padded, place, {}), w.address(tensor, own, {})]
        source, target = reversed(sides) if structure.packed else sides
        w.store_tile(target, w.let("value", w.load_tile(source, valid)), valid)
    return w.written(f"Copies each tensor {_way(structure)}. Offsets are in units of {w.tiling.width} bytes.")


@functools.lru_cache(256)
def stack_rows(structure: Structure) -> Kernel:
    slot = _Slot(structure, shifting.axes(structure.tiling))
    w, (tensor, ahead) = slot.w, slot.aligned_tensor()
    w.comment("Find the row on both sides.")
    outer, live = w.locate(slot.block)
    own_lane, inner = outer.pop(len(outer) - 1), slot.from_slot(outer)
    inside = w.let("inside", all_of([live, *(slot.holds(*each) for each in inner.items())]))
    source = w.let("source", offset(ahead, inner, slot.strides) + _spread(outer, own_lane))
    target = w.let("target", offset(slot.origin, outer, slot.padded_strides) + _spread(outer, own_lane))
    length = w.let("length", where(inside, slot.lengths[-1], 0))
    columns = w.let("columns", where(live, w.parameter("row_length"), 0))
    padding = shifting.Padding(slot.starts[-1], columns, slot.fill())
    shifting.move_rows(w, (tensor, source), (slot.padded, target), length, (own_lane, w.parameter("lanes")), padding)
    return w.written(f"Pads misaligned rows into a stack. Offsets are in units of {w.tiling.itemsize} bytes.")


@functools.lru_cache(256)
def tensor_rows(structure: Structure) -> Kernel:
    slot = _Slot(structure, shifting.axes(structure.tiling))
    w, (tensor, ahead) = slot.w, slot.aligned_tensor()
    lanes = shifting.lanes_for(w, slot.lengths[-1])
    with slot.locate([*slot.lengths[:-1], lanes]) as (_, outer, live):
        own_lane, begin = outer.pop(len(outer) - 1), slot.origin + slot.starts[-1]
        place = w.let("place", offset(begin, slot.to_slot(outer), slot.padded_strides) + _spread(outer, own_lane))
        own = w.let("own", offset(ahead, outer, slot.strides) + _spread(outer, own_lane))
        length, sides = w.let("length", where(live, slot.lengths[-1], 0)), [(slot.padded, place), (tensor, own)]
        source, target = reversed(sides) if structure.packed else sides
        shifting.move_rows(w, source, target, length, (own_lane, lanes))
    return w.written(f"Copies misaligned rows {_way(structure)}. Offsets are in units of {w.tiling.itemsize} bytes.")


def _way(structure: Structure) -> str:
    return "into a concatenation" if structure.packed else "out of a stack"


def _spread(outer: dict[int, Expr], own_lane: Expr) -> Expr:
    """Turns the offset of a tensor's only row from a scalar into a vector."""
    return ZERO if outer else call("tl.zeros_like", own_lane)
