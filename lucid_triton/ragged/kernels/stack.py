"""The kernels of `pad_stack` and its gradient. A block works on one tensor, and reads that tensor's row of a table."""

import functools
from typing import NamedTuple

import numpy as np

from ...codegen import Config, Kernel, elements
from ...codegen.expr import ONE, ZERO, Expr, all_of, call
from .boxes import View
from .tiles import Launch, Numbers, TileWriter, Tiling, cover, divisors, named, offset, unit_width


class Pieces(NamedTuple):
    """The tensors that are not empty. Each array has a row per axis, or is one row; and a column per tensor."""

    slots: np.ndarray  # where in the stack each goes
    addresses: np.ndarray
    sizes: np.ndarray
    strides: np.ndarray
    starts: np.ndarray  # of the data in its slot


class _Axis(NamedTuple):
    padded: int
    padded_stride: int
    size: np.ndarray
    stride: np.ndarray  # 0 where the size is 1
    start: np.ndarray


class _Structure(NamedTuple):
    tiling: Tiling
    gathers: bool  # from the tensors into the stack, not back
    shifted: bool  # some data starts past 0
    dense: bool  # the last axis has no gaps on either side


def stack(pieces: Pieces, padded: View, itemsize: int, fill: int | None) -> tuple[Launch, np.ndarray]:
    """A launch that takes the stack and the table, and that table. Without a `fill`, it copies out of the stack."""
    axes = _merged(pieces, padded)
    *outer, last = axes
    dense = last.padded_stride == 1 and bool((last.stride == (last.size > 1)).all())
    width = itemsize
    if dense:
        rows = np.array([last.size, last.start, *(axis.stride for axis in outer)])
        bits = int(np.bitwise_or.reduce(rows, axis=None)) | last.padded | padded.strides[0]
        for axis in outer:
            bits |= axis.padded_stride
        width = unit_width(itemsize, bits * itemsize | int(np.bitwise_or.reduce(pieces.addresses)) | padded.skew)
    if (count := width // itemsize) > 1:
        axes = [a._replace(padded_stride=a.padded_stride // count, stride=a.stride // count) for a in outer]
        axes.append(last._replace(padded=last.padded // count, size=last.size // count, start=last.start // count))

    slots, sizes = padded.shape[0], [axis.padded for axis in axes]
    reach = max(padded.span * itemsize, sum(axis.padded * int(axis.stride.max(initial=0)) for axis in axes) * width)
    covered = cover(sizes, range(len(axes)), itemsize, width, reach, slots)
    structure = _Structure(covered.tiling, fill is not None, bool(pieces.starts.any()), dense)
    columns = [pieces.addresses, *(axis.size for axis in axes), *(axis.stride for axis in axes[: len(axes) - dense])]
    columns += [axis.start for axis in axes if structure.shifted]
    table = np.zeros((slots, len(columns)), np.int64)
    table[pieces.slots] = np.array(columns).T

    numbers = covered.numbers | named("padded_stride", (axis.padded_stride for axis in axes))
    numbers |= divisors("", {"blocks": covered.blocks}) | _fill_numbers(fill or 0, itemsize)
    numbers |= {"slot_stride": padded.strides[0] // count, "padded_offset": padded.skew // width}
    return Launch.of(_write(structure), slots * covered.blocks, numbers), table


def _merged(pieces: Pieces, padded: View) -> list[_Axis]:
    """Joins an axis that no tensor pads to the one outside it, where every layout allows."""
    axes: list[_Axis] = []
    strides = pieces.strides * (pieces.sizes > 1)
    for each in zip(padded.shape[1:], padded.strides[1:], pieces.sizes, strides, pieces.starts, strict=True):
        axis = _Axis(*each)
        if axes and axis.padded > 1 and _joins(outer := axes[-1], axis):
            n = axis.padded
            axes[-1] = _Axis(outer.padded * n, axis.padded_stride, outer.size * n, axis.stride, outer.start * n)
        elif axis.padded > 1:
            axes.append(axis)
    ones = np.ones_like(pieces.addresses)
    return axes or [_Axis(1, 1, ones, 0 * ones, 0 * ones)]


def _joins(outer: _Axis, inner: _Axis) -> bool:
    if outer.padded_stride != inner.padded * inner.padded_stride:
        return False
    return bool(((inner.size == inner.padded) & (outer.stride == inner.padded * inner.stride * (outer.size > 1))).all())


def _fill_numbers(bits: int, itemsize: int) -> Numbers:
    """The parameters that `elements.fill_words` declares."""
    pattern, size = bits.to_bytes(itemsize, "little") * elements.VECTOR, 8 if itemsize >= 8 else 4
    low, high = (int.from_bytes(pattern[i : i + size], "little", signed=True) for i in (0, 8))
    return {"fill": low, "fill_high": high}


@functools.cache
def _write(structure: _Structure) -> tuple[Kernel, Config]:
    tiling, gathers, shifted, dense = structure
    rank, name = tiling.rank, "pad_stack" if gathers else "unstack"
    text = f"[tensors{', fill' * rank if gathers else ', affine' * rank}], {tiling.itemsize}-byte elements"
    w = TileWriter(name, text, tiling)
    padded, table = w.pointer("padded", w.pointee), w.pointer("table", "i64")
    slot, block = w.divmod(w.block_id(), "blocks", 1, ("slot", "block"))
    coordinates, live = w.locate(block)

    w.comment("Read this tensor's row of the table.")
    fields = [f"length{i}" for i in range(rank)] + [f"stride{i}" for i in range(rank - dense)]
    fields += [f"start{i}" for i in range(rank) if shifted]
    row = w.let("row", table + slot * (1 + len(fields)))
    pointer = call("tl.load", row).to(f"tl.pointer_type(tl.int{8 * w.word})")
    tensor = w.let("tensor", call("tl.multiple_of", pointer, tiling.width))
    own = {field: w.let(field, call("tl.load", row + i).to(w.integer)) for i, field in enumerate(fields, 1)}

    w.comment("Find the units that hold its data.")
    inner = {i: w.let(f"j{i}", coordinates[i] - own.get(f"start{i}", ZERO)) for i in range(rank)}
    inside = w.let("inside", all_of(_holds(w, i, j, own[f"length{i}"], shifted) for i, j in inner.items()))
    strides = {i: own.get(f"stride{i}", ONE) for i in range(rank)}
    padded_strides = w.strides("padded") | ({rank - 1: ONE} if dense else {})
    start = w.parameter("padded_offset") + slot * w.parameter("slot_stride")
    in_tensor = w.address(tensor, w.let("in_tensor", offset(ZERO, inner, strides)), strides)
    in_stack = w.address(padded, w.let("in_stack", offset(start, coordinates, padded_strides)), padded_strides)
    wanted = w.let("wanted", w.on("position", live) & inside)
    if gathers:
        fill = elements.fill_words(w, w.transfer, w.word, w.lane)[0]
        w.store(in_stack, w.let("value", w.load(in_tensor, wanted, fill)), w.existing(coordinates, live))
    else:
        w.store(in_tensor, w.let("value", w.load(in_stack, wanted)), wanted)
    action = "Pads tensors into the slots of a stack" if gathers else "Copies each tensor's part out of a stack"
    return w.written(f"{action}. Offsets and the last axis are counted in units of {tiling.width} bytes.")


def _holds(w: TileWriter, axis: int, j: Expr, length: Expr, signed: bool) -> Expr:
    """`0 <= j < length` for each unit of the tile, in one comparison."""
    j = w.on("position", j) + (w.ahead if axis == w.tiling.walked else ZERO)
    return (j.to("tl.uint64" if w.huge else "tl.uint32") if signed else j) < length
