"""Plans a launch of `pad_stack` or its gradient: the fewest axes, the widest accesses, and the table of tensors."""

import math
from typing import NamedTuple

import numpy as np

from ...codegen.elements import VECTOR
from ...codegen.writer import NARROW, cdiv
from . import slots
from .boxes import View
from .slots import Structure
from .tiles import Launch, Numbers, Tiling, cover, divisors, named, unit_width

_SHIFTED_ELEMENTS = 192  # in a row, from which its vectors make up for its borders
_THREADS = 128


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


def stack(pieces: Pieces, padded: View, itemsize: int, fill: int | None) -> tuple[Launch, np.ndarray]:
    """A launch that takes the stack and the table, and that table. Without a `fill`, it copies out of the stack."""
    axes = _merged(pieces, padded)
    dense = axes[-1].padded_stride == 1 and bool((axes[-1].stride == (axes[-1].size > 1)).all())
    width = _widest(axes, pieces, padded, itemsize) if dense else itemsize
    shifts = dense and width < 8 and axes[-1].padded >= _SHIFTED_ELEMENTS
    width = itemsize if shifts else width
    if (count := width // itemsize) > 1:
        *outer, last = axes
        axes = [a._replace(padded_stride=a.padded_stride // count, stride=a.stride // count) for a in outer]
        axes.append(last._replace(padded=last.padded // count, size=last.size // count, start=last.start // count))

    tensors, sizes = padded.shape[0], [axis.padded for axis in axes]
    reach = max(padded.span * itemsize, sum(axis.padded * int(axis.stride.max(initial=0)) for axis in axes) * width)
    if shifts:
        lanes = cdiv(sizes[-1] * itemsize, 2 * slots.VECTORS * VECTOR) * 2  # an even number keeps to whole sectors
        box = [*sizes[:-1], lanes]
        tiling = Tiling(itemsize, VECTOR, len(box), None, 1, _THREADS, _THREADS // 32, reach // itemsize > NARROW)
        numbers = divisors("size", dict(enumerate(box))) | {"positions": math.prod(box)}
    else:
        tiling, numbers = cover(sizes, range(len(axes)), itemsize, width, reach, tensors)
    structure = Structure(tiling, fill is not None, bool(pieces.starts.any()), dense)
    if shifts:
        numbers |= {"lanes": lanes, "width": sizes[-1], "border": slots.border_vectors(structure) * VECTOR // itemsize}

    columns = [pieces.addresses, *(axis.size for axis in axes), *(axis.stride for axis in axes[: len(axes) - dense])]
    columns += [axis.start for axis in axes if structure.starts]
    table = np.zeros((tensors, len(columns)), np.int64)
    table[pieces.slots] = np.array(columns).T

    blocks = cdiv(numbers["positions"], tiling.positions)
    numbers |= named("padded_stride", (axis.padded_stride for axis in axes))
    numbers |= divisors("", {"blocks": blocks}) | _fill_numbers(fill or 0, itemsize)
    numbers |= {"slot_stride": padded.strides[0] // count, "padded_offset": padded.skew // width}
    return Launch.of((slots.by_shifting if shifts else slots.by_units)(structure), tensors * blocks, numbers), table


def _widest(axes: list[_Axis], pieces: Pieces, padded: View, itemsize: int) -> int:
    """The bytes in the widest unit at which every row begins and ends, on both sides."""
    *outer, last = axes
    rows = np.array([last.size, last.start, *(axis.stride for axis in outer)])
    bits = int(np.bitwise_or.reduce(rows, axis=None)) | last.padded | padded.strides[0]
    for axis in outer:
        bits |= axis.padded_stride
    return unit_width(itemsize, bits * itemsize | int(np.bitwise_or.reduce(pieces.addresses)) | padded.skew)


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
    pattern, size = bits.to_bytes(itemsize, "little") * VECTOR, 8 if itemsize >= 8 else 4
    low, high = (int.from_bytes(pattern[i : i + size], "little", signed=True) for i in (0, 8))
    return {"fill": low, "fill_high": high}
