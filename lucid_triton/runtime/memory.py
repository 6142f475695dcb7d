"""How results are laid out, and whether tensors share memory."""

import itertools
import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..maps import IndexMap, Shape, channels_last_order


def is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether torch would say so, which it also does of views with gaps."""
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    least = 0
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if shape[axis] == 0 or strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def result_strides(
    index_map: IndexMap,
    shape: Sequence[int],
    strides: Sequence[int],
    channels_last: Callable[..., bool] = is_channels_last,
) -> Shape:
    """Contiguous, unless the map names an order of axes, or keeps the source's order or channels-last format."""
    if index_map.keeps_order:
        return cloned_strides(index_map.result_shape, strides)
    order = None if index_map.transposed else index_map.order
    if order is None and index_map.keeps_format and len(shape) in (4, 5) and channels_last(shape, strides):
        order = channels_last_order(len(shape))
    return dense_strides(index_map.result_shape, order)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """`order` lists the axes from outermost to innermost in memory."""
    step: Any = 1  # symbolic under tracing
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        size: Any = shape[axis]
        strides[axis], step = step, step * (torch.sym_max(size, 1) if isinstance(size, torch.SymInt) else size or 1)
    return tuple(strides)


def cloned_strides(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    """The strides that `clone` gives a view with these."""
    plain = not isinstance(sum(shape) + sum(strides), torch.SymInt) and all(size > 1 for size in shape)
    if plain and all(outer > inner > 0 for outer, inner in itertools.pairwise(strides)):
        return dense_strides(shape)
    return torch.empty_strided(shape, strides, device="meta").clone().stride()


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """True unless each axis clearly steps over all the faster ones."""
    if tensor.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return tensor.numel() > 0
        reach += stride * (size - 1)
    return False


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether the two share a byte. Views that interleave without touching do not."""
    if a.is_meta or not a.numel() or not b.numel():
        return False
    if _end(a) <= b.data_ptr() or _end(b) <= a.data_ptr():
        return False
    try:
        return np.shares_memory(_outline(a), _outline(b), max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _end(tensor: torch.Tensor) -> int:
    strides = tensor.stride()
    last = sum(map(operator.mul, strides, tensor.shape)) - sum(strides)
    return tensor.data_ptr() + (last + 1) * tensor.element_size()


def _outline(tensor: torch.Tensor) -> np.ndarray:
    """An array over the tensor's addresses, for NumPy to reason about and never to read."""
    size = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{size}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
