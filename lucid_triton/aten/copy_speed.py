"""How fast the installed torch runs `copy_` on a GPU. Many of its other moves end in that operator.

The conditions are those of torch's host code. The shares of a dense copy's speed are modelled, for an H100.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..maps.layouts import dense_strides, merged_axes

# torch 2.16 has kernels for rows, transposes and widening casts, and 2.14 has none. The version between is taken to
# have them, because leaving a call to torch makes no model slower.
HAS_WIDE_COPIES = torch.__version__ >= "2.15.0.dev0"
VECTOR_BYTES = 16
HALVES = (torch.float16, torch.bfloat16)
# Of torch's general kernel, which moves one element at a time, by the bytes in an element.
ELEMENTWISE = {1: 0.23, 2: 0.42, 4: 0.65, 8: 0.85, 16: 0.99}

_WIDE_MIN_BYTES = 4 << 20  # under this, torch uses its general kernel
_VECTOR_CASTS = {(torch.float32, half) for half in HALVES}
if HAS_WIDE_COPIES or torch.version.hip:
    _VECTOR_CASTS |= {(half, torch.float32) for half in HALVES}


class View(NamedTuple):
    """A tensor's layout, in elements."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    offset: int = 0

    @staticmethod
    def of(tensor: torch.Tensor) -> "View":
        return View(tensor.shape, tensor.stride(), tensor.dtype, int(tensor.storage_offset()))

    @staticmethod
    def new(shape: Sequence[int], dtype: torch.dtype, order: Sequence[int] | None = None) -> "View":
        """A dense one, with its axes in `order` from the outermost."""
        return View(shape, dense_strides(shape, order), dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def narrow(self, axis: int, start: int, length: int) -> "View":
        shape = list(self.shape)
        shape[axis] = length
        return View(shape, self.strides, self.dtype, self.offset + start * self.strides[axis])

    def spread(self, axis: int, length: int) -> "View":
        """With a new axis, along which its elements repeat."""
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(axis, length)
        strides.insert(axis, 0)
        return View(shape, strides, self.dtype, self.offset)


class _Axis(NamedTuple):
    size: int
    out_stride: int
    source_stride: int


def copy_share(out: View, source: View) -> float:
    inner, *outer = _merged_axes(out, source) or [_Axis(1, 1, 1)]
    has_rows, itemsize = inner.out_stride == inner.source_stride == 1, out.dtype.itemsize
    if out.dtype != source.dtype:
        is_vectorised = has_rows and not outer and (source.dtype, out.dtype) in _VECTOR_CASTS
        return 1.0 if is_vectorised else ELEMENTWISE[min(itemsize, source.dtype.itemsize)]
    if has_rows and not outer:
        return 1.0
    if HAS_WIDE_COPIES and out.nbytes >= _WIDE_MIN_BYTES:
        steps = math.gcd(out.offset, source.offset, *(stride for axis in outer for stride in axis[1:]))
        if has_rows and math.gcd(steps, inner.size) * itemsize % VECTOR_BYTES == 0:
            return 1.0 if out.nbytes >= 2 * _WIDE_MIN_BYTES else 0.7  # its few blocks leave the GPU half idle
        across = next((axis for axis in outer if axis.source_stride == 1), None)
        if inner.out_stride == 1 and across and inner.source_stride >= across.size and itemsize in (4, 8):
            return 1.0 if _fills_tiles(inner.size, across.size, itemsize) else ELEMENTWISE[itemsize]
    return ELEMENTWISE[itemsize]


def _fills_tiles(written: int, read: int, itemsize: int) -> bool:
    """Whether a transpose with rows of these lengths uses enough of each tile. Narrower elements stop at 0.77."""

    def used(length: int, tile: int) -> float:
        return length / (math.ceil(length / tile) * tile)

    if itemsize == 4 and written % 4 == read % 4 == 0:
        return used(written, 64) >= 0.75 and read >= 16
    return min(written, read) >= 16 and used(written, 32) * used(read, 32) >= (0.8 if itemsize == 4 else 0.5)


def _merged_axes(out: View, source: View) -> list[_Axis]:
    """From the innermost of `out` on, as torch's iterator has them. The source is broadcast."""
    strides = [stride if size > 1 else 0 for size, stride in zip(source.shape, source.strides, strict=True)]
    strides = [0] * (len(out.shape) - len(strides)) + strides
    axes = sorted(zip(out.shape, out.strides, strides, strict=True), key=lambda axis: -axis[1])
    return [_Axis(*axis) for axis in reversed(merged_axes(axes))]
