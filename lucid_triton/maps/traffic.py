"""Estimates of the bytes that have to be read and written."""

import math
from collections.abc import Sequence

from ..base.gpus import SECTOR
from .transfer import Axis, Transfer


def held_bytes(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    """Those of a tensor's distinct elements. Gaps do not count."""
    return itemsize * math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)


def bytes_read(transfer: Transfer) -> float:
    """Roughly, the source's bytes that lie in sectors which the transfer needs."""
    covered = 1.0
    reading = (axis for axis in transfer.all_axes if axis.src_stride and axis.junction is None)
    for step, length in sorted((abs(axis.src_stride), _coordinates_read(axis)) for axis in reading):
        covered = covered + (length - 1) * step if step < covered + SECTOR // transfer.itemsize else covered * length
    bands = sum(step.rule == "band" for step in transfer.steps()) // 2
    return covered * transfer.itemsize / (1 << bands)


def _coordinates_read(axis: Axis) -> int:
    return min(axis.length, axis.size * math.prod(step.most_terms for step in axis.steps))


def bytes_moved(transfer: Transfer) -> float:
    """Roughly, those that any kernel for the transfer has to read and write."""
    return bytes_read(transfer) + transfer.size * transfer.dst_itemsize
